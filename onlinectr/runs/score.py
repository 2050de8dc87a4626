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
from onlinectr.options.config import Config
from onlinectr.outputs.predictions import PredictionFile, ids_of
from onlinectr.pipeline.callbacks import ColumnCheck, callbacks_for, need_cells
from onlinectr.pipeline.readers import open_reader, scorer_for
from onlinectr.pipeline.validator import validator_for
from onlinectr.routing import RowCounts, Status
from onlinectr.runs.against import other_predictions, with_baselines
from onlinectr.sources.logs import Log, Stamp
from onlinectr.sources.rereading import rereadable
from onlinectr.summary import add_metrics, timing
from onlinectr.training import Callback, OnProgress, Progress, Step, Summary, assess, score

log = logging.getLogger(__name__)


def predict(
    newest: Callable[[], Model], logs: Sequence[Log], config: Config, out: BinaryIO, on_progress: OnProgress
) -> None:
    """Write a line for each data row as soon as it has been read, by whichever model is the `newest` then."""
    schema = newest().schema
    uncertainty, watch = config.scoring.uncertainty, config.scoring.watch
    for one in logs:
        one.tolerant = watch
        one.keeps_blanks = watch and one.size is None and not one.rereadable  # its writer awaits a reply to each line
    file = PredictionFile(out, schema, ("uncertainty",) * uncertainty)
    with contextlib.ExitStack() as files:
        validator = validator_for(schema, config, files)
        reader = open_reader(logs, config, newest(), labelled=False, keep_cells=schema.id is not None)
        columns = ColumnCheck(newest())
        for step in score(scorer_for(reader, config, newest), validator.route(reader, Status.HELD_OUT)):
            routed, _, scores = step
            values = np.full((1 + uncertainty, len(routed.batch)), np.nan, np.float32)
            for column, metrics in zip(values, (scores.probabilities, scores.variance), strict=False):
                column[routed.mask(Status.HELD_OUT)] = metrics
            file.write(ids_of(routed.batch, schema.id), values)
            columns.held_out(step)
            on_progress(Progress("predicting", logs, validator.rows))
        file.begin(schema.id is not None)
        if not watch:
            validator.finish(labelled=False)


class Confusion(Callback):
    """The confusion matrix: actual class (non-click, click) by predicted class, as in scikit-learn."""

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


def evaluate(model: Model, logs: Sequence[Log], config: Config, on_progress: OnProgress) -> Summary:
    """The model's metrics on labelled logs, which count as real traffic unless a negative rate is given."""
    began, counts = time.perf_counter(), RowCounts()
    if model.schema.negative_rate < 1 and "negative_rate" not in config.explicit:
        log.warning("these rows are taken as unsampled; if they aren't, give --negative-rate as you did to fit")
    with contextlib.ExitStack() as files:
        validator = validator_for(model.schema, config, files)
        callbacks = [Confusion(config.scoring.threshold), *callbacks_for(model, config, files)]
        if against := config.scoring.against:
            logs = [rereadable(one, files) for one in logs]
        unsampled = config.updated(negative_rate=config.roles.negative_rate)
        reader = open_reader(logs, unsampled, model, keep_cells=need_cells(config), scoring=True)
        batches = with_baselines(reader, other_predictions(against, logs, config, on_progress)) if against else reader

        def steps() -> Iterator[Step]:
            for step in score(scorer_for(reader, config, lambda: model), validator.route(batches, Status.HELD_OUT)):
                counts.add(step.routed)
                on_progress(Progress("scoring", logs, validator.rows))
                yield step

        card = assess(model, steps(), callbacks)
        validator.finish()
        if not card.whole.rows:
            raise DataError("there is no usable row to score")
        summary: Summary = {"rows": counts.summary()}
        add_metrics(summary, "holdout", card, model.base_rate)
        for callback in callbacks:
            callback.finish(model, summary)
        if config.baseline_name and not summary["baseline"]["rows"]:
            raise DataError(f"no row has a prediction from {config.baseline_name} to compare with")
    return summary | {"timing": timing(began, validator.rows)}


class WatchedModel:
    """A model file that is being replaced, checkpoint by checkpoint."""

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
