"""`--horizon`: cuts the rows into epochs, each about as long as a saved model is used before it is replaced.

Within an epoch, `--count` and the head's training inputs come from the model as it was when the epoch began.
"""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.decay import advance_time, new_clock
from onlinectr.model.features.examples import Examples, row
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run
from onlinectr.options.declare import Span
from onlinectr.support.records import as_numbers, record_type

MIN_ROWS, MAX_ROWS = 64, 2**22  # of an epoch; a stated horizon may be longer
# The longest epoch, as a share of the rows before it: by default, with a stated horizon, and with one of 0.
GROWTH, STATED_GROWTH, FRESH_GROWTH = 0.15, 0.5, 0.03
JOURNAL = 2**20  # slots; past this many, it is quicker to copy whole tables
POSITION = record_type(
    np.float64,
    "rows",  # that have been learned
    "start",  # the number of rows before the epoch
    "start_time",  # and the clock's seconds before it
)
WRITTEN = record_type(
    np.float64,
    "length",  # of the journal, or infinity if it is incomplete
    "scale",  # the last row's decay scale
)


class Horizon:
    def __init__(self, span: Span | None, slots: int) -> None:
        stated = (STATED_GROWTH, *span) if span and min(span) else None
        self.limits = stated or (FRESH_GROWTH if span else GROWTH, float(MAX_ROWS), math.inf)
        self.timed = self.limits[2] < math.inf
        self.position = np.zeros(1, POSITION)
        self.clock = new_clock()
        self.journal = np.empty(min(JOURNAL, slots), np.uint32)  # the slots that the epoch has written to
        self.written = np.zeros(1, WRITTEN)

    @property
    def rows(self) -> int:
        return int(self.position["rows"][0])

    def advance(self, batch: Batch) -> int:
        """Count rows up to the end of the epoch, and return how many that takes: 0 if the batch ends before it."""
        return advance(*self.arguments(batch))

    def arguments(self, batch: Batch) -> tuple[object, ...]:
        return self.position, self.clock, self.limits, batch.times, batch.weights

    def longest(self) -> float:
        """The most rows that an epoch which began now could have."""
        return max(MIN_ROWS, min(self.limits[0] * self.rows, self.limits[1]))

    def note(self, examples: Examples, run: Run) -> None:
        run(write_journal, self.journal, self.written, examples)

    def end_epoch(self) -> Array | slice:
        """Start the next epoch, and return the slots that may have changed in this one."""
        length = self.written["length"][0]
        self.written["length"] = 0
        self.position["start"] = self.position["rows"]
        self.position["start_time"] = self.clock[0]
        if length > len(self.journal):
            return slice(None)
        slots = np.sort(self.journal[: int(length)])
        return np.append(slots[:1], slots[1:][slots[1:] != slots[:-1]])  # ten times as quick as `np.unique`

    def forget_journal(self) -> None:
        self.written["length"] = math.inf

    def rewind(self) -> None:
        self.position[:], self.clock[:] = 0, new_clock()
        self.forget_journal()

    def arrays(self) -> dict[str, Array]:
        return {"position": as_numbers(self.position).ravel(), "clock": self.clock}


@kernel
def advance(positions: Array, clock: Array, limits: tuple[float, float, float], times: Array, weights: Array) -> int:
    growth, most_rows, seconds = limits
    position = positions[0]
    rows, start = position.rows, position.start
    end, timed = start + max(MIN_ROWS, min(growth * start, most_rows)), seconds < math.inf
    for r in range(len(weights)):
        if weights[r] > 0:
            rows += 1
            if timed and not math.isnan(times[r]):
                advance_time(clock, seconds, times[r])
            if rows >= end or (timed and clock[0] >= position.start_time + seconds and rows >= start + MIN_ROWS):
                position.rows = rows
                return r + 1
    position.rows = rows
    return 0


@kernel
def write_journal(journal: Array, state: Array, examples: Examples) -> None:
    written = state[0]
    for r in range(len(examples.sizes)):
        slots, scale = row(examples, r)[0], examples.scales[r]
        if written.length + len(slots) > len(journal) or scale < written.scale:  # when it falls, every slot changes
            written.length = math.inf
            written.scale = examples.scales[len(examples.sizes) - 1]
            return
        at = np.uint64(written.length)
        for i in range(len(slots)):
            journal[at + np.uint64(i)] = slots[i]
        written.length += len(slots)
        written.scale = scale
