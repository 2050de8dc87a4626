"""Each column's missing and unseen rates, from a sample of the rows, with a warning when either jumps.

A sketch holds each column's common values. Two CUSUMs run on each column: one looks for any value, and the other for a
value that the sketch already had. A row without one adds the usual rate, and a row with one takes away `DROP`.

Healthy logs have gaps too, so these count against a warning:

- Turnover. The usual rate is that of the values that have lasted for half of the log, less that of newer common ones.
- Repeats. A value that the row before had too, as in a sorted log or a request's list, is little evidence.
- Groups. When a column other than the time takes a new value after a long run of one, others may change with it.
- Bursts. The threshold is a multiple of the sum's own earlier peaks.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from onlinectr.batch import Array, Batch, Lists
from onlinectr.checks.check import Check, FollowUp, RecordedCheck
from onlinectr.checks.column_state import by_column, fill_by_column
from onlinectr.logs.hashing import hash_of, seed_of
from onlinectr.model.model import Model
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.replay import Recording
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.wording import listed

log = logging.getLogger(__name__)

COLUMNS = "columns"  # the name of its entry among a model's saved components
MEASURED_ROWS = 128  # of a batch
ARRIVAL_STEP = 1000  # sampled rows: how exactly the model file says when a value first came
ROWS_TO_WIDEN, LONGEST_GAP = 4096, 256  # every row is sampled at first, and then ever fewer
SLOTS, COMMON, MAX_COUNT = 512, 4, 31  # of a column's sketch
MEMORY, RECENT = 20_000, 1000  # sampled rows, for the usual rates and for the recent ones
DROP = 8.0  # a sum grows where a rate has fallen by more than this factor
LEAST_SUM, LEAST_ROWS, MARGIN = 50.0, 250, 4.0  # for a warning; the last is the multiple of earlier peaks
REPEATED = 0.1  # the weight of a value that the row before had too

ROWS, NEXT_ROW, SAMPLED, NEW_GROUP = range(4)  # the entries of `position`
VALUE, COUNT, ARRIVAL = range(3)  # of a slot; the first two are also those of a column's present run of one value
USUAL, SEEN, PEAK, RAISED, STEP, SUM, HIGHEST, LENGTH = range(8)  # of a CUSUM; from STEP on, of its present excursion
MISSING, UNSEEN, SAMPLES = range(3)  # of a column's rates
NO_LISTS = Lists.empty(0)
WARNINGS = (
    "%s: next to none of the latest rows has a value for %s, unlike earlier rows. Has a key been renamed or dropped?",
    "%s: next to none of the latest values of %s was seen in earlier rows. Has their spelling changed?",
)
HashedRows = tuple[Array, ...]  # a batch's hashes, and the starts, hashes and columns of its lists


class ColumnMonitor:
    """Its state depends on the rows alone. `rates` are no part of that state."""

    def __init__(self, schema: Schema, saved: Saved) -> None:
        fields = {field.column: (at, hash_of(field.name, b"")) for at, field in enumerate(schema.fields)}
        fields |= {column: (~at, 0) for at, column in enumerate(schema.multi)}
        self.titles = [schema.title(column) for column in fields]
        # For each column: where its value is, the value that means missing, and whether it can mark groups.
        self.sources = np.array([(*own, name != schema.time) for name, own in fields.items()], np.int64).reshape(-1, 3)
        self.names = list(map(seed_of, fields))
        self.position = np.zeros(4, np.int64)
        self.sketches = np.zeros((len(fields), SLOTS, 3), np.uint32)
        self.runs = np.zeros((len(fields), 2), np.uint32)
        self.cusums = np.zeros((len(fields), 2, LENGTH + 1))
        self.rates = np.zeros((len(fields), 3))
        with restoring("the model's monitor of columns"):
            saved.fill("position", self.position)
            fill_by_column(saved, self.names, {"sketches": self.sketches, "runs": self.runs, "cusums": self.cusums})

    def save(self) -> Saved:
        """Scorers need the common values. Rare ones, or exact arrivals, would show which values shared a row."""
        common = np.where(self.sketches[..., COUNT, None] > 1, self.sketches, 0)
        common[..., ARRIVAL] -= common[..., ARRIVAL] % ARRIVAL_STEP
        public = by_column(self.names, {"sketches": common, "cusums": self.cusums})
        private = by_column(self.names, {"sketches": self.sketches, "runs": self.runs})
        return Saved(arrays=public | {"position": self.position}, private=private)

    @classmethod
    def for_scoring(cls, schema: Schema, saved: Mapping[str, Saved]) -> Self:
        """A monitor that compares new rows with those that a model has learned, by what the model file has of them."""
        self = cls(schema, Saved(arrays=saved.get(COLUMNS, Saved()).arrays))
        self.position = np.array([0, 0, self.position[SAMPLED], 0])
        np.maximum(self.cusums[..., PEAK], self.cusums[..., HIGHEST], out=self.cusums[..., PEAK])
        self.cusums[..., STEP:] = self.runs[:] = 0
        return self

    def watch(self, batch: Batch) -> None:
        if (row := watch_rows(*self.arguments(batch))) >= 0:
            self.warn(batch, row)

    def arguments(self, batch: Batch) -> tuple[Any, ...]:
        """Those of `watch_rows`."""
        return self.position, self.sketches, self.cusums, self.runs, self.sources, rows_of(batch)

    def warn(self, batch: Batch, row: int) -> None:
        for columns, warning in zip(self.cusums[..., RAISED].T, WARNINGS, strict=True):
            if titles := [self.titles[at] for at in np.flatnonzero(columns)]:
                log.warning(warning, f"{batch.source}, line {batch.lines[row]}", listed(titles))
        self.cusums[..., RAISED] = 0

    def measure(self, batch: Batch, table: Array, count: int, gap: int) -> None:
        """Add about one in `gap` of the first `count` rows to `rates`. `table` is `Model.learned_slots`."""
        measure_rows(self.rates, self.sketches, self.sources, rows_of(batch), table, count, gap)

    def recent_rates(self, table: Array) -> dict[str, dict[str, float]]:
        """By column. A new value may share its slot with a learned one, so the unseen rate is scaled up for that."""
        free = 1 - float(table[: 1 << 12].any(axis=1).mean()) if len(table) else 1
        return {
            title: {"missing": missing, "unseen": min(unseen / max(free, 0.05), 1 - missing)}
            for title, (missing, unseen, samples) in zip(self.titles, self.rates.tolist(), strict=True)
            if samples
        }


class ColumnChanges(Check):
    """Shows the training rows to a `ColumnMonitor`. With `measures`, the summary has each column's recent rates."""

    def __init__(self, model: Model, saved: SavedComponents, measures: bool) -> None:
        self.model = model
        self.measures = measures
        self.arrangement = model.schema.arrangement
        self.monitor = ColumnMonitor(model.schema, saved.take(COLUMNS))

    def current(self) -> ColumnMonitor:
        """The monitor, for the columns that the model has now."""
        if self.arrangement != self.model.schema.arrangement:
            self.monitor = ColumnMonitor(self.model.schema, self.monitor.save())
            self.arrangement = self.model.schema.arrangement
        return self.monitor

    def before_learning(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            monitor = self.current()
            monitor.watch(batch)
            if self.measures:
                monitor.measure(batch, self.model.learned_slots, len(batch), 1 + len(batch) // MEASURED_ROWS)
            yield batch

    def record(self, row: Batch, run: Recording) -> RecordedCheck:
        monitor = self.current()
        alarm = run.result_of(watch_rows, *monitor.arguments(row))
        return RecordedCheck(FollowUp(alarm, -1, lambda: monitor.warn(row, 0)))

    def save(self) -> dict[str, Saved]:
        return {COLUMNS: self.current().save()}

    def summary(self) -> dict[str, Any]:
        return {"column_rates": self.current().recent_rates(self.model.learned_slots)} if self.measures else {}


def rows_of(batch: Batch) -> HashedRows:
    lists = batch.lists or NO_LISTS
    return batch.hashes, lists.starts, lists.hashes, lists.columns


@inline
def first_value(rows: HashedRows, row: int, source: int) -> U32:
    """A field's hash or, for a negative `source`, that of the first item in the list `~source`: 0 if there is none."""
    hashes, starts, items, lists = rows
    if source >= 0:
        return hashes[U64(row), U64(source)]
    for at in range(starts[row], starts[row + 1]):
        if lists[at] == ~source:
            return items[at]
    return U32(0)


@inline
def jittered(gap: int, draw: int) -> int:
    """From 1 to 2 gap - 1. A fixed gap could fall in step with a log whose lists are all as long."""
    return 1 + (U32(draw * 0x9E3779B9) * (2 * gap - 1) >> 32)


@inline
def step(own: Array, found: bool, weight: float, usual: float) -> bool:
    """Update a CUSUM by a row that has what is looked for, or lacks it. Returns whether that raises its alarm."""
    if not own[LENGTH]:
        own[STEP] = own[USUAL] - 3 / math.sqrt(own[SEEN]) if own[SEEN] >= LEAST_ROWS else 0  # a lower bound
    own[SEEN] = min(own[SEEN] + 1, MEMORY)
    own[USUAL] += (usual - own[USUAL]) / own[SEEN]
    own[SUM] += -DROP if found else own[STEP] * weight
    own[HIGHEST], own[LENGTH] = max(own[HIGHEST], own[SUM]), own[LENGTH] + 1
    raised = own[SUM] >= max(LEAST_SUM, MARGIN * own[PEAK]) and own[LENGTH] >= LEAST_ROWS
    if raised:
        own[RAISED] = 1
        own[SEEN] = own[HIGHEST] = 0  # the usual rate is then found anew
    if raised or own[SUM] <= 0:
        own[PEAK] = max(own[PEAK] * (1 - 0.1 / MEMORY), own[HIGHEST])
        own[SUM] = own[HIGHEST] = own[LENGTH] = 0
    return raised


@kernel
def watch_rows(position: Array, sketches: Array, cusums: Array, runs: Array, sources: Array, rows: HashedRows) -> int:
    """Returns the first row at which an alarm is raised, or -1."""
    alarm = -1
    while position[NEXT_ROW] < position[ROWS] + len(rows[0]):
        row, now = max(position[NEXT_ROW] - position[ROWS], 0), position[SAMPLED]
        new_group, position[NEW_GROUP] = position[NEW_GROUP], False
        for column in range(len(sources)):
            value, run, own = first_value(rows, row, sources[column, 0]), runs[column], cusums[column, 1]
            slot, present = sketches[column, value & U32(SLOTS - 1)], value != sources[column, 1]
            unseen, changed = present & (slot[VALUE] != value), value != run[VALUE]
            position[NEW_GROUP] |= unseen & changed & (run[COUNT] >= LEAST_ROWS) & sources[column, 2]
            run[VALUE], run[COUNT] = value, 0 if changed else run[COUNT] + 1
            weight = 1.0 if changed else REPEATED
            raised = step(cusums[column, 0], present, 1.0, present * weight)
            if present:
                age = U32(now - slot[ARRIVAL])
                found = not unseen and age >= own[LENGTH] + min(now // 2, LEAST_ROWS)
                if new_group and not found:
                    own[SEEN] = own[SUM] = own[LENGTH] = 0
                lasting = 1.0 if age >= min(now // 2, MEMORY) else -2.0 * (slot[COUNT] >= COMMON)
                raised |= step(own, found, weight, lasting * (changed and not unseen))
                slot[COUNT] = max(np.int64(slot[COUNT]) - 1, 0) if unseen else min(slot[COUNT] + 1, MAX_COUNT)
                if not slot[COUNT]:
                    slot[VALUE], slot[COUNT], slot[ARRIVAL] = value, 1, now
            alarm = row if raised and alarm < 0 else alarm
        gap = max(min((position[ROWS] + row) // ROWS_TO_WIDEN, LONGEST_GAP), 1)
        position[NEXT_ROW], position[SAMPLED] = position[ROWS] + row + jittered(gap, now), now + 1
    position[ROWS] += len(rows[0])
    return alarm


@kernel
def measure_rows(
    rates: Array, sketches: Array, sources: Array, rows: HashedRows, table: Array, count: int, gap: int
) -> None:
    """A value is unseen if its slot in the table is all zeros, unless the sketch has counted it more than once."""
    row = jittered(gap, I64(rates[0, SAMPLES]) + 7) >> 1
    while row < count:
        for column in range(len(sources)):
            value, own = first_value(rows, row, sources[column, 0]), rates[column]
            slot, missing = sketches[column, value & U32(SLOTS - 1)], value == sources[column, 1]
            unseen = not missing and (slot[VALUE] != value or slot[COUNT] < 2)
            for at in range(table.shape[1] if len(table) else 0):
                unseen &= table[value & U32(len(table) - 3), at] == 0
            own[SAMPLES] += 1
            own[MISSING] += (missing - own[MISSING]) / min(own[SAMPLES], RECENT)
            own[UNSEEN] += (unseen - own[UNSEEN]) / min(own[SAMPLES], RECENT)
        row += jittered(gap, I64(rates[0, SAMPLES]))
