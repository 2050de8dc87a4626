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

MIN_ROWS, MAX_ROWS = 64, 2**22  # of an epoch; a stated horizon may be longer
# The longest epoch, as a share of the rows before it: by default, with a stated horizon, and with one of 0.
GROWTH, STATED_GROWTH, FRESH_GROWTH = 0.15, 0.5, 0.03
JOURNAL = 2**20  # slots; past this many, it is quicker to copy whole tables
ROWS, START, START_TIME = range(3)


class Horizon:
    def __init__(self, span: Span | None, slots: int) -> None:
        stated = (STATED_GROWTH, *span) if span and min(span) else None
        self.limits = stated or (FRESH_GROWTH if span else GROWTH, float(MAX_ROWS), math.inf)
        self.timed = self.limits[2] < math.inf
        self.position = np.zeros(3)  # the rows learned; those before the epoch; the clock's seconds before it
        self.clock = new_clock()
        self.journal = np.empty(min(JOURNAL, slots), np.uint32)  # the slots that the epoch has written to
        self.written = np.zeros(2)  # the journal's length, or infinity if it is incomplete; the last decay scale

    @property
    def rows(self) -> int:
        return int(self.position[ROWS])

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
        length, self.written[0] = self.written[0], 0
        self.position[START], self.position[START_TIME] = self.position[ROWS], self.clock[0]
        if length > len(self.journal):
            return slice(None)
        slots = np.sort(self.journal[: int(length)])
        return np.append(slots[:1], slots[1:][slots[1:] != slots[:-1]])  # ten times as quick as `np.unique`

    def forget_journal(self) -> None:
        self.written[0] = math.inf

    def rewind(self) -> None:
        self.position[:], self.clock[:] = 0, new_clock()
        self.forget_journal()

    def arrays(self) -> dict[str, Array]:
        return {"position": self.position, "clock": self.clock}


@kernel
def advance(position: Array, clock: Array, limits: tuple[float, float, float], times: Array, weights: Array) -> int:
    growth, most_rows, seconds = limits
    rows, start = position[ROWS], position[START]
    end, timed = start + max(MIN_ROWS, min(growth * start, most_rows)), seconds < math.inf
    for r in range(len(weights)):
        if weights[r] > 0:
            rows += 1
            if timed and not math.isnan(times[r]):
                advance_time(clock, seconds, times[r])
            if rows >= end or (timed and clock[0] >= position[START_TIME] + seconds and rows >= start + MIN_ROWS):
                position[ROWS] = rows
                return r + 1
    position[ROWS] = rows
    return 0


@kernel
def write_journal(journal: Array, written: Array, examples: Examples) -> None:
    for r in range(len(examples.sizes)):
        slots, scale = row(examples, r)[0], examples.scales[r]
        if written[0] + len(slots) > len(journal) or scale < written[1]:  # when the scale falls, every slot changes
            written[0], written[1] = math.inf, examples.scales[len(examples.sizes) - 1]
            return
        at = np.uint64(written[0])
        for i in range(len(slots)):
            journal[at + np.uint64(i)] = slots[i]
        written[0], written[1] = written[0] + len(slots), scale
