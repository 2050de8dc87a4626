"""The public API: `fit`, `tune`, `load` and `ClickModel`.

The examples assume `import onlinectr`, and a folder that has `sample_logs`. Those of the methods also assume
`model = onlinectr.fit("sample_logs/avazu_like.csv")`.
"""

import contextlib
import copy
import io
import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from onlinectr.analysis.summary import columns, model_summary
from onlinectr.api import display
from onlinectr.api.data import Data, Frame, Path, Row, dicts_log, is_frame, logs_of
from onlinectr.api.keywords import config_for_run, config_of
from onlinectr.api.online_model import OnlineModel, WarmUpBuffer
from onlinectr.batch import Array
from onlinectr.errors import ModelError, UsageError
from onlinectr.logs.outputs.files import create
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.memory import checked
from onlinectr.logs.sources.logs import Log
from onlinectr.model import store
from onlinectr.model.export.exporting import check_export, format_for, write_export
from onlinectr.model.learners.members import chosen
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import EVAL, FIT, INSPECT, TUNE, Config, check_names, names_in
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout, Roles
from onlinectr.serving.scoring.exploring import Exploration, explored
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.support.interrupts import uninterrupted
from onlinectr.support.saved import SavedComponents
from onlinectr.training.runs import fit as fitting
from onlinectr.training.runs import inspector as inspecting
from onlinectr.training.runs import score as scoring
from onlinectr.training.stages.open_reader import open_reader

log = logging.getLogger(__name__)

KEPT = Learning, Roles, Layout, "keep_duplicates"  # the options that a model remembers
EVEN = 0.5  # what a model that has seen no row predicts


def fit(data: Data, /, **options: Any) -> "ClickModel":
    """Learn from a path, several paths, a DataFrame or dicts, with the options of `onlinectr fit`.

    >>> model = onlinectr.fit("sample_logs/avazu_like.csv", holdout_day=10)
    >>> model.summary["holdout"]["rows"]
    500
    """
    return ClickModel._fit(*logs_of(data), options)


def tune(data: Data, /, **options: Any) -> Summary:
    """Try many settings, with the options of `onlinectr tune`. The result's "config" has the best, for `fit`.

    >>> best = onlinectr.tune("sample_logs/avazu_like.csv", learner="ftrl", bits=16, crosses=0)["config"]
    >>> model = onlinectr.fit("sample_logs/avazu_like.csv", **best)
    """
    from onlinectr.training.tuning import tuner as tuning

    logs, files = logs_of(data)
    return _plain(tuning.tune(logs, config_for_run(options, TUNE, logs, files), lambda _: None))


def load(path: Path, *, watch: bool = False) -> "ClickModel":
    """A model that `save` or the command line wrote. With `watch`, it reloads the file in the background.

    >>> onlinectr.fit("sample_logs/avazu_like.csv").save("clicks.model")
    >>> onlinectr.load("clicks.model").progressive["rows"]
    5000
    """
    if not watch:
        return _load_to_learn(os.fspath(path))
    model = ClickModel()
    model._watch(os.fspath(path))
    return model


def _load_to_learn(path: str) -> "ClickModel":
    """A scorer may not be allowed to read the training state, so only a model that learns says that it lacks it."""
    problem = f"{path} has no training state beside it"
    try:
        checkpoint = store.load_checkpoint(path, with_state=True)
    except ModelError as error:
        problem = str(error)
        checkpoint = store.load_checkpoint(path)
    model = ClickModel._of(checkpoint.model, checkpoint.components)
    model._trained().loaded_from(checkpoint)
    if checkpoint.model.ensemble.trainer and not checkpoint.has_state:
        model._state_problem = problem
    return model


def _warmed(checkpoint: store.Checkpoint) -> OnlineModel:
    online = OnlineModel(checkpoint.model, checkpoint.components)
    online.loaded_from(checkpoint)
    online.warm()
    return online


class ClickModel:
    """Predicts the probability of a click. Made directly, it is empty, and takes the options that shape a model.

    Any number of threads may predict at once. Those that learn, save or pickle take turns.

    >>> model = onlinectr.ClickModel(half_life=100_000)
    >>> model.predict_one({"site": "news"})
    0.5
    """

    __module__ = "onlinectr"  # the name that pickles use
    _watched: WatchedModel[OnlineModel] | None = None
    _state_problem: str | None = None  # why a loaded model lacks its training state

    def __init__(self, **options: Any) -> None:
        config = config_of(options, names_in(KEPT))
        chosen(config.learning)
        self.summary: Summary | None = None  # of the `fit` that made it, as --json prints it
        self._online: OnlineModel | None = None
        self._warm_up: WarmUpBuffer | None = WarmUpBuffer(config)
        self._lock = threading.Lock()

    @classmethod
    def _of(cls, model: Model, saved: SavedComponents, summary: Summary | None = None) -> Self:
        self = cls()
        self._online = OnlineModel(model, saved)
        self._warm_up = None
        self.summary = summary
        return self

    @classmethod
    def _fit(cls, logs: Sequence[Log], files: bool, options: Mapping[str, Any]) -> Self:
        return cls._of(*fitting.fit(logs, config_for_run(options, FIT, logs, files), lambda _: None))

    def predict(self, data: Data, /) -> NDArray[np.float64]:
        """The probability of a click for each row, in order.

        >>> model.predict("sample_logs/avazu_like.csv").shape
        (5000,)
        """
        online = self._trained()
        return _joined(online.predict(self._batches(online, data)))

    def _batches(self, online: OnlineModel, data: Data) -> BatchReader:
        logs, files = logs_of(data, online.reader.wants)
        if files:
            return open_reader(logs, Config.parse({}), online.model, labelled=False)
        return online.reader.over(logs, False, warn=not self._warm_up)

    def predict_one(self, row: Row, /) -> float:
        """The probability of a click. Before its first row a model says 0.5, so a loop needs no special case.

        >>> 0 < model.predict_one({"site_id": "9c0cdb44", "banner_pos": 1}) < 1
        True
        """
        if self._warm_up:
            return self._online.predict_as_log([row], warn=False).item() if self._online else EVEN
        return self._trained().predict_one(row)

    def rank(self, context: Row, candidates: Frame | Iterable[Row], /) -> NDArray[np.float64]:
        """Each candidate's probability of a click. Where a candidate lacks a key, it has the context's value.

        >>> model.rank({"site_id": "9c0cdb44"}, [{"C14": 30583}, {"C14": 30254}]).shape
        (2,)
        """
        return self._trained().rank(context, candidates, False).probabilities.astype(np.float64)

    def explore(self, context: Row, candidates: Frame | Iterable[Row], /, seed: int | None = None) -> Exploration:
        """As `rank`, with the variance of each logit and a Thompson sample of each probability.

        >>> ads = [{"C14": 30583}, {"C14": 30254}]
        >>> chosen = ads[model.explore({"site_id": "9c0cdb44"}, ads, seed=1).samples.argmax()]
        """
        probabilities, variances, own = self._trained().rank(context, candidates, True)
        return explored(probabilities, variances, own, seed)

    def sample(self, data: Data, /, seed: int | None = None) -> Exploration:
        """As `predict`, with the variance of each logit and a Thompson sample of each probability.

        >>> probabilities, variances, samples = model.sample("sample_logs/avazu_like.csv", seed=1)
        >>> samples.shape
        (5000,)
        """
        online = self._trained()
        scores = [online.model.predict(checked(batch)) for batch in self._batches(online, data)]
        probabilities = _joined([one.probabilities for one in scores]).astype(np.float32)
        variances = _joined([one.variance for one in scores]).astype(np.float32)
        return explored(probabilities, variances, None, seed)

    def learn(self, data: Frame | Iterable[Frame] | Iterable[Row], /) -> NDArray[np.float64]:
        """Learn from labelled rows, and give each one's prediction from just before. A bad row stops them all.

        After an interrupt the model is whole, and `progressive["rows"]` tells how far it came.

        >>> model.learn([{"site_id": "9c0cdb44", "click": 1}, {"site_id": "d1e1dc90", "click": 0}]).shape
        (2,)
        """
        online = self._online
        logs, files = logs_of(data, online.reader.wants_to_learn) if online and not self._warm_up else logs_of(data)
        if files:
            raise UsageError("learn takes rows in memory. For files, save the model and use fit with resume=True")
        return self._learn(logs)

    def learn_one(self, row: Row, /) -> float:
        """Learn from one labelled row, and give its prediction from just before.

        >>> probability = model.learn_one({"site_id": "9c0cdb44", "click": 1})
        >>> model.progressive["rows"]
        5001
        """
        if self._warm_up:
            log = dicts_log([row])
            probability = uninterrupted(lambda: self._warm_up_on(row, log))
            return float(self._learn([log])[0]) if probability is None else probability
        with self._lock:
            return self._trainable().learn_one(row)

    def _warm_up_on(self, row: Row, log: Log) -> float | None:
        """Give a usual row to both the model and the buffer, the quick way. None if that can't be done."""
        with self._lock:
            warm_up = self._warm_up
            if not (warm_up and self._online) or warm_up.needs_guess(warm_up.rows + 1):
                return None
            _, probability = self._online.learn_if_usual(row)
            if probability is not None:
                self._warm_up = warm_up.with_row(log)
            return probability

    def _learn(self, logs: list[Log]) -> NDArray[np.float64]:
        with self._lock:
            if not self._warm_up:
                online = self._trainable()
                return _joined(online.learn(online.read(logs)))
            warm_up, online, batches = self._warm_up.read(self._online, logs)

            def take_rows() -> list[Array]:
                """The buffer and the model must have the same rows, so a few are learned here and now."""
                learned = [] if warm_up.over else online.learn(batches)
                self._online = online
                self._warm_up = None if warm_up.over else warm_up
                return learned

            learned = uninterrupted(take_rows)
            return _joined(online.learn(batches) if warm_up.over else learned)

    def evaluate(self, data: Data, /, **options: Any) -> Summary:
        """The metrics on labelled rows, which are not learned, with the options of `onlinectr eval`.

        >>> model.evaluate("sample_logs/noisy_avazu_like.csv")["holdout"]["rows"]
        6000
        """
        logs, files = logs_of(data)
        config = config_for_run(options, EVAL, logs, files)
        online = self._trained()
        with self._lock:
            saved = online.loop.unclaimed | online.loop.columns.save()
        return scoring.evaluate(online.model, saved, logs, config, lambda _: None)

    def inspect(self, data: Data | None = None, /, **options: Any) -> Summary:
        """What the model is and, given rows, what it has learned, with the options of `onlinectr inspect`.

        >>> len(model.inspect("sample_logs/avazu_like.csv", top=3)["features"])
        3
        """
        if options and data is None:
            raise UsageError(f"{next(iter(options))} needs rows to inspect")
        if "explain" in options:
            raise UsageError("to explain a row, call explain")
        model = self._trained().model
        with self._lock:
            summary = inspecting.describe(model)
        if data is not None:
            logs, files = logs_of(data)
            config = config_for_run(options, INSPECT, logs, files)
            summary |= inspecting.examine(model, logs, config, lambda _: None, self._lock)
        return _plain(summary)

    def explain(self, data: Row | Data, /, line: int | None = None, **options: Any) -> Summary:
        """One prediction as a sum of parts: that of a dict, or of the row on a `line` of a file or a frame.

        >>> explanation = model.explain({"site_id": "9c0cdb44", "banner_pos": 1})
        >>> len(explanation["parts"]) > 2
        True
        """
        rows: Any = [data] if hasattr(data, "keys") and not is_frame(data) else data  # a Series is a row too
        logs, files = logs_of(rows)
        if len(logs) != 1 or (files and line is None):
            raise UsageError("explain takes one row, or one file or frame and the row's line")
        check_names(options, names_in([Layout]))
        config = config_for_run(options | {"explain": 1 if line is None else line}, INSPECT, logs, files)
        summary = inspecting.explain(self._trained().model, logs[0], config.inspecting.explain or 1, config, self._lock)
        return _plain(summary["explanation"])

    def export(self, path: Path | None = None, format: str | None = None) -> dict[str, Any] | None:
        """As `onlinectr export`: ONNX for a path that ends in .onnx, and else JSON. Without a path, the JSON as a dict.

        >>> model.export("clicks.json")
        """
        name = None if path is None else os.fspath(path)
        format = format_for(name, format)
        if format == "onnx" and name is None:
            raise UsageError("an ONNX export needs a path")
        online = self._trained()
        with self._lock, contextlib.ExitStack() as files:
            check_export(online.model, format)
            text = io.BytesIO()
            write_export(online.model, online.checkpoint_id(), format, text if name is None else create(name, files))
        return orjson.loads(text.getbuffer()) if path is None else None

    @property
    def progressive(self) -> dict[str, Any]:
        """The metrics of all rows learned so far, each scored before it was learned.

        >>> model.progressive["ne"] < 1
        True
        """
        model = self._trained().model
        with self._lock:
            return model.progressive.whole.metrics(model.base_rate)

    @property
    def columns(self) -> dict[str, Any]:
        """The columns in each role.

        >>> model.columns["label"]
        'click'
        """
        return columns(self._trained().model.schema)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the model and its training state in one step, so that a reader finds the old model or the new.

        >>> model.save("clicks.model", overwrite=True)
        """
        name = os.fspath(path)
        with self._lock, store.writing(name):
            if os.path.exists(name) and not overwrite:
                raise UsageError(f"{name} exists; give overwrite=True to replace it")
            self._trained().loop.checkpoint(name)

    def __repr__(self) -> str:
        return f"<ClickModel: {display.one_line(self._shown()) if self._online or self._watched else 'no row learned'}>"

    def _repr_html_(self) -> str | None:
        return display.html(self._shown()) if self._online or self._watched else None

    def _shown(self) -> Summary:
        """The summary of its fit, unless it has learned more rows since."""
        model, summary = self._trained().model, self.summary
        if summary:
            held = summary["holdout"]
            learned = summary["progressive"]["rows"] + (held["rows"] if held and held["learned"] else 0)
            if model.progressive.whole.rows <= learned:
                return summary
        return {"rows": {"trained": model.progressive.whole.rows}} | model_summary(model)

    def _trained(self) -> OnlineModel:
        if self._watched:
            return self._watched.current
        if self._online is None:
            raise ModelError("the model has learned no row yet")
        return self._online

    def _trainable(self) -> OnlineModel:
        if self._watched:
            raise UsageError("a model loaded with watch=True can't learn, since the next checkpoint replaces it")
        if self._state_problem:
            log.warning("the head's sample starts anew: %s", self._state_problem)
            self._state_problem = None
        return self._trained()

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, and no rows: the model file or, before the first row, the options."""
        with self._lock:
            if self._warm_up and not self._online:
                return {"options": self._warm_up.config.options()}
            return self._state(self._trained().loop.contents().public())

    def _state(self, contents: store.ModelContents) -> dict[str, Any]:
        watched_path = self._watched.path if self._watched else None
        return {"file": contents.to_bytes(), "summary": self.summary, "watch": watched_path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ClickModel.__init__(self, **state.get("options", {}))
        if "file" not in state:
            return
        checkpoint = store.checkpoint_from_bytes(state["file"])
        self.summary = state["summary"]
        self._warm_up = None
        if state["watch"]:
            self._watch(state["watch"], _warmed(checkpoint))
        else:
            self._online = OnlineModel(checkpoint.model, checkpoint.components)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, a copy has the training state, and so learns on exactly as this model would."""
        twin = type(self)()
        with self._lock:
            if self._online or self._watched:
                twin.__setstate__(copy.deepcopy(self._state(self._trained().loop.contents()), memo))
            twin._warm_up = self._warm_up
        return twin

    def _watch(self, path: str, current: OnlineModel | None = None) -> None:
        self._warm_up = None
        self._watched = WatchedModel(path, _warmed, current)
        self._watched.watch()


def _plain(summary: Summary) -> Summary:
    """With lists and Python's own numbers, just as --json prints it."""
    return orjson.loads(orjson.dumps(summary, option=orjson.OPT_SERIALIZE_NUMPY))


def _joined(probabilities: list[Array]) -> NDArray[np.float64]:
    return np.concatenate([np.empty(0), *probabilities])
