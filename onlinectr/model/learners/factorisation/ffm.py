"""Field-aware factorisation (Juan et al. 2016, "Field-aware Factorization Machines for CTR Prediction").

    logit = linear + sum over fields a < b of  <gain[a, b] * v[a, b], v[b, a]>

v[a, b] is the vector that field a's value keeps for field b. The gains start at 1 and are learned too, so that the few
pairs of fields that matter learn fast and the rest shrink to 0 (after Pan et al. 2018, "Field-weighted Factorization
Machines"). Time grows with the square of the fields, so beyond `MAX_GROUPS` they are pooled into that many groups.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import zeros
from onlinectr.model.learners.factorisation.factorised import MAX_GROUPS, Factorised
from onlinectr.model.learners.factorisation.factors import Vectors, Workspace, damp, descend, locate, subsample
from onlinectr.native.addresses import HALF, halves, load_from
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, Vector, load, splat, store, total
from onlinectr.options.learning import Learning

FACTORS = 4
GROUPS_IN_ALL = 12  # `--learner all` has crosses and trees too, beside which more groups add little
OTHER_HALF = np.repeat(np.array([0, 1, 0], np.float32), HALF)  # masks, since no group pairs with itself
GAIN_RATE, GAIN_DAMPING, MAX_GAIN = 0.2, 0.01, 30.0
GAIN_ROWS = 128  # updates of the vectors between updates of the gains


class Gains(NamedTuple):
    """All but `rows` are float32 [groups, 4 groups]: four lanes for each pair of groups."""

    gains: Array  # less the 1 that they start from
    pending: Array  # the log-likelihood's gradient in a gain's logarithm, summed since the last step
    squares: Array  # AdaGrad's sum
    rows: Array  # int64 [1]: how many steps the vectors have taken


class Ffm(Factorised):
    """A table row holds four factors for each group, then four more for each, and so on: one plane after another."""

    def __init__(self, options: Learning, features: Features) -> None:
        most = GROUPS_IN_ALL if "all" in options.learner else MAX_GROUPS
        fields, k = max(2, min(features.initial, most)), options.factors or FACTORS
        groups = fields + fields % 2  # a vector spans two
        factors = np.arange(0, k, HALF)[:, None] + np.tile(np.arange(HALF), groups)
        super().__init__(options, features, groups, k, factors.ravel())
        gains, pending, squares = zeros(3, groups, HALF * groups)
        self.gains = Gains(gains, pending, squares, np.zeros(1, np.int64))
        self.dense = {"gains": gains, "pending": pending, "squares": squares, "rows": self.gains.rows}

    def add_pairs(self, examples: Examples, work: Workspace, logits: Array, run: Run) -> None:
        run(score_and_learn, self.vectors, self.gains, examples, work, np.empty(self.groups, np.intp), logits)


@inline
def partners(gains: Array, found: Array, a: int, b: int, plane: int) -> Vector:
    """The vectors that groups b and b + 1 keep for group a, times their gains."""
    span = gains.shape[1]
    vectors = halves(found[np.uint64(b)], found[np.uint64(b + 1)], plane * span + HALF * a)
    return vectors + vectors * load(gains, a * span + HALF * b)


@inline
def sum_pairs(gains: Array, found: Array, planes: int) -> float:
    """The sum over pairs, two groups at a time: first their pairs with all earlier groups, then their own."""
    even = odd = splat(0)
    for plane in range(planes):
        first = plane * gains.shape[1]
        for a in range(0, len(found), 2):
            for b in range(0, a, 2):
                even += partners(gains, found, a, b, plane) * load_from(found[a], first + HALF * b)
                odd += partners(gains, found, a + 1, b, plane) * load_from(found[a + 1], first + HALF * b)
            even += partners(gains, found, a, a, plane) * load_from(found[a], first + HALF * a) * load(OTHER_HALF, 0)
    return total(even + odd)


@inline
def find_grads(gains: Array, found: Array, planes: int, work: Workspace) -> None:
    span, width = gains.shape[1], work.grads.shape[1]
    for a in range(0, len(found), 2):
        even_squares = odd_squares = splat(0)
        for plane in range(planes):
            own = a * width + plane * span
            for b in range(0, len(found), 2):
                even, odd = partners(gains, found, a, b, plane), partners(gains, found, a + 1, b, plane)
                if b == a:
                    even, odd = even * load(OTHER_HALF, 0), odd * load(OTHER_HALF, HALF)
                store(work.grads, own + HALF * b, even)
                store(work.grads, own + width + HALF * b, odd)
                even_squares += even * even
                odd_squares += odd * odd
        work.squares[a], work.squares[a + 1] = total(even_squares), total(odd_squares)


@inline
def add_pending(pending: Array, found: Array, planes: int, grads: Array, error: float) -> None:
    """Gains are symmetric, so only the pairs below the diagonal are summed."""
    span, width = pending.shape[1], grads.shape[1]
    for plane in range(planes):
        for a in range(1, len(found)):
            vector = found[a]
            for at in range(0, HALF * a, LANES):
                product = load_from(vector, plane * span + at) * load(grads, a * width + plane * span + at)
                store(pending, a * span + at, load(pending, a * span + at) + error * product)


@inline
def update_gains(state: Gains) -> None:
    gains, pending, squares, _ = state
    for a in range(1, len(gains)):
        for b in range(a):
            grad = 0.0
            for c in range(HALF):
                grad += pending[a, b * HALF + c]
                pending[a, b * HALF + c] = 0
            squares[a, b * HALF] += grad * grad
            step = GAIN_RATE * grad / math.sqrt(GAIN_DAMPING + squares[a, b * HALF])
            gain = min((1 + gains[a, b * HALF]) * math.exp(step), MAX_GAIN)
            for c in range(HALF):
                gains[a, b * HALF + c] = gains[b, a * HALF + c] = gain - 1


@kernel
def score_and_learn(
    vectors: Vectors, gains: Gains, examples: Examples, work: Workspace, found: Array, logits: Array
) -> None:
    planes = work.pooled.shape[1] // gains.gains.shape[1]
    for r in range(len(logits)):
        locate(vectors, examples, r, work.pooled, found)
        logits[r] += sum_pairs(gains.gains, found, planes)
        sampled = subsample(vectors, examples, r, logits[r])
        if sampled.weight:
            find_grads(gains.gains, found, planes, work)
            error, curvature = damp(vectors, examples, r, sampled, 0.0, work)
            add_pending(gains.pending, found, planes, work.grads, error)
            descend(vectors, examples, r, error, curvature, work)
            gains.rows[0] += 1
            if gains.rows[0] % GAIN_ROWS == 0:
                update_gains(gains)
