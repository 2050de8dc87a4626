"""Field-aware factorisation (Juan et al. 2016, "Field-aware Factorization Machines for CTR Prediction").

    logit = linear + sum over fields a < b of  <gain[a, b] * v[a, b], v[b, a]>

v[a, b] is the vector that field a's value keeps for field b. The gains start at 1 and are learned too, so that the few
pairs of fields that matter learn fast and the rest fall silent (after Pan et al. 2018, "Field-weighted Factorization
Machines"). Time grows with the square of the fields, so beyond `MOST_GROUPS` they are pooled into that many groups.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import zeros
from onlinectr.learners.factors import MOST_GROUPS, Factorised, Room, Vectors, descend, pool
from onlinectr.native.halves import HALF, halves
from onlinectr.native.jit import inline, kernel
from onlinectr.native.vectors import LANES, load, splat, store, total
from onlinectr.options.learning import Learning

FACTORS = 4
GAIN_RATE, GAIN_DAMPING, HIGHEST_GAIN = 0.2, 0.01, 30.0
GAIN_ROWS = 128  # between two steps of the gains


def build(options: Learning, features: Features) -> "Ffm":
    return Ffm(options, features)


class Gains(NamedTuple):
    """All but `rows` are float32 [groups, 4 groups]: four lanes for each pair of groups."""

    gains: Array  # less the 1 that they start from
    pending: Array  # the log-likelihood's slope in a gain's logarithm, summed since the last step
    squares: Array  # AdaGrad's sum
    rows: Array  # int64 [1]: how many were learned


class Ffm(Factorised):
    """A table row holds four factors for each group, then four more for each, and so on."""

    def __init__(self, options: Learning, features: Features) -> None:
        fields, k = max(2, min(len(features.names) - 1, MOST_GROUPS)), options.factors or FACTORS
        groups = fields + fields % 2  # a vector spans two
        factors = np.arange(0, k, HALF)[:, None] + np.tile(np.arange(HALF), groups)
        super().__init__(options, features, groups, k, factors.ravel())
        gains, pending, squares = zeros(3, groups, HALF * groups)
        self.gains = Gains(gains, pending, squares, np.zeros(1, np.int64))
        self.dense = self.gains._asdict()

    def run(self, examples: Examples, room: Room, logits: Array) -> None:
        run(self.vectors, self.gains, examples, room, logits)


@inline
def pair_up(gains: Array, room: Room) -> float:
    """The sum over pairs. A group's slope is its partners' vectors for it, times the gains."""
    groups, width = room.pooled.shape
    span, sums = HALF * groups, splat(0)
    for a in range(groups):
        for own in range(HALF * a, width, span):
            for c in range(HALF):
                room.pooled[a, np.uint64(own + c)] = 0  # no group pairs with itself
    for a in range(groups):
        squares = products = splat(0)
        for plane in range(0, width, span):
            own, partner = a * width + plane, plane + HALF * a
            for at in range(0, span, LANES):
                slope = halves(room.pooled, partner, partner + width)
                slope += slope * load(gains, a * span + at)
                store(room.slopes, own + at, slope)
                products += slope * load(room.pooled, own + at)
                squares += slope * slope
                partner += 2 * width
        sums += products
        room.squares[a] = total(squares)
    return total(sums) / 2


@inline
def add_pending(pending: Array, room: Room, error: float) -> None:
    """Gains are symmetric, so only the pairs below the diagonal are summed."""
    (groups, width), span = room.pooled.shape, pending.shape[1]
    for a in range(1, groups):
        for plane in range(a * width, (a + 1) * width, span):
            for at in range(0, HALF * a, LANES):
                product = load(room.pooled, plane + at) * load(room.slopes, plane + at)
                store(pending, a * span + at, load(pending, a * span + at) + error * product)


@inline
def adjust(state: Gains) -> None:
    gains, pending, squares, _ = state
    for a in range(1, len(gains)):
        for b in range(a):
            slope = 0.0
            for c in range(HALF):
                slope += pending[a, b * HALF + c]
                pending[a, b * HALF + c] = 0
            squares[a, b * HALF] += slope * slope
            step = GAIN_RATE * slope / math.sqrt(GAIN_DAMPING + squares[a, b * HALF])
            gain = min((1 + gains[a, b * HALF]) * math.exp(step), HIGHEST_GAIN)
            for c in range(HALF):
                gains[a, b * HALF + c] = gains[b, a * HALF + c] = gain - 1


@kernel
def run(vectors: Vectors, gains: Gains, examples: Examples, room: Room, logits: Array) -> None:
    for r in range(len(logits)):
        pool(vectors, examples, r, room.pooled)
        logits[r] += pair_up(gains.gains, room)
        if examples.weights[r] > 0:
            error, _ = descend(vectors, examples, r, logits[r], 0.0, room)
            add_pending(gains.pending, room, error)
            gains.rows[0] += 1
            if gains.rows[0] % GAIN_ROWS == 0:
                adjust(gains)
