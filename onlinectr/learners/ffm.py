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
from onlinectr.learners.factors import MOST_GROUPS, Factorised, Room, Vectors, descend, lesson_of, pool
from onlinectr.native.halves import HALF, halves
from onlinectr.native.jit import inline, kernel
from onlinectr.native.vectors import LANES, Vector, load, splat, store, total
from onlinectr.options.learning import Learning

FACTORS = 4
OTHER_HALF = np.repeat(np.array([0, 1, 0], np.float32), HALF)  # masks, since no group pairs with itself
GAIN_RATE, GAIN_DAMPING, HIGHEST_GAIN = 0.2, 0.01, 30.0
GAIN_ROWS = 128  # steps of the vectors to each of the gains


def build(options: Learning, features: Features) -> "Ffm":
    return Ffm(options, features)


class Gains(NamedTuple):
    """All but `rows` are float32 [groups, 4 groups]: four lanes for each pair of groups."""

    gains: Array  # less the 1 that they start from
    pending: Array  # the log-likelihood's slope in a gain's logarithm, summed since the last step
    squares: Array  # AdaGrad's sum
    rows: Array  # int64 [1]: how many steps the vectors have taken


class Ffm(Factorised):
    """A table row holds four factors for each group, then four more for each, and so on: one plane after another."""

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
def partners(gains: Array, pooled: Array, a: int, b: int, plane: int) -> Vector:
    """The vectors that groups b and b + 1 keep for group a, times their gains."""
    span, width = gains.shape[1], pooled.shape[1]
    at = b * width + plane * span + HALF * a
    vectors = halves(pooled, at, at + width)
    return vectors + vectors * load(gains, a * span + HALF * b)


@inline
def pair_up(gains: Array, pooled: Array, planes: int) -> float:
    """The sum over pairs, two groups at a time: first their pairs with all earlier groups, then their own."""
    span, width = gains.shape[1], pooled.shape[1]
    even = odd = splat(0)
    for plane in range(planes):
        for a in range(0, len(pooled), 2):
            own = a * width + plane * span
            for b in range(0, a, 2):
                even += partners(gains, pooled, a, b, plane) * load(pooled, own + HALF * b)
                odd += partners(gains, pooled, a + 1, b, plane) * load(pooled, own + width + HALF * b)
            even += partners(gains, pooled, a, a, plane) * load(pooled, own + HALF * a) * load(OTHER_HALF, 0)
    return total(even + odd)


@inline
def find_slopes(gains: Array, room: Room, planes: int) -> None:
    span, (groups, width) = gains.shape[1], room.pooled.shape
    for a in range(groups):
        squares, other = splat(0), load(OTHER_HALF, HALF * (a & 1))
        for plane in range(planes):
            for b in range(0, groups, 2):
                slope = partners(gains, room.pooled, a, b, plane)
                slope = slope * other if b == a & ~1 else slope
                store(room.slopes, a * width + plane * span + HALF * b, slope)
                squares += slope * slope
        room.squares[a] = total(squares)


@inline
def add_pending(pending: Array, room: Room, planes: int, error: float) -> None:
    """Gains are symmetric, so only the pairs below the diagonal are summed."""
    (groups, width), span = room.pooled.shape, pending.shape[1]
    for plane in range(planes):
        for a in range(1, groups):
            own = a * width + plane * span
            for at in range(0, HALF * a, LANES):
                product = load(room.pooled, own + at) * load(room.slopes, own + at)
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
    planes = room.pooled.shape[1] // gains.gains.shape[1]
    for r in range(len(logits)):
        pool(vectors, examples, r, room.pooled)
        logits[r] += pair_up(gains.gains, room.pooled, planes)
        lesson = lesson_of(vectors, examples, r, logits[r])
        if lesson.stands_for:
            find_slopes(gains.gains, room, planes)
            error, _ = descend(vectors, examples, r, lesson, 0.0, room)
            add_pending(gains.pending, room, planes, error)
            gains.rows[0] += 1
            if gains.rows[0] % GAIN_ROWS == 0:
                adjust(gains)
