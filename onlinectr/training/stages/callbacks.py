"""The optional callbacks of `fit` and `eval`."""

import contextlib
import functools
from collections.abc import Callable, Mapping

import numpy as np

from onlinectr.analysis.predictions import Ids, PredictionFile, ids_of
from onlinectr.batch import Array
from onlinectr.checks.column_monitor import ColumnMonitor
from onlinectr.logs.columns.masking import rearranged
from onlinectr.logs.outputs.files import create
from onlinectr.model.model import Model
from onlinectr.model.steps import BackgroundCallbacks, Callback, Step, Summary
from onlinectr.options.config import Config
from onlinectr.support.routing import Status
from onlinectr.support.saved import Saved
from onlinectr.support.spool import Spool, Tape
from onlinectr.training.stages.comparers import DisagreementCheck, comparers
from onlinectr.training.stages.run_schema import ServedValueCheck

SavedNow = Callable[[], Mapping[str, Saved]]  # gives the saved components, once the model is frozen


class Recorder(Callback):
    """Writes `--predictions` in the log's order. Held-out rows are scored last, so later lines are queued."""

    def __init__(self, file: PredictionFile) -> None:
        self.file = file
        self.waiting: Spool[tuple[Ids | None, Array, Array]] = Spool()
        self.held = Tape()

    def scored(self, step: Step) -> None:
        ids = ids_of(step.routed.batch, self.file.schema.id)
        values = np.full((1, len(step.routed.batch)), np.nan, np.float32)
        values[0, step.routed.mask(Status.TRAINED)] = step.scores.probabilities
        if (held := step.routed.mask(Status.HELD_OUT)).any() or self.waiting:
            self.waiting.push((ids, values, held))
        else:
            self.file.write(ids, values)

    def held_out(self, step: Step) -> None:
        self.held.write(step.scores.probabilities)

    def finish(self, model: Model, summary: Summary) -> None:
        self.held.rewind()
        for ids, values, held in self.waiting:
            values[0, held] = self.held.read(int(held.sum()))
            self.file.write(ids, values)


class ColumnCheck(Callback):
    """Compares the columns of the rows that a frozen model scores with those of the rows that it learned."""

    def __init__(self, model: Model, saved: SavedNow) -> None:
        self.model = model
        self.saved = saved

    @functools.cached_property
    def monitor(self) -> ColumnMonitor:
        return ColumnMonitor.for_scoring(self.model.schema, self.saved())

    def held_out(self, step: Step) -> None:
        self.monitor.watch(rearranged(step.rows, self.model.schema))


def need_cells(config: Config) -> bool:
    return bool(config.reporting.stated())


def callbacks_for(model: Model, saved: SavedNow, config: Config, files: contextlib.ExitStack) -> list[Callback]:
    """Each finishes after those whose part of the summary it shows."""
    callbacks: list[Callback] = [DisagreementCheck(), ColumnCheck(model, saved)]
    if config.roles.serve_as:
        callbacks.append(ServedValueCheck(model))
    if path := config.reporting.predictions:
        callbacks.append(Recorder(PredictionFile(create(path, files), model.schema)))
    background = comparers(model, config)
    if config.reporting.by or config.reporting.report:
        from onlinectr.analysis.report.collector import reporters  # only a run that uses them loads them

        background += reporters(model, config, files)
    return [*callbacks, BackgroundCallbacks(background, files)] if background else callbacks
