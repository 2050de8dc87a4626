"""Keeps a column that gives the label away out of a model, in `fit`, `tune`, `--follow` and Python alike.

Weights that are learned beside a leak are distorted, so a column counts as missing, in learning and in scoring, for as
long as it is suspected. Once the leak is proved, a run that can start again does so without the column. Any other drops
it in place.
"""

import contextlib
import copy
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch
from onlinectr.checks.column_monitor import ColumnMonitor
from onlinectr.checks.leaks.leakage import Leak, LeakDetector
from onlinectr.errors import Restart, UsageError
from onlinectr.logs.columns.masking import rearranged
from onlinectr.model.learners.ensemble import Scores
from onlinectr.model.model import Model
from onlinectr.model.steps import Step
from onlinectr.options.reading import Roles
from onlinectr.support.routing import Routed, Status

log = logging.getLogger(__name__)

ROLES = "categorical", "numeric", "multi"
MEASURED_ROWS = 128  # of a batch


class LeakFilter:
    """Stands between the rows and a model. It also shows the rows to the model's `ColumnMonitor`.

    The state of both lives in the model's extras. `roles` are the user's.
    """

    def __init__(self, model: Model, roles: Roles, can_restart: Callable[[], bool] = lambda: False) -> None:
        self.model, self.roles, self.can_restart = model, roles, can_restart
        self.kept: set[str] = set()  # leaks that can only be masked, as when a cross needs them
        self.measures = False  # whether the monitor's rates are wanted
        self.watch_columns()

    def watch_columns(self) -> None:
        schema = self.model.schema
        stated = schema.features if schema.keep_leaks or self.roles.keep_leaks else self.roles.by_column()
        self.detector = LeakDetector(schema, self.model.extras, {*stated, *schema.serve_as, *self.kept})
        self.monitor = ColumnMonitor(schema, self.model.extras)
        self.mask()

    def train(self, stream: Iterable[Routed]) -> Iterator[Step]:
        """As `training.train` does."""
        for routed in stream:
            rows = routed.rows(Status.TRAINED)
            yield Step(routed, rows, self.learn(rows))

    def learn(self, batch: Batch) -> Scores:
        scores = [self.model.learn(part) for part in self.parts(batch)]
        if len(scores) == 1:
            return scores[0]
        return Scores(*(np.concatenate(arrays, axis=-1) for arrays in zip(*scores, strict=True)))

    def parts(self, batch: Batch) -> Iterator[Batch]:
        """The rows, cut wherever the model's columns change. Each part must be learned before the next is asked for."""
        while True:
            batch = rearranged(batch, self.model.schema)
            taken, leaks = self.detector.watch(batch)
            self.monitor.watch(part := batch if taken == len(batch) else batch[:taken])
            if self.measures:
                self.monitor.measure(part, self.model.learned_slots, taken, 1 + taken // MEASURED_ROWS)
            yield part
            self.leave_out(leaks)
            self.mask()
            if taken == len(batch):
                return
            batch = batch[taken:]

    def mask(self) -> None:
        if (columns := self.detector.suspects | self.kept) != set(self.model.schema.masked):
            self.model.schema = replace(self.model.schema, masked=tuple(sorted(columns)))

    def finish(self) -> bool:
        """Judge by the rows so far, since the log has ended. Say whether that changed the model's columns.

        A suspect that isn't proved has the benefit of the doubt, until more rows come.
        """
        before = self.model.schema
        self.leave_out(self.detector.finish())
        self.model.schema = replace(self.model.schema, masked=tuple(sorted(self.kept)))
        return (before, before.masked) != (self.model.schema, self.model.schema.masked)

    def leave_out(self, leaks: list[Leak]) -> None:
        if not leaks:
            return
        schema, evidence = self.model.schema, dict(leaks)
        titles = tuple(map(schema.title, evidence))
        found = "; ".join(
            f"the column {schema.title(name)!r} gives the label away: {why}" for name, why in evidence.items()
        )
        keep = next((f"--{role}" for role in ROLES if leaks[0].column in getattr(schema, role)), "--time")
        if self.can_restart():
            raise Restart(
                f"{found}. Leave it out with --ignore, or keep it with {keep}",
                f"{found}. Starting again without it ({keep} would keep it)",
                {"ignore": (*self.roles.ignore, *titles)},
            )
        log.warning("%s. It is left out from here on (%s would have kept it)", found, keep)
        with contextlib.suppress(UsageError):
            self.model.drop(titles)
        self.kept |= evidence.keys() & self.model.schema.features
        self.watch_columns()


def refuse_leaks(model: Model, roles: Roles, batches: Iterable[Batch]) -> None:
    """Raise `Restart` if a new model's first rows already show a leak. The model is left as it was."""
    stand_in = copy.copy(model)
    stand_in.extras = {}
    leaks = LeakFilter(stand_in, roles, lambda: True)
    for batch in batches:
        for _ in leaks.parts(Routed.of(batch).rows(Status.TRAINED)):
            pass
    leaks.finish()
