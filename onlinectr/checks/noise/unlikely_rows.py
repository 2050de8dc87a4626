"""Single rows whose label was very unlikely, by a learner that had seen enough to be sure."""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.scores import Scores
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.schema import Schema

RARITY = 50  # by default, a label must be this many times less likely than that label usually is
RECENT_ROWS, STRIDE = 2048, 32  # the memory of the usual rate, which is updated from every `STRIDE`th row
STATE = np.dtype(
    [
        ("seen", np.float64),  # rows
        ("usual_rate", np.float64),  # of recent predictions, so that the first clicks after an outage aren't unlikely
        ("by_chance", np.float64),  # the rows that would have been flagged, were every prediction right
    ]
)


def trials(batch: Batch, schema: Schema) -> Array:
    """How many impressions each row is evidence of. A weight column says what a row is worth, which is no evidence."""
    return np.sign(batch.weights) if schema.has_row_weights else batch.weights


@inline
def any_beyond(probabilities: Array, start: int, stop: int, click_limit: float, miss_limit: float) -> bool:
    """Whether a click or a non-click would be unlikely in any of these rows. This loop is vectorised."""
    found = False
    for row in range(U64(start), U64(stop)):
        found |= (probabilities[row] < click_limit) | (1 - np.float64(probabilities[row]) < miss_limit)
    return found


@kernel
def flag_rows(
    states: Array, probabilities: Array, variance: Array, labels: Array, counts: Array, threshold: float, flags: Array
) -> None:
    """Flag the rows whose label had a probability under `threshold`, which is NaN for the default rule."""
    state, is_default = states[0], np.isnan(threshold)
    seen, usual_rate = I64(state["seen"]), state["usual_rate"]
    start = 0
    while start < len(labels):
        into_stride = (seen + start) % STRIDE
        stop = min(start + STRIDE - into_stride, len(labels))
        if into_stride == 0:
            usual_rate += (probabilities[start] - usual_rate) * (STRIDE / RECENT_ROWS)
        click_limit = usual_rate / RARITY if is_default else threshold
        miss_limit = (1 - usual_rate) / RARITY if is_default else threshold
        if any_beyond(probabilities, start, stop, click_limit, miss_limit):
            for row in range(start, stop):
                p = np.float64(probabilities[row])
                if p < click_limit or 1 - p < miss_limit:
                    doubt = math.exp(math.sqrt(variance[row])) if is_default else 1  # one standard deviation
                    click_is_unlikely = doubt * p < click_limit
                    miss_is_unlikely = doubt * (1 - p) < miss_limit
                    is_unlikely = (click_is_unlikely and labels[row] == 1) or (miss_is_unlikely and labels[row] == 0)
                    flags[row] = is_unlikely and counts[row] > 0
                    state["by_chance"] += counts[row] * (p * click_is_unlikely + (1 - p) * miss_is_unlikely)
        start = stop
    state["seen"] = seen + len(labels)
    state["usual_rate"] = usual_rate


class RowFlags:
    def __init__(self, schema: Schema, threshold: float | None) -> None:
        self.schema = schema
        self.threshold = math.nan if threshold is None else threshold
        self.state = np.zeros(1, STATE)

    @property
    def expected_by_chance(self) -> float:
        """How many rows would have been flagged so far, were every prediction right."""
        return float(self.state[0]["by_chance"])

    def flag(self, batch: Batch, scores: Scores) -> Array:
        """A mask of the unlikely rows."""
        flags = np.zeros(len(batch), bool)
        counts = trials(batch, self.schema)
        if self.schema.impressions:
            counts = np.where(counts > 1, 0, counts)  # a row of many impressions has no one label
        flag_rows(self.state, scores.probabilities, scores.variance, batch.labels, counts, self.threshold, flags)
        return flags
