"""Single rows whose label was very unlikely, by a learner that had seen enough to be sure."""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.learners.ensemble import Scores
from onlinectr.native.jit import kernel
from onlinectr.schema import Schema

RARITY = 50  # by default, a label must be this many times less likely than that label usually is
RECENT_ROWS = 1024
SEEN, CLICKS, RECENT, BY_CHANCE = range(4)


def trials(batch: Batch, schema: Schema) -> Array:
    """How many impressions each row is evidence of. A weight column says what a row is worth, which is no evidence."""
    return np.sign(batch.weights) if schema.weight else batch.weights


@kernel
def flag_rows(
    state: Array, probabilities: Array, doubt: Array, labels: Array, counts: Array, threshold: float, flags: Array
) -> None:
    """`threshold` is NaN for the default rule."""
    seen, clicks, recent, by_chance = state[SEEN], state[CLICKS], state[RECENT], state[BY_CHANCE]
    for row in range(len(labels)):
        p, y, c = np.float64(probabilities[row]), labels[row], counts[row]
        odd_click, odd_miss = p < threshold, 1 - p < threshold
        if np.isnan(threshold) and (RARITY * p < recent or RARITY * (1 - p) < 1 - recent):
            # Just after an outage every click is unlikely; going by recent predictions too keeps those clicks.
            margin, rate = RARITY * math.exp(math.sqrt(doubt[row])), clicks / seen
            odd_click, odd_miss = margin * p < min(rate, recent), margin * (1 - p) < 1 - max(rate, recent)
        flags[row] = False
        if odd_click or odd_miss:
            flags[row] = c > 0 and ((odd_click and y == 1) or (odd_miss and y == 0))
            by_chance += c * (p * odd_click + (1 - p) * odd_miss)
        seen, clicks = seen + c, clicks + c * y
        recent = recent * (1 - 1 / RECENT_ROWS) + p / RECENT_ROWS
    state[SEEN], state[CLICKS], state[RECENT], state[BY_CHANCE] = seen, clicks, recent, by_chance


class RowFlags:
    def __init__(self, schema: Schema, threshold: float | None) -> None:
        self.schema = schema
        self.threshold = math.nan if threshold is None else threshold
        self.state = np.array([2.0, 1.0, 0.0, 0.0])

    @property
    def expected_by_chance(self) -> float:
        """How many rows would have been flagged so far, were every prediction right."""
        return float(self.state[BY_CHANCE])

    def flag(self, batch: Batch, scores: Scores) -> Array:
        """A mask of the unlikely rows."""
        flags, counts = np.empty(len(batch), bool), trials(batch, self.schema)
        if self.schema.impressions:
            counts = np.where(counts > 1, 0, counts)  # a row of many impressions has no one label
        flag_rows(self.state, scores.probabilities, scores.doubt, batch.labels, counts, self.threshold, flags)
        return flags
