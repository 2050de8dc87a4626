"""The click rate early in the log. A learner that starts from it doesn't pay for a first guess of one in two."""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel

ENOUGH = 256  # rows with clicks, and rows with non-clicks. After that the base stands still, and a bias does the rest.


class Base:
    def __init__(self) -> None:
        self.tally = np.zeros(4)  # clicks, non-clicks, and the rows that had some of each

    def logits(self, labels: Array, weights: Array) -> Array:
        """Each row's base, from before its weight is added."""
        logits = np.empty(len(labels), np.float32)
        follow(self.tally, ENOUGH, labels, weights, logits)
        return logits


@inline
def logit_of(tally: Array) -> float:
    return max(-16.0, min(math.log((tally[0] + 0.5) / (tally[1] + 0.5)), 16.0))


@kernel
def follow(tally: Array, enough: int, labels: Array, weights: Array, logits: Array) -> None:
    logit = logit_of(tally)
    for r in range(len(labels)):
        logits[r] = logit
        if min(tally[2], tally[3]) < enough and weights[r] > 0:
            y, weight = np.float64(labels[r]), np.float64(weights[r])
            tally[0] += weight * y
            tally[1] += weight * (1 - y)
            tally[2] += y > 0
            tally[3] += y < 1
            logit = logit_of(tally)
