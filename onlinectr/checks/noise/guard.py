"""Skips the rows of a dead click feed, so that a model doesn't learn that nobody clicks.

Rows wait while the change detector is in doubt about them, and then go on in their order, to be learned or skipped. So
the model sees the log as it is, less the outages, wherever a run stops.
"""

import itertools
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.noise.changes import ChangeDetector, Event, RateChange, warn
from onlinectr.errors import UsageError
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.support.routing import Routed, Status
from onlinectr.support.sampling import packed as copy_of_cells
from onlinectr.support.spool import packed, unpacked

log = logging.getLogger(__name__)

PREFIX = "guard."  # of its arrays among the model's extras
COUNTS, WAITING = f"{PREFIX}counts", f"{PREFIX}waiting."
PAUSES, SKIPPED = range(2)


class NoGuard:
    """Lets all rows through, beginning with any that a guard left waiting in the model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.carried = [Routed(*unpacked(record.tobytes())) for record in take_out(model, WAITING)]
        self.waiting = deque(self.carried)
        self.skipped: Array | None = None  # a mask of the rows that were skipped, among those last given

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        while self.waiting:
            yield self.waiting.popleft()
        yield from stream

    def finish(self) -> Iterator[Routed]:
        """The rows that still wait at the end of a log."""
        return iter(())

    def replay(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        """This run's rows again, with the same ones skipped."""
        return itertools.chain(self.carried, stream)

    def save(self) -> None:
        """Put the rows that wait in the model, for a checkpoint."""
        take_out(self.model, WAITING)
        for number, routed in enumerate(self.waiting):
            self.model.extras[f"{WAITING}{number:09}"] = np.frombuffer(packed(*routed), np.uint8)

    def summary(self) -> dict[str, Any]:
        return {}


class Guard(NoGuard):
    """Its state lives in the model's extras, so it is saved and resumed with the model."""

    def __init__(self, model: Model, keep_cells: bool) -> None:
        super().__init__(model)
        self.keep_cells = keep_cells
        self.detector = ChangeDetector(model.schema, model.extras, PREFIX)
        self.counts = model.extras.setdefault(COUNTS, np.zeros(2, np.int64))
        self.first = self.passed = self.detector.rows - sum(len(routed.batch) for routed in self.waiting)
        self.outages: list[range] = []  # those that have ended in this run

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        """The rows that are no longer in doubt. When it asks for more of the stream, it has given them all."""
        for routed in stream:
            if self.detector.schema is not self.model.schema:
                self.detector.use(self.model.schema)
            batch = routed.batch
            for change in self.detector.scan(batch, routed.mask(Status.TRAINED)):
                self.take(change, batch)
            self.waiting.append(routed)
            yield from self.release(self.detector.decided)
            if self.waiting:
                self.waiting[-1] = self.compacted(self.waiting[-1])

    def finish(self) -> Iterator[Routed]:
        """Of the rows in doubt, only a likely outage is skipped."""
        for change in self.detector.finish():
            if self.waiting:
                self.take(change, self.waiting[-1].batch)
        yield from self.release(self.detector.rows)

    def take(self, change: RateChange, batch: Batch) -> None:
        stretch, where = change.stretch, f"{batch.source}, line {batch.lines[change.row]}"
        if not stretch.is_outage:
            warn(change, batch)
            return
        if change.event == Event.BEGAN:
            self.counts[PAUSES] += 1
            log.warning(
                f"{where}: the click feed looks dead. {stretch.rows:,} rows had {stretch.clicks:,.0f} clicks, where "
                f"their traffic should give {stretch.expected:,.0f}. Learning is paused until clicks return"
            )
            return
        self.outages.append(range(change.since, stretch.stop))
        why = "clicks are back" if change.event == Event.ENDED else "clicks haven't returned within the longest pause"
        log.warning(f"{where}: {why}, so learning goes on; {len(self.outages[-1]):,} rows were skipped")

    def release(self, stop: int) -> Iterator[Routed]:
        while self.waiting and self.passed < stop:
            routed, size = self.waiting.popleft(), stop - self.passed
            if size < len(routed.batch):
                self.waiting.appendleft(routed.part(slice(size, None)))
                routed = routed.part(slice(size))
            self.skipped = self.in_outage(routed, self.passed)
            self.counts[SKIPPED] += (count := np.count_nonzero(self.skipped))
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

    def compacted(self, routed: Routed) -> Routed:
        """The rows without the whole block of text that they came in."""
        cells = routed.batch.cells if self.keep_cells else None
        return routed._replace(batch=replace(routed.batch, cells=cells and copy_of_cells(cells, cells.names)))

    def summary(self) -> dict[str, Any]:
        (pauses, skipped), waiting = self.counts.tolist(), self.detector.rows - self.passed
        paused = self.detector.outage is not None
        return {"guard": {"paused": paused, "pauses": pauses, "skipped": skipped, "waiting": waiting}}


def guard_for(model: Model, config: Config, keep_cells: bool) -> NoGuard:
    """The guard that the options ask for or, where they don't say, that a resumed model had."""
    wanted, longest = config.guarding.guard, config.guarding.longest_pause
    if not (config.following.follow or COUNTS in model.extras or longest if wanted is None else wanted):
        unguarded = NoGuard(model)
        take_out(model, PREFIX)
        return unguarded
    if longest and math.isfinite(longest.seconds) and not model.schema.time:
        raise UsageError("--longest-pause as a duration needs a time column; give a number of rows, or --time")
    guard = Guard(model, keep_cells)
    if longest:
        guard.detector.limit_outages(longest)
    return guard


def take_out(model: Model, prefix: str) -> list[Array]:
    return [model.extras.pop(name) for name in sorted(model.extras) if name.startswith(prefix)]
