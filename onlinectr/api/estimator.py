"""The model as a scikit-learn classifier."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    import pandas as pd
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(f"ClickClassifier needs {error.name}: install onlinectr[sklearn]") from error

from onlinectr.api.click_model import KEPT, ClickModel
from onlinectr.api.data import dicts_log, frame_log, is_frame
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.sources.logs import Log
from onlinectr.options.config import OPTIONS, names_in

# Arrays have no use for a file's layout, `y` holds classes rather than counts, and weights come as `sample_weight`.
# scikit-learn has its own metrics.
UNUSED = "delimiter", "columns", "impressions", "positive", "weight", "baseline", "group"
FIELDS = [OPTIONS[name] for name in names_in(KEPT) if name not in UNUSED]
LABEL, WEIGHT = "(label)", "(weight)"

# scikit-learn finds an estimator's parameters in the signature of its constructor.
Parameters: Any = dataclasses.make_dataclass(
    "Parameters", [(field.name, field.type, field.default) for field in FIELDS], kw_only=True, eq=False, repr=False
)


class ClickClassifier(ClassifierMixin, Parameters, BaseEstimator):
    """Learns in one pass, in the rows' order. Its parameters are the options of `ClickModel`, and `model_` is one.

    `X` is a DataFrame, a list of dicts or a two-dimensional array, with categories as they are and missing values too.
    The later of the two `classes_` is the click.

    >>> onlinectr.ClickClassifier(learner="ftrl").get_params()["learner"]
    'ftrl'
    """

    __module__ = "onlinectr"  # the name that pickles use

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from the start.

        >>> X = [{"site": "news"}, {"site": "games"}] * 50
        >>> classifier = onlinectr.ClickClassifier().fit(X, [1, 0] * 50)
        >>> classifier.classes_.tolist()
        [0, 1]
        """
        log, options = self._begin(X, y, None, sample_weight)
        if len(np.unique(np.asarray(y))) < 2:
            raise DataError("y has only one class, and fit needs both clicks and non-clicks")
        if sample_weight is not None and not np.any(np.asarray(sample_weight)):
            raise DataError("every sample_weight is zero")
        self.model_ = ClickModel._fit([log], False, options)
        return self

    def partial_fit(
        self, X: Any, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Continue training. The first call needs `classes` if it has only one class and they aren't 0 and 1.

        >>> classifier = onlinectr.ClickClassifier().partial_fit([{"site": "news"}], [1])
        >>> classifier.partial_fit([{"site": "games"}], [0]).model_.progressive["rows"]
        2
        """
        if self.__sklearn_is_fitted__():
            self.model_._learn([self._log(self._rows(X), y, sample_weight)])
        else:
            log, options = self._begin(X, y, classes, sample_weight)
            model = ClickModel(**options)
            model._learn([log])
            self.model_ = model
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """For each row, the probabilities of the two `classes_`.

        >>> X = [{"site": "news"}, {"site": "games"}] * 50
        >>> classifier = onlinectr.ClickClassifier().fit(X, [1, 0] * 50)
        >>> classifier.predict_proba(X).shape
        (100, 2)
        """
        check_is_fitted(self)
        clicks = self.model_.predict(self._rows(X))
        return np.column_stack([1 - clicks, clicks])

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class.

        >>> X = [{"site": "news"}, {"site": "games"}] * 50
        >>> classifier = onlinectr.ClickClassifier().fit(X, [1, 0] * 50)
        >>> classifier.predict(X[:2]).tolist()
        [1, 0]
        """
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def _begin(self, X: Any, y: Any, classes: Any, weights: Any) -> tuple[Log, dict[str, Any]]:
        for fitted in {"model_", "feature_names_in_", "n_features_in_"}.intersection(vars(self)):
            delattr(self, fitted)
        rows = self._rows(X, reset=True)
        name, y = getattr(y, "name", None), column_or_1d(y, warn=True)
        check_classification_targets(y)
        found = unique_labels(y if classes is None else classes)
        self.classes_ = np.array([0, 1], found.dtype) if found.tolist() in ([0], [1]) else found
        if len(self.classes_) != 2:
            raise DataError(f"Only binary classification is supported, and y has {len(found)} class(es)")
        self._label = self.label or (name if name and isinstance(name, str) else LABEL)
        self._weighted = weights is not None
        options = self.get_params() | {"label": self._label, "weight": WEIGHT if self._weighted else None}
        # An array is a matrix of chosen features, and no raw log.
        options["keep_leaks"] |= rows is not X and not is_frame(X)
        return self._log(rows, y, weights), options

    def _rows(self, X: Any, reset: bool = False) -> Any:
        """A frame or a list of dicts. An array's columns go by position."""
        if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
            return X
        if is_frame(X) and all(isinstance(title, str) for title in getattr(X, "column_names", X.columns)):
            return validate_data(self, X, skip_check_array=True) if reset else X
        X = np.array(X, object) if isinstance(X, list | tuple) else X  # numpy would make one type of all the values
        X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self, input_name="X")
        validate_data(self, X, reset=reset, skip_check_array=True)
        return pd.DataFrame(X, columns=getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])]))

    def _log(self, rows: Any, y: Any, weights: Any) -> Log:
        y = column_or_1d(y)
        check_consistent_length(rows, y, weights)
        if not (known := np.isin(y, self.classes_)).all():
            raise DataError(f"y has {y[~known].tolist()[0]!r}, which is not among the classes {self.classes_.tolist()}")
        if weights is not None and not self._weighted:
            raise UsageError("sample_weight can be given later only if it was given for the first rows")
        beside = {self._label: (y == self.classes_[1]).astype(np.int8)}
        if self._weighted:
            beside[WEIGHT] = np.ones(len(y)) if weights is None else column_or_1d(weights).astype(float)
        if is_frame(rows):
            return frame_log(rows, lambda _: True, beside)
        more = zip(*(values.tolist() for values in beside.values()), strict=True)
        return dicts_log(
            {**row, **dict(zip(beside, values, strict=True))} for row, values in zip(rows, more, strict=True)
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags
