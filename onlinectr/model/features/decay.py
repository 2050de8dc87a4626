"""`--half-life`: exponential decay of what was learned, at no cost for each feature.

Halving all old sums is the same as doubling all new terms. So each row's update is scaled by 2^(half-lives so far), and
a table holds its true numbers times that scale. Before it can overflow, the scale returns to 1 and the table shrinks.
"""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run, call

TICKS = 16  # steps of the scale in each half-life
PERIOD = 24  # half-lives between returns to a scale of 1
MAX_GAP = 4  # half-lives: a longer silence counts as this long
SCALES = np.exp2(np.arange(PERIOD * TICKS) / TICKS).astype(np.float32)


def new_clock() -> Array:
    """The rows or seconds elapsed, the time now, and the last two times."""
    return np.array([0, np.nan, np.nan, np.nan])


class Decay:
    def __init__(self, length: float, timed: bool) -> None:
        self.tick, self.timed = length / TICKS, timed
        self.clock = new_clock()

    def scales(self, times: Array, weights: Array, run: Run = call) -> Array:
        """The scale after each row has advanced the clock. A row of weight 0 doesn't advance it."""
        scales = np.empty(len(times), np.float32)
        run(advance, self.clock, self.tick, self.timed, times, weights, scales)
        return scales


@inline
def advance_time(clock: Array, tick: float, time: float) -> None:
    """Take the median of the last three times, so that one wrong time neither wipes a model nor stops its clock."""
    first, second = clock[2], clock[3]
    clock[2], clock[3] = second, time
    if math.isnan(first):
        return
    now = max(min(first, second), min(max(first, second), time))
    if now > clock[1]:
        clock[0] += min(now - clock[1], MAX_GAP * TICKS * tick)
    if now > clock[1] or math.isnan(clock[1]):
        clock[1] = now


@kernel
def advance(clock: Array, tick: float, timed: bool, times: Array, weights: Array, scales: Array) -> None:
    for r in range(len(times)):
        if weights[r] > 0 and not timed:
            clock[0] += 1
        elif weights[r] > 0 and not math.isnan(times[r]):
            advance_time(clock, tick, times[r])
        scales[r] = SCALES[np.int64(clock[0] / tick) % len(SCALES)]


@inline
def rescale(table: Array, scale: Array, new: float) -> None:
    """Set a table's scale. Numbers that have decayed to almost nothing become zero, and so leave the model file."""
    if new < scale[0]:
        factor = np.float32(2.0**-PERIOD)
        for i in range(len(table)):
            if table[i] != 0:
                table[i] = table[i] * factor if abs(table[i] * factor) > 1e-9 else 0
    scale[0] = new
