"""`predict` and `eval`: a frozen model over logs."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO, Self

import numpy as np

from onlinectr.analysis.evaluation.as_served import as_served
from onlinectr.analysis.predictions import PredictionFile, ids_of
from onlinectr.analysis.summary import add_metrics, timing
from onlinectr.batch import Batch
from onlinectr.checks.bad_rows import validator_for
from onlinectr.checks.column_monitor import ColumnMonitor
from onlinectr.errors import DataError, ModelError
from onlinectr.logs.columns.masking import rearranged
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import rereadable
from onlinectr.model import store
from onlinectr.model.model import Model
from onlinectr.model.scorecard import add_confusion, count
from onlinectr.model.scores import Scores
from onlinectr.model.steps import Callback, FrozenLabels, OnProgress, Progress, Step, Summary, assess, score
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.serving.scoring.batches import PreparedBatch
from onlinectr.serving.scoring.exploring import sample
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.support.routing import RowCounts, Status
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.training.conversions.late_labels import LabelsSoFar, conversions_for
from onlinectr.training.runs.against import other_predictions, with_baselines
from onlinectr.training.stages.callbacks import callbacks_for, need_cells
from onlinectr.training.stages.open_reader import open_reader, scorer_for, with_clicks

log = logging.getLogger(__name__)


def predict(path: str, logs: Sequence[Log], config: Config, out: BinaryIO, on_progress: OnProgress) -> None:
    """Write a line for each data row as soon as it has been read."""
    watch, random = config.scoring.watch, np.random.default_rng(config.scoring.seed) if config.scoring.explore else None
    watched = WatchedModel(path, PipeScorer)
    first, schema = watched.current, watched.current.model.schema
    watched.prepare = lambda checkpoint: PipeScorer(checkpoint).within(schema, path)
    for one in logs:
        one.tolerant, one.prompt = watch, one.size is None and not one.rereadable
        one.keeps_blanks = watch and one.prompt  # its writer awaits a reply to each line
    uncertainty = config.scoring.uncertainty
    file = PredictionFile(out, schema, ("uncertainty",) * uncertainty + ("sample",) * bool(random))
    with contextlib.ExitStack() as files:
        validator, columns = validator_for(schema, config, files), ColumnMonitor.for_scoring(schema, first.components)
        reader = open_reader(logs, config, first.model, labelled=False, keep_cells=schema.id is not None)
        scorer = scorer_for(reader, config, first.model, (lambda rows: watched.newest()(rows)) if watch else first)
        del first  # so that a replaced model is freed
        for routed, rows, scores, _ in score(scorer, validator.route(reader, Status.HELD_OUT)):
            found = [scores.probabilities, *[scores.variance] * uncertainty]
            found += [sample(scores.probabilities, scores.variance, random)] if random else []
            values = np.full((len(found), len(routed.batch)), np.nan, np.float32)
            values[:, routed.mask(Status.HELD_OUT) if routed.batch.faults else slice(None)] = found
            file.write(ids_of(routed.batch, schema.id), values)
            columns.watch(rows)
            on_progress(Progress("predicting", logs, validator.rows))
        file.begin(schema.id is not None)
        if not watch:
            validator.finish(labelled=False)


class PipeScorer:
    """Scores a batch. A pipe may bring its rows one at a time, and those take the prepared path."""

    def __init__(self, checkpoint: store.Checkpoint) -> None:
        self.model = checkpoint.model
        self.components = checkpoint.components
        self.one_row: PreparedBatch | None = None

    def __call__(self, rows: Batch) -> Scores:
        if len(rows) != 1:
            return self.model.predict(rows)
        rows = rearranged(rows, self.model.schema)
        self.one_row = self.one_row or PreparedBatch.like(self.model, rows)
        return self.one_row.predict_copy(rows)

    def within(self, schema: Schema, path: str) -> Self:
        """Refuse a model that can't score rows that were read for this schema. It may have dropped a column since."""
        own = self.model.schema
        if own != schema.ignoring(own.ignored):
            raise ModelError(f"{path} now has other columns, and needs a restart to be taken up")
        return self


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


def evaluate(
    model: Model, saved: Mapping[str, Saved], logs: Sequence[Log], config: Config, on_progress: OnProgress
) -> Summary:
    """The model's metrics on labelled logs, which count as real traffic unless a negative rate is given."""
    began, counts = time.perf_counter(), RowCounts()
    if (model.schema.negative_rate < 1 or model.schema.rate_column) and "negative_rate" not in config.explicit:
        log.warning("these rows are taken as unsampled; if they aren't, give --negative-rate as you did to fit")
    with contextlib.ExitStack() as files:
        validator = validator_for(model.schema, config, files)
        callbacks = [Confusion(config.scoring.threshold), *callbacks_for(model, lambda: saved, config, files)]
        if against := config.scoring.against:
            logs = [rereadable(one, files) for one in logs]
        unsampled = config if config.joining.late else config.updated(negative_rate=config.roles.negative_rate)
        reader = open_reader(logs, unsampled, model, keep_cells=need_cells(config), scoring=True)
        conversions = conversions_for(config, saved, learns=False)
        labels = LabelsSoFar(conversions, model.schema) if conversions else FrozenLabels()
        batches: Iterable[Batch] = with_clicks(reader, config, SavedComponents(), need_cells(config), conversions)
        if against:
            batches = with_baselines(batches, other_predictions(against, logs, config, on_progress))

        scorer = scorer_for(reader, config, model, model.predict)

        def steps() -> Iterator[Step]:
            for step in score(scorer, validator.route(batches, Status.HELD_OUT)):
                counts.add(step.routed)
                on_progress(Progress("scoring", logs, validator.rows))
                yield step

        served = as_served(model, config)
        labelled = map(labels, steps())
        card = assess(model, map(served.frozen, labelled) if served else labelled, callbacks)
        validator.finish(labelled=not conversions)
        if not card.whole.rows:
            raise DataError("there is no usable row to score")
        summary: Summary = {"rows": counts.summary()}
        add_metrics(summary, "holdout", card, model.base_rate)
        summary["holdout"] |= labels.summary()
        for callback in callbacks:
            callback.finish(model, summary)
        if config.baseline_name and not summary["baseline"]["rows"]:
            raise DataError(f"no row has a prediction from {config.baseline_name} to compare with")
    return summary | {"timing": timing(began, validator.rows)}
