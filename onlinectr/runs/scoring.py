"""`predict` and `eval`: a frozen model over logs."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from onlinectr.errors import DataError
from onlinectr.evaluation.metrics import add_confusion, count
from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.running import Deciding, Explaining
from onlinectr.outputs.predictions import PredictionFile, ids_of
from onlinectr.routing import Fate, RowCounts
from onlinectr.runs import feed
from onlinectr.runs.screening import screen_for
from onlinectr.runs.summary import add_figures, timing
from onlinectr.runs.watchers import need_cells, watchers_for
from onlinectr.sources.logs import Log
from onlinectr.training import Progress, Step, Summary, Tell, Watcher, assess, score

log = logging.getLogger(__name__)


def predict(newest: Callable[[], Model], logs: Sequence[Log], given: Given, out: BinaryIO, tell: Tell) -> None:
    """Write a line for each data row as soon as it has been read, by whichever model is the `newest` then."""
    schema = newest().schema
    uncertainty = Explaining.pick(given).uncertainty
    file = PredictionFile(out, schema, ("uncertainty",) * uncertainty)
    with contextlib.ExitStack() as files:
        screen = screen_for(schema, given, files)
        reader = feed.read(logs, given, newest(), labelled=False, keep_cells=schema.id is not None)
        for routed, _, scores in score(feed.scorer(reader, newest), screen.route(reader, Fate.HELD_OUT)):
            values = np.full((1 + uncertainty, len(routed.batch)), np.nan, np.float32)
            for column, figures in zip(values, (scores.probabilities, scores.doubt), strict=False):
                column[routed.mask(Fate.HELD_OUT)] = figures
            file.write(ids_of(routed.batch, schema.id), values)
            tell(Progress("predicting", logs, screen.rows))
        file.begin(schema.id is not None)
        screen.judge(labelled=False)


class Confusion(Watcher):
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


def evaluate(model: Model, logs: Sequence[Log], given: Given, tell: Tell) -> Summary:
    """The model's figures on labelled logs, which count as real traffic unless `given` has a negative rate."""
    began, counts = time.perf_counter(), RowCounts()
    if model.schema.negative_rate < 1 and "negative_rate" not in given:
        log.warning("these rows are taken as unsampled; if they aren't, give --negative-rate as you did to fit")
    with contextlib.ExitStack() as files:
        screen = screen_for(model.schema, given, files)
        watchers = [Confusion(Deciding.pick(given).threshold), *watchers_for(model, given, files)]
        reader = feed.read(logs, {"negative_rate": 1.0, **given}, model, keep_cells=need_cells(given))

        def steps() -> Iterator[Step]:
            for step in score(feed.scorer(reader, lambda: model), screen.route(reader, Fate.HELD_OUT)):
                counts.add(step.routed)
                tell(Progress("scoring", logs, screen.rows))
                yield step

        card = assess(model, steps(), watchers)
        screen.judge()
        if not card.whole.rows:
            raise DataError("there is no usable row to score")
        summary: Summary = {"rows": counts.summary()}
        add_figures(summary, "holdout", card, model.base_rate)
        for watcher in watchers:
            watcher.finish(model, summary)
    return summary | {"timing": timing(began, screen.rows)}
