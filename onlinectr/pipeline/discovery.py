"""What `fit` and `tune` both do about a log that turns out not to be what its first rows suggested."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from onlinectr.errors import DataError, Restart
from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.schema import Schema
from onlinectr.sources.logs import Log
from onlinectr.training import Callback, Step, Summary

log = logging.getLogger(__name__)

T = TypeVar("T")


def restarting(attempt: Callable[[Given, contextlib.ExitStack], T], logs: Sequence[Log], given: Given) -> T:
    """Make attempts, each with output files of its own, until no late row overturns an early guess."""
    while True:
        try:
            with contextlib.ExitStack() as files:
                return attempt(given, files)
        except Restart as again:
            if not all(one.rereadable for one in logs):
                raise
            log.warning(again.note)
            given = {**given, **again.options}


class SortedLabelCheck(Callback):
    """Warns of a log that is sorted by its label, as when the clicks and a sample of the rest are put end to end."""

    def __init__(self) -> None:
        self.rows = self.clicks = self.changes = 0
        self.last = np.empty(0, bool)

    def trained(self, step: Step) -> None:
        clicked = step.rows.labels > 0
        run = np.concatenate([self.last, clicked])
        self.rows, self.last = self.rows + len(clicked), run[-1:]
        self.clicks += int(np.count_nonzero(clicked))
        self.changes += int(np.count_nonzero(run[1:] != run[:-1]))

    def finish(self, model: Model, summary: Summary) -> None:
        by_chance = 2 * self.clicks * (self.rows - self.clicks) / max(self.rows, 1)
        if 0 < self.changes < by_chance / 20:
            log.warning(
                "the rows are grouped by %s, so the model has learned mostly the last group, and its progressive "
                "metrics are far too good. Sort the log by time, or shuffle it",
                model.schema.title(model.schema.label),
            )


def require_clicks(schema: Schema, rows: int, clicks: float) -> None:
    if not rows:
        raise DataError("there is no usable row to train on")
    if not clicks:
        label = schema.title(schema.label)
        raise DataError(f"none of the {rows:,} training rows is a click; if {label} isn't the label, give --label")
