"""Running sums for each group of rows, in bounded memory however many groups there are.

A key may take any of the eight places in its bucket. When all are taken, a newcomer replaces the one of least rank and
inherits that rank (Space-Saving: Metwally et al. 2005), so a key with over an eighth of its bucket's rows is always
kept. The sums of a key that leaves go to a last place, the rest. None of this depends on where a batch ends.
"""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.contract import zeros
from onlinectr.model.scorecard import added_loss
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.vectors import prefetch

BUCKETS, WAYS = 8192, 8
REST = BUCKETS * WAYS
AHEAD = 12  # rows
TAKEN = 1 << 32  # set in every key that is stored
SUMS = np.dtype(
    [
        ("rows", "f8"),
        ("weight", "f8"),
        ("clicks", "f8"),
        ("predicted", "f8"),
        ("error", "f8"),  # each row's squared error times its weight
        ("spread", "f8"),  # the same times the weight again
        ("loss", "f8"),  # this and the next are as for `added_loss`
        ("product", "f8"),
    ]
)


def lines(count: int) -> Array:
    """Rows of eight float64 zeros, each on one cache line."""
    return zeros(count, 16).view(np.float64)


class Groups:
    def __init__(self) -> None:
        self.keys = lines(BUCKETS).view(np.uint64).ravel()
        self.ranks = lines(BUCKETS).view(np.int64).ravel()  # each key's rows, plus those of the keys that it replaced
        self.sums = lines(REST + 1).view(SUMS).ravel()

    def add(self, keys: Array, probabilities: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
        """Count each row under its uint32 key. Returns the rows at which a key moved in, and every row's place."""
        places = np.empty(len(keys), np.uint32)
        arrivals = np.empty(len(keys) + 1, np.uint32)
        moved = place_rows(self.keys, self.ranks, keys, places, arrivals)
        add_rows(self.sums, places, arrivals, probabilities, labels, weights)
        return arrivals[:moved], places

    def totals(self) -> tuple[Array, Array, Array]:
        """The places in use, their keys, and their SUMS with all of the loss in `loss`."""
        places = np.flatnonzero(self.keys)
        sums = self.sums[places]
        sums["loss"] -= np.log(sums["product"])
        return places, self.keys[places].astype(np.uint32), sums


def added_up(sums: Array) -> np.void:
    return np.array(tuple(sums[name].sum() for name in sums.dtype.names or ()), SUMS)[()]  # type: ignore[return-value]


@kernel
def place_rows(keys: Array, ranks: Array, wanted: Array, places: Array, arrivals: Array) -> int:
    """`arrivals` ends with a number that is no row's."""
    moved = 0
    for row in range(len(wanted)):
        key = U64(wanted[row]) | U64(TAKEN)
        at = first = key % U64(BUCKETS) * U64(WAYS)
        if keys[at] != key:
            later = U64(wanted[min(row + AHEAD, len(wanted) - 1)]) % U64(BUCKETS) * U64(WAYS)
            prefetch(keys, later)
            prefetch(ranks, later)
            best = 2**63 - 1
            for way in range(WAYS):  # the key's own place, or else the first of least rank, without a branch
                best = min(best, (ranks[first + U64(way)] + 1) * (keys[first + U64(way)] != key) * WAYS + way)
            at = first + U64(best) % U64(WAYS)
            keys[at], arrivals[U64(moved)] = key, row
            moved += best >= WAYS
        ranks[at] += 1
        places[row] = at
    arrivals[moved] = len(wanted)
    return moved


@inline
def vacate(sums: Array, place: U64) -> None:
    own, rest = sums[place], sums[REST]
    if own.rows:
        rest.rows += own.rows
        rest.weight += own.weight
        rest.clicks += own.clicks
        rest.predicted += own.predicted
        rest.error += own.error
        rest.spread += own.spread
        rest.loss += own.loss - math.log(own.product)
    own.rows = own.weight = own.clicks = own.predicted = own.error = own.spread = own.loss = 0
    own.product = 1


@kernel
def add_rows(sums: Array, places: Array, arrivals: Array, probabilities: Array, labels: Array, weights: Array) -> None:
    moved = U64(0)
    for row in range(len(places)):
        prefetch(sums, places[U64(min(row + AHEAD, len(places) - 1))])
        if row == arrivals[moved]:
            vacate(sums, places[row])
            moved += U64(1)
        own = sums[places[row]]
        p, y, c = np.float64(probabilities[row]), np.float64(labels[row]), np.float64(weights[row])
        error = c * (p * (p - 2 * y) + y)
        own.rows += 1
        own.weight += c
        own.clicks += c * y
        own.predicted += c * p
        own.error += error
        own.spread += c * error
        own.loss, own.product = added_loss(own.loss, own.product, p, y, c)


def wilson(rate: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval for a rate, widened by half a click each way so that it holds for a few trials too."""
    z2 = 1.96**2 / trials

    def bound(rate: float, sign: int) -> float:
        return (rate + z2 / 2 + sign * math.sqrt(z2 * (rate * (1 - rate) + z2 / 4))) / (1 + z2)

    low, high = rate - 0.5 / trials, rate + 0.5 / trials
    return bound(low, -1) if low > 0 else 0.0, bound(high, 1) if high < 1 else 1.0
