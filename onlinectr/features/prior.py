"""The prior logit: the log-odds of a click early in the log. Learners add it to their own sum, as an offset."""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel


class PriorLogit:
    """ln((clicks + 1/2) / (non-clicks + 1/2)), frozen once `limit` rows have had clicks and as many non-clicks."""

    def __init__(self, limit: int = 256) -> None:
        self.limit = limit
        self.tally = np.zeros(4)  # clicks, non-clicks, and the number of rows that had some of each

    def current(self) -> np.float32:
        return self.logits(*np.zeros((2, 1), np.float32))[0]

    def logits(self, labels: Array, weights: Array) -> Array:
        """The logit just before each row, which is then counted by its weight."""
        logits = np.empty(len(labels), np.float32)
        track_prior(self.tally, self.limit, labels, weights, logits)
        return logits


@inline
def logit_of(tally: Array) -> float:
    return max(-16.0, min(math.log((tally[0] + 0.5) / (tally[1] + 0.5)), 16.0))


@kernel
def track_prior(tally: Array, limit: int, labels: Array, weights: Array, logits: Array) -> None:
    logit = logit_of(tally)
    for r in range(len(labels)):
        logits[r] = logit
        if min(tally[2], tally[3]) < limit and weights[r] > 0:
            y, weight = np.float64(labels[r]), np.float64(weights[r])
            tally[0] += weight * y
            tally[1] += weight * (1 - y)
            tally[2] += y > 0
            tally[3] += y < 1
            logit = logit_of(tally)
