"""Single rows whose label was very unlikely, by a learner that had seen enough to be sure."""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.learners.ensemble import Scores
from onlinectr.native.jit import kernel
from onlinectr.schema import Schema

RARITY = 50  # by default, a label must be this many times less likely than that label usually is
# The usual click rate is that of recent predictions, so that the first clicks after an outage aren't all unlikely.
RECENT_ROWS, STRIDE = 2048, 32
SEEN, RECENT, BY_CHANCE = range(3)


def trials(batch: Batch, schema: Schema) -> Array:
    """How many impressions each row is evidence of. A weight column says what a row is worth, which is no evidence."""
    return np.sign(batch.weights) if schema.weight else batch.weights


@kernel
def flag_rows(
    state: Array, probabilities: Array, variance: Array, labels: Array, counts: Array, threshold: float, flags: Array
) -> None:
    """`threshold` is NaN for the default rule."""
    seen, recent = int(state[SEEN]), state[RECENT]
    default, row = np.isnan(threshold), 0
    while row < len(labels):
        stop = min(row + STRIDE - (seen + row) % STRIDE, len(labels))
        if (seen + row) % STRIDE == 0:
            recent += (probabilities[row] - recent) * (STRIDE / RECENT_ROWS)
        low, high = (recent / RARITY, (1 - recent) / RARITY) if default else (threshold, threshold)
        near = False
        for at in range(np.uint64(row), np.uint64(stop)):
            near |= (probabilities[at] < low) | (1 - np.float64(probabilities[at]) < high)
        for at in range(row, stop if near else row):
            p, y, c = np.float64(probabilities[at]), labels[at], counts[at]
            if p < low or 1 - p < high:
                margin = math.exp(math.sqrt(variance[at])) if default else 1
                odd_click, odd_miss = margin * p < low, margin * (1 - p) < high
                flags[at] = c > 0 and ((odd_click and y == 1) or (odd_miss and y == 0))
                state[BY_CHANCE] += c * (p * odd_click + (1 - p) * odd_miss)
        row = stop
    state[SEEN], state[RECENT] = seen + len(labels), recent


class RowFlags:
    def __init__(self, schema: Schema, threshold: float | None) -> None:
        self.schema = schema
        self.threshold = math.nan if threshold is None else threshold
        self.state = np.zeros(3)

    @property
    def expected_by_chance(self) -> float:
        """How many rows would have been flagged so far, were every prediction right."""
        return float(self.state[BY_CHANCE])

    def flag(self, batch: Batch, scores: Scores) -> Array:
        """A mask of the unlikely rows."""
        flags, counts = np.zeros(len(batch), bool), trials(batch, self.schema)
        if self.schema.impressions:
            counts = np.where(counts > 1, 0, counts)  # a row of many impressions has no one label
        flag_rows(self.state, scores.probabilities, scores.variance, batch.labels, counts, self.threshold, flags)
        return flags
