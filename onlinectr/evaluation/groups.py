"""Running sums for each group of rows, in bounded memory however many groups there are.

A key may take any of the eight places in its bucket. When all are taken, a newcomer replaces the one of least rank and
inherits that rank (Space-Saving: Metwally et al. 2005), so a key with over an eighth of its bucket's rows is always
kept. The sums of a key that leaves go to a last place, the rest. None of this depends on where a batch ends.
"""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.evaluation.loss import added_loss
from onlinectr.native.jit import inline, kernel

U64 = np.uint64
BUCKETS, WAYS = 8192, 8
REST = BUCKETS * WAYS
TAKEN = 1 << 32  # set in every key that is stored
# ERROR sums each row's weighted squared error, and SPREAD the same times the row's weight again.
ROWS, WEIGHT, CLICKS, PREDICTED, ERROR, SPREAD, LOSS, PRODUCT = range(8)


class Groups:
    def __init__(self) -> None:
        self.keys = np.zeros(REST, np.uint64)
        self.inherited = np.zeros(REST)  # above 0 where a key's earlier rows may be among the rest
        self.sums = np.zeros((REST + 1, 8))

    def add(self, keys: Array, batch: Batch, probabilities: Array) -> Array:
        """Count each row under its uint32 key. Returns the row and place of each key that moved in, in order."""
        arrivals = np.empty((len(keys), 2), np.int32)
        moved = add_rows(
            self.keys, self.inherited, self.sums, keys, probabilities, batch.labels, batch.weights, arrivals
        )
        return arrivals[:moved]

    def totals(self) -> tuple[Array, Array, Array]:
        """The places in use, their keys, and their sums with LOSS made whole."""
        places = np.flatnonzero(self.keys)
        sums = self.sums[places]
        sums[:, LOSS] -= np.log(sums[:, PRODUCT])
        return places, self.keys[places].astype(np.uint32), sums


@inline
def make_room(keys: Array, inherited: Array, sums: Array, first: U64) -> U64:
    """Clear the place of least rank in the bucket that starts at `first`."""
    place = first
    for way in range(1, WAYS):
        other = first + U64(way)
        if inherited[other] + sums[other, ROWS] < inherited[place] + sums[place, ROWS]:
            place = other
    if keys[place]:
        inherited[place] += sums[place, ROWS]
        sums[place, LOSS] -= math.log(sums[place, PRODUCT])
        for column in range(PRODUCT):
            sums[REST, column] += sums[place, column]
            sums[place, column] = 0
    sums[place, PRODUCT] = 1
    return place


@kernel
def add_rows(
    keys: Array,
    inherited: Array,
    sums: Array,
    wanted: Array,
    probabilities: Array,
    labels: Array,
    weights: Array,
    arrivals: Array,
) -> int:
    moved = 0
    for row in range(len(wanted)):
        key = U64(wanted[row]) | U64(TAKEN)
        at = first = key % U64(BUCKETS) * U64(WAYS)
        while keys[at] != key:
            at += U64(1)
            if at == first + U64(WAYS):
                at = make_room(keys, inherited, sums, first)
                keys[at], arrivals[moved, 0], arrivals[moved, 1] = key, row, at
                moved += 1
        p, y, c = np.float64(probabilities[row]), np.float64(labels[row]), np.float64(weights[row])
        error = c * (p * (p - 2 * y) + y)
        sums[at, ROWS] += 1
        sums[at, WEIGHT] += c
        sums[at, CLICKS] += c * y
        sums[at, PREDICTED] += c * p
        sums[at, ERROR] += error
        sums[at, SPREAD] += c * error
        sums[at, LOSS], sums[at, PRODUCT] = added_loss(sums[at, LOSS], sums[at, PRODUCT], p, y, c)
    return moved


def wilson(rate: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval for a rate, widened by half a click each way so that it holds for a few trials too."""
    z2 = 1.96**2 / trials

    def bound(rate: float, sign: int) -> float:
        return (rate + z2 / 2 + sign * math.sqrt(z2 * (rate * (1 - rate) + z2 / 4))) / (1 + z2)

    low, high = rate - 0.5 / trials, rate + 0.5 / trials
    return bound(low, -1) if low > 0 else 0.0, bound(high, 1) if high < 1 else 1.0
