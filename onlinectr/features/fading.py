"""Forgetting by half-life, at no cost for each feature.

To halve all old evidence is to double all new. So each row has a boost, 2^(half-lives so far), and a table holds true
numbers times the boost. Before that overflows, the boost drops back to 1 and the learner sweeps its table once.
"""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel

TICKS = 16  # to a half-life
ROUND = 24  # half-lives between sweeps
LONGEST_GAP = 4  # half-lives: a longer silence counts as this long
BOOSTS = np.exp2(np.arange(ROUND * TICKS) / TICKS).astype(np.float32)


class Fading:
    def __init__(self, length: float, timed: bool) -> None:
        self.tick, self.timed = length / TICKS, timed
        self.clock = np.array([0, np.nan, np.nan, np.nan])  # rows or seconds gone by; the time now; the last two rows'

    def boosts(self, times: Array, weights: Array) -> Array:
        """The boost once each row has moved the clock. A row of weight 0 doesn't move it."""
        boosts = np.empty(len(times), np.float32)
        advance(self.clock, self.tick, self.timed, times, weights, boosts)
        return boosts


@inline
def follow_time(clock: Array, tick: float, time: float) -> None:
    """Take the median of the last three times, so that one wrong time neither wipes a model nor stops its clock."""
    first, second = clock[2], clock[3]
    clock[2], clock[3] = second, time
    if math.isnan(first):
        return
    now = max(min(first, second), min(max(first, second), time))
    if now > clock[1]:
        clock[0] += min(now - clock[1], LONGEST_GAP * TICKS * tick)
    if now > clock[1] or math.isnan(clock[1]):
        clock[1] = now


@kernel
def advance(clock: Array, tick: float, timed: bool, times: Array, weights: Array, boosts: Array) -> None:
    for r in range(len(times)):
        if weights[r] > 0 and not timed:
            clock[0] += 1
        elif weights[r] > 0 and not math.isnan(times[r]):
            follow_time(clock, tick, times[r])
        boosts[r] = BOOSTS[np.int64(clock[0] / tick) % len(BOOSTS)]


@inline
def catch_up(table: Array, scale: Array, boost: float) -> None:
    """Take a boost as the table's scale. What has faded to nothing becomes zero, and so leaves the model file."""
    if boost < scale[0]:
        factor = np.float32(2.0**-ROUND)
        for i in range(len(table)):
            if table[i] != 0:
                table[i] = table[i] * factor if abs(table[i] * factor) > 1e-9 else 0
    scale[0] = boost
