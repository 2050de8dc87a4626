"""The prior logit: the log-odds of a click early in the log. Learners add it to their own sum, as an offset."""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run, call
from onlinectr.schema import Schema


class PriorLogit:
    """ln((clicks + 1/2) / (non-clicks + 1/2)), frozen once `limit` rows have had clicks and as many non-clicks.

    A first guess of 1/2 would be costly where rows are heavy. So a sampled log starts from its `--negative-rate`, and
    an aggregated log from one click among its first row's impressions.
    """

    def __init__(self, schema: Schema, limit: int = 256) -> None:
        self.limit, self.negative_rate, self.aggregated = limit, schema.negative_rate, schema.impressions is not None
        self.tally = np.zeros(4)  # clicks, non-clicks, and the number of rows that had some of each

    def current(self) -> np.float32:
        return self.logits(*np.zeros((2, 1), np.float32))[0]

    def logits(self, labels: Array, weights: Array, run: Run = call) -> Array:
        """The logit just before each row, which is then counted by its weight."""
        logits = np.empty(len(labels), np.float32)
        run(track_prior, self.tally, self.limit, self.negative_rate, self.aggregated, labels, weights, logits)
        return logits


@inline
def logit_of(clicks: float, others: float) -> float:
    return max(-16.0, min(math.log((clicks + 0.5) / others), 16.0))


@kernel
def track_prior(
    tally: Array, limit: int, negative_rate: float, aggregated: bool, labels: Array, weights: Array, logits: Array
) -> None:
    logit = logit_of(tally[0], max(tally[1] + 0.5, 0.5 / negative_rate))
    for r in range(len(labels)):
        logits[r] = logit
        if min(tally[2], tally[3]) < limit and weights[r] > 0:
            y, weight = np.float64(labels[r]), np.float64(weights[r])
            if aggregated and tally[2] + tally[3] == 0:
                logits[r] = logit_of(0.0, max(weight, 1 / negative_rate) / 2)
            tally[0] += weight * y
            tally[1] += weight * (1 - y)
            tally[2] += y > 0
            tally[3] += y < 1
            logit = logit_of(tally[0], max(tally[1] + 0.5, 0.5 / negative_rate))
