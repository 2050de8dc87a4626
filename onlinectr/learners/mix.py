"""Online stacking: logit = prior + sum share_k (logit_k - correction_k - prior), with non-negative shares.

Members mostly agree, so only their small differences count, and gradient descent would be slow. The shares take a
Newton step every few rows instead. Shares that add up to less than 1 leave the rest to the prior logit.

The intercept correction removes noise from a member's mean prediction. Dozens of common features each act as a bias and
together overfit the last few clicks: at 1% clicks all predictions can move by a tenth, and a frozen model keeps that
error. It is proportional to the member's recent sum of residuals, so the labels are regressed on that sum and what it
explains is subtracted. Where the click rate really moves, the sum explains little, and little is subtracted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, padded
from onlinectr.learners.contract import zeros
from onlinectr.learners.maths import LIMIT, capped_weight, clip, dot, sampled, sigmoid, step_due
from onlinectr.native.jit import inline, kernel
from onlinectr.native.vectors import LANES, Vector, load, splat, store

RIDGE = 40.0  # penalises a step in each share, and in their sum
RECENCY = 2.0  # a row's weight is (its position / rows so far)^RECENCY, since learners improve at different speeds
MEMORY = 2.0**22  # the limit on "rows so far" above
MIN_SPAN, MAX_SPAN = 30.0, 8192.0  # that a residual sum covers, in sums of p (1 - p): about that many clicks
GAIN_RIDGE = 1e4  # a few hundred clicks are too few to estimate the gain
MAX_CORRECTION = 0.5  # in logit units


class Correction(NamedTuple):
    """The intercept correction, gain * residuals. Each array is float32, with a lane for each column of `State`."""

    residuals: Array  # a decaying sum of y - p
    gain: Array
    decay: Array  # 1 / span
    curvature: Array  # the sum of p (1 - p)
    products: Array  # the regression's sums
    squares: Array


class State(NamedTuple):
    """There is one column for each setting of each learner, padded to whole vectors."""

    shares: Array  # float32 [width]
    recent: Array  # float32 [columns + 1, width]: since the last step, the loss's Hessian, then the negative gradient
    past: Array  # float64, likewise: the Hessian, then each column's loss less the mix's
    best: Array  # int64 [learners]: the column of each learner's best setting so far
    rows: Array  # int64 [2]: all that were learned, and those up to the last step
    ends: Array  # int64 [learners]: just past each learner's columns
    correction: Correction


class Mix:
    def __init__(self, settings: Sequence[int], initial: Sequence[float]) -> None:
        """Each learner starts with a share in proportion to `initial`, split evenly among its settings."""
        ends = np.cumsum(settings)
        width = padded(ends[-1])
        shares, recent = zeros(width), zeros(ends[-1] + 1, width)
        shares[: ends[-1]] = np.repeat(np.divide(initial, settings) / sum(initial), settings)
        best, rows = ends - settings, np.zeros(2, np.int64)
        self.state = State(shares, recent, np.zeros(recent.shape), best, rows, ends, Correction(*zeros(6, width)))

    def run(self, logits: Sequence[Array], examples: Examples, weights: Array) -> Array:
        """The mix's logits, then each learner's: [1 + learners, rows]. Each row is then learned by its weight."""
        deltas = np.zeros((examples.rows, len(self.state.shares)), np.float32)
        for own, end in zip(logits, self.state.ends.tolist(), strict=True):
            write_deltas(own, examples.prior_logits, end - own.shape[1], deltas)
        out, move = np.empty((1 + len(logits), examples.rows), np.float32), np.empty(len(self.state.shares))
        stack(self.state, deltas, examples.prior_logits, examples.labels, weights, out, move)
        return out

    def shares(self) -> list[Array]:
        """Each learner's shares, by setting."""
        return np.split(self.state.shares, self.state.ends)[:-1]

    def intercept(self) -> float:
        """What the members' intercept corrections add to the logit."""
        c = self.state.correction
        return -float(self.state.shares @ (c.gain * c.residuals).clip(-MAX_CORRECTION, MAX_CORRECTION))

    def arrays(self) -> dict[str, Array]:
        s, c = self.state, self.state.correction
        own = {"shares": s.shares, "recent": s.recent, "past": s.past, "best": s.best, "rows": s.rows}
        own |= {"surplus": c.residuals, "gain": c.gain, "fade": c.decay, "evidence": c.curvature}
        return own | {"products": c.products, "squares": c.squares}


@inline
def track_residuals(c: Correction, at: int, g: Vector, h: Vector) -> None:
    """Add a row's residual y - p and its p (1 - p), both times its weight."""
    residuals = load(c.residuals, at)
    store(c.curvature, at, load(c.curvature, at) + h)
    store(c.products, at, load(c.products, at) - g * residuals)
    store(c.squares, at, load(c.squares, at) + h * residuals * residuals)
    store(c.residuals, at, residuals * max(1 - h * load(c.decay, at), 0) + g)


@inline
def fit_gain(c: Correction, at: int, kept: float) -> None:
    """Fit the gain and the span, then multiply the sums by `kept`."""
    curvature, products, squares = load(c.curvature, at), load(c.products, at), load(c.squares, at)
    store(c.gain, at, max(products, 0) / (squares + GAIN_RIDGE))
    store(c.decay, at, 1 / min(curvature + MIN_SPAN, MAX_SPAN))
    store(c.curvature, at, curvature * kept)
    store(c.products, at, products * kept)
    store(c.squares, at, squares * kept)


@kernel
def write_deltas(logits: Array, prior_logits: Array, first: int, deltas: Array) -> None:
    """Write a learner's logits less the prior logits, from column `first` on."""
    for k in range(logits.shape[1]):
        for r in range(len(logits)):
            deltas[r, np.uint64(first + k)] = clip(logits[r, k], np.float32(LIMIT)) - prior_logits[r]


@inline
def gradient(logit: Vector, y: float, weight: float) -> tuple[Vector, Vector]:
    """A row's y - p and p (1 - p), times its weight. However heavy, it counts for a few hundred clicks at most."""
    p = sigmoid(logit)
    c = capped_weight(weight, y, p, splat(1 / 64)) if weight > 1 else splat(weight)
    return c * (y - p), c * p * (1 - p)


@inline
def accumulate(recent: Array, deltas: Array, g: Vector, h: Vector) -> None:
    """Add a row to the Hessian and the gradient."""
    columns, width = len(recent) - 1, len(deltas)
    for at in range(0, width, LANES):
        x = load(deltas, at)
        for k in range(columns):
            store(recent, k * width + at, load(recent, k * width + at) + (h * x) * deltas[k])
        store(recent, columns * width + at, load(recent, columns * width + at) + g * x)


@kernel
def stack(state: State, deltas: Array, priors: Array, labels: Array, weights: Array, out: Array, move: Array) -> None:
    shares, recent, _, best, rows, _, c = state
    for r in range(len(deltas)):
        own, y, weight = deltas[r], labels[r], weights[r]
        for at in range(0, len(own), LANES):
            raw = load(own, at)
            store(own, at, raw - clip(load(c.gain, at) * load(c.residuals, at), MAX_CORRECTION))
            if weight > 0:
                g, h = gradient(priors[r] + raw, y, weight)
                track_residuals(c, at, g, h)
        logit = priors[r] + dot(shares, 0, own, 0, len(shares))
        out[0, r] = logit
        for i in range(len(best)):
            out[i + 1, r] = priors[r] + own[np.uint64(best[i])]
        if weight == 0:
            continue
        if sampled(rows[0]):
            g, h = gradient(splat(logit), y, weight)
            accumulate(recent, own, g, h)
        rows[0] += 1
        if step_due(rows[0]):
            step(state, move)


@inline
def step(state: State, move: Array) -> None:
    """Take a Newton step in the shares, and find each learner's best setting."""
    shares, recent, past, best, rows, ends, c = state
    columns = len(recent) - 1
    kept = max(0.0, 1 - RECENCY * (rows[0] - rows[1]) / min(rows[0], MEMORY))
    rows[1] = rows[0]
    for at in range(0, len(shares), LANES):
        fit_gain(c, at, (1 + kept) / 2)  # a gain is noisier than a share, so it forgets half as fast
    for k in range(columns):
        # To second order, column k's loss is the mix's, less g d, plus h d^2 / 2, where d is the gap between the two.
        # Terms that are the same for every k are left out.
        regret = recent[k, k] / 2.0 - recent[columns, k]
        for j in range(columns):
            regret -= recent[k, j] * np.float64(shares[j])
            past[k, j] = kept * past[k, j] + recent[k, j]
        past[columns, k] = kept * past[columns, k] + regret
        move[k] = 0
    for _ in range(16):  # coordinate descent, which can keep shares from going negative
        for k in range(columns):
            slope = recent[columns, k] - RIDGE * move[k]
            for j in range(columns):
                slope -= (past[k, j] + RIDGE) * move[j]
            move[k] = max(-shares[k], min(move[k] + slope / (past[k, k] + 2 * RIDGE), 0.25))
    i = 0
    for k in range(columns):
        shares[k] += move[k]
        i += k == ends[i]
        if past[columns, k] < past[columns, best[i]]:
            best[i] = k
    for at in range(0, recent.size, LANES):
        store(recent, at, splat(0))
