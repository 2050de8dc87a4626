import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import onlinectr
from onlinectr import ClickClassifier


@pytest.fixture
def X(frame):
    return frame.drop(columns="click")


@pytest.fixture
def y(frame):
    return frame["click"]


@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas, lambda X: X.to_dict("records")])
def test_it_is_the_same_model(form, X, y, fitted):
    whole, parts = ClickClassifier(bits=16).fit(form(X), y), ClickClassifier(bits=16)
    for start, stop in [(0, 1), (1, 300), (300, 3000), (3000, None)]:
        parts.partial_fit(form(X[start:stop]), y[start:stop].tolist())
    for estimator in (whole, parts, pickle.loads(pickle.dumps(whole)), clone(parts).fit(form(X), y)):
        probabilities = estimator.predict_proba(form(X))
        assert np.array_equal(probabilities[:, 1], fitted.predict(X))
        assert np.allclose(probabilities.sum(axis=1), 1)


def test_grid_search_over_a_pipeline(X, y):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X.drop(columns="device_ip")), ClickClassifier(bits=16))
    grid = {"clickclassifier__learner": ["ftrl"], "clickclassifier__alpha": [1e-5, 0.1]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(3), scoring="neg_log_loss", error_score="raise").fit(X, y)
    assert search.best_params_["clickclassifier__alpha"] == 0.1
    assert repr(search.best_estimator_[-1]) == "ClickClassifier(alpha=0.1, bits=16, learner='ftrl')"


def test_arrays_and_any_two_classes():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.where(X[:, 1] > 0, "spam", "ham")
    pipeline = make_pipeline(StandardScaler(), ClickClassifier(bits=12)).fit(X, y)
    assert pipeline.classes_.tolist() == ["ham", "spam"]
    assert pipeline.score(X, y) > 0.95
    assert np.array_equal(pipeline[-1].predict_proba(X.tolist()), pipeline[-1].predict_proba(X))
    with pytest.raises(ValueError, match="expecting 3 features"):
        pipeline[-1].predict(X[:, :2])


def test_sample_weights(X, y, frame):
    weights = np.arange(len(y)) % 3
    expected = onlinectr.fit(frame.assign(w=weights), weight="w", bits=16).predict(X)
    assert np.array_equal(ClickClassifier(bits=16).fit(X, y, weights).predict_proba(X)[:, 1], expected)


def test_the_label_in_x_is_no_feature(frame, y, fitted):
    assert np.array_equal(ClickClassifier(bits=16).fit(frame, y).predict_proba(frame)[:, 1], fitted.predict(frame))


def test_mistakes(X, y):
    estimator = ClickClassifier(bits=12)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    with pytest.raises(ValueError, match="binary"):
        estimator.fit(X, np.arange(len(X)) % 3)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        estimator.fit(X, y[1:])
    with pytest.raises(ValueError, match="not among the classes"):
        estimator.fit(X, y).partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="no column 'C1'"):
        estimator.predict(X.drop(columns="C1"))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_s_own_checks():
    results = check_estimator(ClickClassifier(bits=12), on_fail=None)
    assert {result["check_name"] for result in results if result["status"] == "failed"} <= {
        "check_sample_weight_equivalence_on_dense_data",  # it shuffles the rows, and order counts in one pass
        "check_pipeline_consistency",  # each column of its data is the label, and is left out as a leak
    }
