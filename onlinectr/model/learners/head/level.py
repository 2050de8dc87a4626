"""Following changes in the click rate, sooner than the head is refitted.

The level is a running estimate of how far the head's logits are off, from the last hundred clicks or so. As a rule that
is chance, or a good or bad day, which says little about the rows that a frozen model will meet. So only a part of it
is added to each logit:

- the share that has lasted through the epochs so far, by regression of each epoch's residuals on its first level;
- all of it but band^2 / level, if it is beyond a band of four times its median size.
"""

import inspect
import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.maths import sigmoid
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, load, store

MEMORY = 128.0  # in sums of p (1 - p)
BAND, MIN_MEDIAN = 4.0, 0.674 / math.sqrt(2 * MEMORY)  # the second is the median that chance alone gives
STEP_ROWS = 32
SLOWEST = 2.0**24  # rows: the median's memory grows with the log, up to this
DOUBT, RETAINED = 30.0, 0.999  # the epochs after which half of the regression's slope is trusted; its sums' decay
LEVEL, SHIFT, MEDIAN, ROWS, RESIDUAL, CURVATURE, SHARE, EPOCH_RESIDUAL, EPOCH_CURVATURE, FIRST, SUMS = range(11)


class Level:
    def __init__(self, fresh: bool) -> None:
        self.state = np.zeros(SUMS + 4)
        self.state[MEDIAN], self.state[SHARE] = 2 * MIN_MEDIAN, fresh

    @property
    def shift(self) -> float:
        return float(self.state[SHIFT])

    def finish(self, logits: Array, labels: Array, weights: Array, run: Run) -> None:
        """Turn logits into probabilities, in place, and track the level on the rows of weight above 0."""
        run(finish, self.state, logits, labels, weights)

    def hand_over(self, change: float) -> None:
        """A refit has moved the head's logits by this much, so the level no longer has to."""
        self.state[[LEVEL, FIRST]] -= change
        self.state[SHIFT] = inspect.unwrap(shift_of)(self.state)

    def end_epoch(self) -> None:
        state, sums = self.state, self.state[SUMS:]
        first, residual, curvature = state[[FIRST, EPOCH_RESIDUAL, EPOCH_CURVATURE]].tolist()
        sums[:] = RETAINED * sums + [first * residual, first * first * curvature, curvature, curvature * curvature]
        epochs = sums[2] * sums[2] / (sums[3] + 1e-30)  # in effect: a long epoch outweighs several short ones
        state[SHARE] = min(max(sums[0] / (sums[1] + 10), 0), 1) * epochs / (epochs + DOUBT)
        state[FIRST], state[EPOCH_RESIDUAL], state[EPOCH_CURVATURE] = state[LEVEL], 0, 0


@inline
def shift_of(state: Array) -> float:
    level, band = state[LEVEL], BAND * state[MEDIAN]
    return level * max(state[SHARE], 1 - band * band / (level * level + 1e-30))


@inline
def step(state: Array) -> None:
    state[EPOCH_RESIDUAL] += state[RESIDUAL] + state[CURVATURE] * state[LEVEL]
    state[EPOCH_CURVATURE] += state[CURVATURE]
    state[LEVEL] += max(-1.0, min(state[RESIDUAL] / (MEMORY + state[CURVATURE]), 1.0))
    rate = 2 * STEP_ROWS / min(state[ROWS] + 1024, SLOWEST)
    state[MEDIAN] = max(state[MEDIAN] * (1 + rate if abs(state[LEVEL]) > state[MEDIAN] else 1 - rate), MIN_MEDIAN)
    state[SHIFT], state[RESIDUAL], state[CURVATURE] = shift_of(state), 0, 0


@kernel
def finish(state: Array, logits: Array, labels: Array, weights: Array) -> None:
    """There must be room for a vector after the logits."""
    shifted, levelled, r = scratch(LANES, np.float32), scratch(LANES, np.float32), 0
    while r < len(logits):
        store(shifted, 0, sigmoid(load(logits, r) + state[SHIFT]))
        store(levelled, 0, sigmoid(load(logits, r) + state[LEVEL]))
        residual, curvature, rows = state[RESIDUAL], state[CURVATURE], np.int64(state[ROWS])
        for j in range(min(LANES, len(logits) - r)):
            logits[r], p, weight, label, r = shifted[j], levelled[j], weights[r], labels[r], r + 1
            if weight > 0:
                residual, curvature, rows = residual + weight * (label - p), curvature + weight * p * (1 - p), rows + 1
                if rows % STEP_ROWS == 0:
                    break
        if rows > state[ROWS]:
            state[RESIDUAL], state[CURVATURE], state[ROWS] = residual, curvature, rows
            if rows % STEP_ROWS == 0:
                step(state)
