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

from onlinectr.batch import Batch
from onlinectr.checks.check import Check, FollowUp, RecordedCheck
from onlinectr.checks.leaks.leakage import Leak, LeakDetector
from onlinectr.checks.leaks.screening import screen
from onlinectr.errors import Restart, UsageError
from onlinectr.logs.columns.masking import rearranged
from onlinectr.model.model import Model
from onlinectr.native.replay import Recording
from onlinectr.options.reading import Roles
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import Saved, SavedComponents

log = logging.getLogger(__name__)

ROLES = "categorical", "numeric", "multi"
LEAKS = "leaks"  # the name of its entry among a model's saved components


class LeakFilter(Check):
    """Masks and drops the model's columns as its `LeakDetector` judges them. `roles` are the user's."""

    def __init__(self, model: Model, saved: SavedComponents, roles: Roles, can_restart: Callable[[], bool]) -> None:
        self.model = model
        self.roles = roles
        self.can_restart = can_restart
        self.kept: set[str] = set()  # leaks that can only be masked, as when a cross needs them
        self.detector = self.new_detector(saved.take(LEAKS))

    def new_detector(self, saved: Saved) -> LeakDetector:
        schema = self.model.schema
        stated = schema.features if schema.keep_leaks or self.roles.keep_leaks else self.roles.by_column()
        return LeakDetector(schema, saved, {*stated, *schema.serve_as, *self.kept})

    def before_learning(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        self.mask()
        for batch in batches:
            yield from self.parts(batch)

    def parts(self, batch: Batch) -> Iterator[Batch]:
        """The rows, cut wherever the model's columns change."""
        while True:
            batch = rearranged(batch, self.model.schema)
            taken, leaks = self.detector.watch(batch)
            yield batch if taken == len(batch) else batch[:taken]
            self.leave_out(leaks)
            self.mask()
            if taken == len(batch):
                return
            batch = batch[taken:]

    def record(self, row: Batch, run: Recording) -> RecordedCheck:
        if not self.detector.columns:
            return RecordedCheck()
        next_row_and_due = run.result_of(screen, *self.detector.arguments(row), 0)
        follow_up = FollowUp(next_row_and_due[1:], 0, self.judge_due)
        if not self.detector.is_aggregated:
            return RecordedCheck(follow_up)
        return RecordedCheck(follow_up, lambda: self.detector.last_to_compare(row) is not None)

    def judge_due(self) -> None:
        self.leave_out(self.detector.judge_due())
        self.mask()

    def save(self) -> dict[str, Saved]:
        return {LEAKS: self.detector.save()}

    def mask(self) -> None:
        columns = self.detector.suspects | self.kept
        if columns != set(self.model.schema.masked):
            self.model.schema = replace(self.model.schema, masked=tuple(sorted(columns)))

    def conclude(self) -> bool:
        """A suspect that isn't proved has the benefit of the doubt, until more rows come."""
        before = self.model.schema
        self.leave_out(self.detector.finish())
        self.model.schema = replace(self.model.schema, masked=tuple(sorted(self.kept)))
        return (before, before.masked) != (self.model.schema, self.model.schema.masked)

    def leave_out(self, leaks: list[Leak]) -> None:
        if not leaks:
            return
        schema, evidence = self.model.schema, dict(leaks)
        for column in evidence:
            self.detector.ranges[column].refuse_weights(schema.title(column))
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
        self.detector = self.new_detector(self.detector.save())


def refuse_leaks(model: Model, roles: Roles, batches: Iterable[Batch]) -> None:
    """Raise `Restart` if a new model's first rows already show a leak. The model is left as it was."""
    leaks = LeakFilter(copy.copy(model), SavedComponents(), roles, can_restart=lambda: True)
    for _ in leaks.before_learning(Routed.of(batch).rows(Status.TRAINED) for batch in batches):
        pass
    leaks.conclude()
