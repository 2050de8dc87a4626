"""Skips the rows of a dead click feed, so that a model doesn't learn that nobody clicks.

Rows wait while the change detector is in doubt about them, and then go on in their order, to be learned or skipped. So
the model sees the log as it is, less the outages, wherever a run stops.

A run has one change detector. With a guard it is the guard's, and the noise flags use its findings.
"""

import itertools
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.check import Check
from onlinectr.checks.noise.changes import ChangeDetector, Event, RateChange, warn
from onlinectr.errors import UsageError
from onlinectr.logs.outputs.stored_text import for_storage
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.routing import Routed, Status
from onlinectr.support.sampling import packed as copy_of_cells
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.spool import packed, unpacked

log = logging.getLogger(__name__)

GUARD = "guard"  # the name of its entry among a model's saved components


@dataclass
class GuardCounts:
    pauses: int = stored("pauses", 0)
    skipped: int = stored("skipped", 0)
    waiting: int = stored("waiting", 0)  # the rows in doubt at the checkpoint


class ScannedRows(NamedTuple):
    routed: Routed
    changed: Array  # a mask of the rows that the change detector has flagged

    def part(self, rows: slice) -> "ScannedRows":
        return ScannedRows(self.routed.part(rows), self.changed[rows])


class NoGuard(Check):
    """Lets all rows through, beginning with any that a guard left waiting in the model."""

    @restoring("the model's guard")
    def __init__(self, saved: Saved) -> None:
        self.initial = saved
        self.counts = saved.read(GuardCounts)
        self.waiting: deque[ScannedRows] = deque()
        for name, record in sorted(saved.private.items()):
            if name.startswith("waiting."):
                routed = Routed(*unpacked(record.tobytes()))
                changed = saved.private[name.replace("waiting", "changed")].reshape(len(routed.batch))
                self.waiting.append(ScannedRows(routed, changed))
        if self.counts.waiting and not self.waiting:
            log.warning(f"the training state is missing, so {self.counts.waiting:,} waiting rows are lost")
        self.carried = [rows.routed for rows in self.waiting]
        self.skipped: Array | None = None  # a mask of the rows that were skipped, among those last given

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        while self.waiting:
            yield self.waiting.popleft().routed
        yield from stream

    def replay(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        return itertools.chain(self.carried, stream)

    def save(self) -> dict[str, Saved]:
        """The rows that it has not yet let through, if there are any."""
        return {GUARD: self.initial} if self.waiting else {}


class Guard(NoGuard):
    """`keep_cells` says whether the run's outputs need the text of the rows that wait."""

    def __init__(self, model: Model, saved: Saved, config: Config, keep_cells: bool) -> None:
        super().__init__(saved)
        self.model = model
        self.config = config
        self.keep_cells = keep_cells
        self.detector = ChangeDetector(model.schema, saved, flags_outages=False)
        self.first = self.detector.rows - sum(len(routed.batch) for routed in self.carried)  # of this run's rows
        self.passed = self.first  # the number of the next row to be given
        self.outages: list[range] = []  # those that have ended in this run
        self.changed = np.zeros(0, bool)  # a mask of the flagged rows, among those last given

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        """The rows that are no longer in doubt. When it asks for more of the stream, it has given them all."""
        for routed in stream:
            if self.detector.schema is not self.model.schema:
                self.detector.use(self.model.schema)
            batch = routed.batch
            changed = np.zeros(len(batch), bool)
            for change in self.detector.scan(batch, routed.mask(Status.TRAINED), changed):
                self.take(change, batch)
            self.waiting.append(ScannedRows(routed, changed))
            yield from self.release(self.detector.decided)
            if self.waiting:
                self.waiting[-1] = self.compacted(self.waiting[-1])

    def flush(self) -> Iterator[Routed]:
        """Of the rows in doubt, only a likely outage is skipped."""
        for change in self.detector.finish():
            if self.waiting:
                self.take(change, self.waiting[-1].routed.batch)
        yield from self.release(self.detector.rows)

    def take(self, change: RateChange, batch: Batch) -> None:
        """Report a change, and record an outage that has ended."""
        stretch, where = change.stretch, f"{batch.source}, line {batch.lines[change.row]}"
        if not stretch.is_outage:
            warn(change, batch)
            return
        if change.event == Event.BEGAN:
            self.counts.pauses += 1
            log.warning(
                f"{where}: the click feed looks dead. {stretch.rows:,} rows had {stretch.clicks:,.0f} clicks, where "
                f"their traffic should give {stretch.expected:,.0f}. Learning is paused until clicks return"
            )
            return
        self.outages.append(range(change.since, stretch.stop))
        why = "clicks are back" if change.event == Event.ENDED else "clicks haven't returned within the longest pause"
        log.warning(f"{where}: {why}, so learning goes on; {len(self.outages[-1]):,} rows were skipped")

    def release(self, stop: int) -> Iterator[Routed]:
        """The waiting rows before number `stop`, with those of an outage marked as skipped."""
        while self.waiting and self.passed < stop:
            rows = self.waiting.popleft()
            size = stop - self.passed
            if size < len(rows.changed):
                self.waiting.appendleft(rows.part(slice(size, None)))
                rows = rows.part(slice(size))
            routed, self.changed = rows
            self.skipped = self.in_outage(routed, self.passed)
            count = int(np.count_nonzero(self.skipped))
            self.counts.skipped += count
            self.passed += len(routed.batch)
            yield routed.divert(self.skipped, Status.SKIPPED) if count else routed

    def in_outage(self, routed: Routed, first: int) -> Array:
        mask = np.zeros(len(routed.batch), bool)
        for outage in (*self.outages, self.detector.outage):
            if outage and outage.stop > first:
                mask[max(outage.start - first, 0) : outage.stop - first] = True
        return mask & routed.mask(Status.TRAINED)

    def replay(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        first = self.first
        for routed in super().replay(stream):
            yield routed.divert(self.in_outage(routed, first), Status.SKIPPED)
            first += len(routed.batch)

    def compacted(self, rows: ScannedRows) -> ScannedRows:
        """The rows without the whole block of text that they came in."""
        batch, statuses = rows.routed
        cells = copy_of_cells(batch.cells, batch.cells.names) if batch.cells and self.keep_cells else None
        return ScannedRows(Routed(replace(batch, cells=cells), statuses), rows.changed)

    def save(self) -> dict[str, Saved]:
        detector = self.detector.save()
        private = dict(detector.private)
        for number, (routed, changed) in enumerate(self.waiting):
            record = packed(for_storage(routed.batch, self.config, self.model.schema), routed.statuses)
            private[f"waiting.{number:09}"] = np.frombuffer(record, np.uint8)
            private[f"changed.{number:09}"] = changed
        return {GUARD: Saved(to_json(self.current_counts()), detector.arrays, private)}

    def current_counts(self) -> GuardCounts:
        return replace(self.counts, waiting=self.detector.rows - self.passed)

    def summary(self) -> dict[str, Any]:
        return {"guard": {"paused": self.detector.outage is not None} | to_json(self.current_counts())}


def guard_for(model: Model, saved: SavedComponents, config: Config, keep_cells: bool) -> NoGuard:
    """The guard that the options ask for or, where they don't say, that a resumed model had."""
    own = saved.take(GUARD)
    wanted, longest = config.guarding.guard, config.guarding.longest_pause
    if wanted is None:
        wanted = bool(config.following.follow or own or longest)
    if not wanted:
        return NoGuard(own)
    if longest and math.isfinite(longest.seconds) and not model.schema.time:
        raise UsageError("--longest-pause as a duration needs a time column; give a number of rows, or --time")
    guard = Guard(model, own, config, keep_cells)
    if longest:
        guard.detector.limit_outages(longest)
    return guard
