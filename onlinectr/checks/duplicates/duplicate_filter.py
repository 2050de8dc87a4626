"""The check that skips a row whose id and cells have been learned before."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.check import Check, RecordedCheck
from onlinectr.checks.duplicates import replays
from onlinectr.checks.duplicates.by_id import WINDOW, RecentIds, Uniqueness
from onlinectr.checks.duplicates.fingerprint_ring import FingerprintRing
from onlinectr.checks.duplicates.one_row import OneRowCheck
from onlinectr.checks.duplicates.repeat_screen import RepeatScreen
from onlinectr.checks.duplicates.replays import Replays, ReplayState
from onlinectr.logs.encoding.fingerprints import DUPLICATE
from onlinectr.model.steps import Step
from onlinectr.native.replay import Recording
from onlinectr.options.column_names import row_key
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.wording import counted

log = logging.getLogger(__name__)

DUPLICATES = "duplicates"  # the name of its entry among a model's saved components
IDS, SAMPLE = "ids", "sample"  # before the names of the two rings' arrays


@dataclass
class DuplicateState:
    kept: bool = stored("kept", False)  # whether the last run had --keep-duplicates
    uniqueness: Uniqueness = stored("uniqueness", Uniqueness)
    replays: ReplayState = stored("replays", ReplayState)
    features: list[str] = stored("features", list)  # the columns that the last run's fingerprints covered


class DuplicateFilter(Check):
    def __init__(self, schema: Schema, saved: Saved, config: Config) -> None:
        self.schema, self.config = schema, config
        self.key = row_key(schema)
        self.skipped = self.reported = 0
        self.warns = True
        with restoring("the model's record of its latest rows"):
            self.state = replace(saved.read(DuplicateState), kept=config.skipping.keep_duplicates)
            self.ids = RecentIds(_restored(WINDOW, saved, IDS), self.state.uniqueness)
            self.replays = Replays(_restored(replays.CAPACITY, saved, SAMPLE), self.state.replays)
            # Rows that are held out and never learned must be new to a later run.
            learns_all = config.validation.learn_holdout and not config.validation.holdout_day
            self.learned = None if learns_all or not config.validation.holds_out else _restored(WINDOW, saved, IDS)
        self._follow_columns()
        self.at_start = saved if config.has_holdout or config.noise.noise_out else Saved()  # for a later pass
        looks_up_all = config.learning.mixed or config.following.follow or config.joining.key
        self.screen = RepeatScreen(self.ids.ring) if self.key and not (self.state.kept or looks_up_all) else None

    def _follow_columns(self) -> None:
        """After a change of columns, a row that comes again has other features than it had."""
        features = list(self.schema.features)
        if self.state.features != features and self.state.uniqueness.holds:
            for ring in filter(None, (self.ids.ring, self.learned)):
                ring.forget_features()
        self.state.features = features

    def mark(self, batch: Batch) -> Batch:
        """For a source that holds rows back, as a join does: check them as they are read. `route` then only obeys."""
        if batch.fingerprints is None:
            return batch
        repeats = self._repeats(Routed.of(batch))
        marks = np.zeros_like(batch.fingerprints) if repeats is None else repeats * DUPLICATE
        return replace(batch, fingerprints=marks)

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        return map(self._checked, self._screened(stream))

    def _checked(self, routed: Routed) -> Routed:
        checked = self._skipping(routed)
        if checked is not routed:
            self._count(checked.batch, np.flatnonzero(checked.statuses != routed.statuses))
        return checked

    def again(self) -> "DuplicateFilter":
        """The check as it was before this run's first row, for another pass over the same rows."""
        twin = DuplicateFilter(self.schema, self.at_start, self.config)
        twin.learned, twin.warns = None, False
        return twin

    def replay(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        twin = self.again()
        return map(twin._skipping, twin._screened(stream))

    def _screened(self, stream: Iterable[Routed]) -> Iterable[Routed]:
        return self.screen.ahead_of(stream) if self.screen else stream

    def _skipping(self, routed: Routed) -> Routed:
        rows = routed.batch.fingerprints
        if rows is None:
            return routed
        repeats = rows == DUPLICATE if self.config.joining.key else self._repeats(routed)
        return routed if repeats is None else routed.divert(repeats, Status.SKIPPED)

    def _repeats(self, routed: Routed) -> Array | None:
        batch, repeats = routed.batch, None
        if batch.fingerprints is None or self.state.kept or not len(batch):
            return None
        rows = batch.fingerprints * routed.mask(Status.TRAINED) if routed.statuses.any() else batch.fingerprints
        if batch.counts is not None:
            rows = rows * (batch.weights > 0)  # a report lists idle keywords day after day
        if self.screen and self.screen.is_clear:
            self.ids.ring.append(rows)
        elif self.key:
            repeats = self.ids.repeats(rows, batch.labels)
        if self.schema.time and self.warns and not (self.key and self.state.uniqueness.holds):
            self.replays.watch(batch, rows)
        return repeats

    def _count(self, batch: Batch, rows: Array) -> None:
        """A live run has no end at which to report them, so it does whenever they have grown tenfold."""
        self.skipped += len(rows)
        if len(rows) and not self.reported:
            log.warning(
                "%s, line %d: a row with the same %s and the same cells has come before. Such rows are skipped, "
                "unless --keep-duplicates is given",
                *(batch.source, batch.lines[rows[0]], self.schema.title(self.key or "")),
            )
            self.reported = 1
        if self.config.following.follow and self.skipped >= 10 * self.reported > 0:
            self.conclude()

    def conclude(self) -> bool:
        if self.skipped > self.reported:
            log.info("skipped %s", counted(self.skipped, "duplicate row"))
            self.reported = self.skipped
        return False

    def trained(self, step: Step) -> None:
        batch = step.routed.batch
        if self.learned and batch.fingerprints is not None and self.key and not self.config.joining.key:
            learned = step.routed.mask(Status.TRAINED)
            if self.config.validation.learn_holdout:
                learned |= step.routed.mask(Status.HELD_OUT)
            self.learned.append(batch.fingerprints[learned])

    def record(self, row: Batch, run: Recording) -> RecordedCheck:
        if self.state.kept or not self.key or row.fingerprints is None:
            return RecordedCheck()
        self.screen = None  # its sample would lack these rows
        check = OneRowCheck(self.ids, row.fingerprints, row.labels, run)
        return RecordedCheck(check.follow_up, check.is_repeat)

    def save(self) -> dict[str, Saved]:
        """The fingerprints are private, since they could confirm a guess at a row."""
        rings = (self.learned or self.ids.ring).arrays(IDS) | self.replays.ring.arrays(SAMPLE)
        return {DUPLICATES: Saved(to_json(self.state), private=rings)}

    def summary(self) -> dict[str, Any]:
        return {"duplicates": self.skipped} if self.skipped else {}


def _restored(capacity: int, saved: Saved, prefix: str) -> FingerprintRing:
    ring = FingerprintRing(capacity)
    ring.restore(saved.private, prefix)
    return ring


@restoring("the model's record of its latest rows")
def were_kept(saved: SavedComponents) -> bool:
    return saved[DUPLICATES].read(DuplicateState).kept
