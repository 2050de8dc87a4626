"""`predict` and `eval`: a frozen model over logs."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from onlinectr import store
from onlinectr.errors import DataError, ModelError
from onlinectr.evaluation.metrics import add_confusion, count
from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.running import Deciding, Explaining
from onlinectr.outputs.predictions import PredictionFile, ids_of
from onlinectr.pipeline import readers
from onlinectr.pipeline.callbacks import callbacks_for, need_cells
from onlinectr.pipeline.validator import validator_for
from onlinectr.routing import RowCounts, Status
from onlinectr.sources.logs import Log, Stamp
from onlinectr.summary import add_metrics, timing
from onlinectr.training import Callback, OnProgress, Progress, Step, Summary, assess, score

log = logging.getLogger(__name__)


def predict(newest: Callable[[], Model], logs: Sequence[Log], given: Given, out: BinaryIO, tell: OnProgress) -> None:
    """Write a line for each data row as soon as it has been read, by whichever model is the `newest` then."""
    schema = newest().schema
    uncertainty = Explaining.pick(given).uncertainty
    file = PredictionFile(out, schema, ("uncertainty",) * uncertainty)
    with contextlib.ExitStack() as files:
        screen = validator_for(schema, given, files)
        reader = readers.read(logs, given, newest(), labelled=False, keep_cells=schema.id is not None)
        for routed, _, scores in score(readers.scorer(reader, newest), screen.route(reader, Status.HELD_OUT)):
            values = np.full((1 + uncertainty, len(routed.batch)), np.nan, np.float32)
            for column, metrics in zip(values, (scores.probabilities, scores.doubt), strict=False):
                column[routed.mask(Status.HELD_OUT)] = metrics
            file.write(ids_of(routed.batch, schema.id), values)
            tell(Progress("predicting", logs, screen.rows))
        file.begin(schema.id is not None)
        screen.judge(labelled=False)


class Confusion(Callback):
    """Rows by what happened (non-click, click) and what was predicted, as scikit-learn lays them out."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.matrix = np.zeros((2, 2))

    def held_out(self, step: Step) -> None:
        add_confusion(self.matrix, step.scores.probabilities, step.rows.labels, step.rows.weights, self.threshold)

    def finish(self, model: Model, summary: Summary) -> None:
        total = self.matrix.sum()
        summary["holdout"] |= {
            "threshold": self.threshold,
            "confusion": [[count(cell) for cell in row] for row in self.matrix],
            "accuracy": float(self.matrix.trace() / total) if total else None,
        }


def evaluate(model: Model, logs: Sequence[Log], given: Given, tell: OnProgress) -> Summary:
    """The model's metrics on labelled logs, which count as real traffic unless `given` has a negative rate."""
    began, counts = time.perf_counter(), RowCounts()
    if model.schema.negative_rate < 1 and "negative_rate" not in given:
        log.warning("these rows are taken as unsampled; if they aren't, give --negative-rate as you did to fit")
    with contextlib.ExitStack() as files:
        screen = validator_for(model.schema, given, files)
        callbacks = [Confusion(Deciding.pick(given).threshold), *callbacks_for(model, given, files)]
        reader = readers.read(logs, {"negative_rate": 1.0, **given}, model, keep_cells=need_cells(given))

        def steps() -> Iterator[Step]:
            for step in score(readers.scorer(reader, lambda: model), screen.route(reader, Status.HELD_OUT)):
                counts.add(step.routed)
                tell(Progress("scoring", logs, screen.rows))
                yield step

        card = assess(model, steps(), callbacks)
        screen.judge()
        if not card.whole.rows:
            raise DataError("there is no usable row to score")
        summary: Summary = {"rows": counts.summary()}
        add_metrics(summary, "holdout", card, model.base_rate)
        for callback in callbacks:
            callback.finish(model, summary)
    return summary | {"timing": timing(began, screen.rows)}


class WatchedModel:
    def __init__(self, path: str) -> None:
        self.path = path
        self.stamp = self.stamp_now()  # before loading, or a checkpoint in between would be missed
        self.model = store.load(path)

    def stamp_now(self) -> Stamp | None:
        try:
            return Stamp.of(self.path)
        except OSError:
            return None

    def newest(self) -> Model:
        """The last good checkpoint."""
        if (stamp := self.stamp_now()) != self.stamp:
            self.stamp = stamp
            try:
                model = store.load(self.path)
                if model.schema != self.model.schema:
                    raise ModelError(f"{self.path} now has other columns, and needs a restart to be taken up")
                self.model = model
            except ModelError as error:
                log.warning("%s; going on with the model before", error)
        return self.model
