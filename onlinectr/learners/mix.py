"""Online stacking: logit = base + sum share_k (logit_k - base), with shares that are never negative.

Members mostly agree, so what counts is their small differences, and gradient steps would crawl. The shares take a
Newton step every few rows instead. Shares that add up to less than 1 leave the rest to the constant click rate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.learners.contract import zeros
from onlinectr.learners.maths import LIMIT, bearable, clip, sigmoid
from onlinectr.learners.pace import due, sampled
from onlinectr.learners.steadying import WIDEST, Level, level, refit, swing, track
from onlinectr.native.jit import inline, kernel
from onlinectr.native.vectors import LANES, Vector, load, splat, store, total

STIFFNESS = 40.0  # the precision with which the shares hold to where they are, each alone and in their sum
RECENCY = 2.0  # a row's say falls as (its place / rows so far)^RECENCY, since learners get better at different speeds
MEMORY = 2.0**22  # rows: the most that `RECENCY` reckons with


class State(NamedTuple):
    """There is one column for each setting of each learner, padded to whole vectors."""

    shares: Array  # float32 [width]
    recent: Array  # float32 [columns + 1, width]: since the last step, the loss's Hessian, then its slope
    past: Array  # float64, likewise: the Hessian, then each column's loss less the mix's
    best: Array  # int64 [learners]: the column of each learner's best setting so far
    rows: Array  # int64 [2]: all that were learned, and those up to the last step
    ends: Array  # int64 [learners]: just past each learner's columns
    level: Level


class Mix:
    def __init__(self, settings: Sequence[int], trust: Sequence[float]) -> None:
        """Each learner starts with a share in proportion to its `trust`, split evenly among its settings."""
        ends = np.cumsum(settings)
        width = -(-ends[-1] // LANES) * LANES
        shares, recent = zeros(width), zeros(ends[-1] + 1, width)
        shares[: ends[-1]] = np.repeat(np.divide(trust, settings) / sum(trust), settings)
        self.state = State(
            shares, recent, np.zeros(recent.shape), ends - settings, np.zeros(2, np.int64), ends, level(width)
        )

    def run(self, logits: Sequence[Array], examples: Examples, weights: Array) -> Array:
        """The mix's logits, then each learner's: [1 + learners, rows]. Each row is then learned by its weight."""
        leads = np.zeros((examples.rows, len(self.state.shares)), np.float32)
        for own, end in zip(logits, self.state.ends.tolist(), strict=True):
            place(own, examples.bases, end - own.shape[1], leads)
        out = np.empty((1 + len(logits), examples.rows), np.float32)
        stack(self.state, leads, examples.bases, examples.labels, weights, out, np.empty(len(self.state.shares)))
        return out

    def shares(self) -> list[Array]:
        """Each learner's shares, by setting."""
        return np.split(self.state.shares, self.state.ends)[:-1]

    def intercept(self) -> float:
        """What taking off the members' swings adds to the logit."""
        return -float(self.state.shares @ (self.state.level.gain * self.state.level.surplus).clip(-WIDEST, WIDEST))

    def arrays(self) -> dict[str, Array]:
        own = {name: array for name, array in self.state._asdict().items() if name not in ("ends", "level")}
        return own | self.state.level._asdict()


@inline
def lead(logit: float, base: float) -> float:
    return clip(logit, np.float32(LIMIT)) - base


@kernel
def place(logits: Array, bases: Array, first: int, leads: Array) -> None:
    for k in range(logits.shape[1]):
        for r in range(len(logits)):
            leads[r, np.uint64(first + k)] = lead(logits[r, k], bases[r])


@inline
def blend(shares: Array, leads: Array) -> float:
    """The mix's lead over the base, from one row's `lead` for each column."""
    sums = splat(0)
    for at in range(0, len(shares), LANES):
        sums += load(shares, at) * load(leads, at)
    return total(sums)


@inline
def errors(logit: Vector, y: float, weight: float) -> tuple[Vector, Vector]:
    """A row's y - p and p (1 - p), times its weight. However heavy, it counts for a few hundred clicks at most."""
    p = sigmoid(logit)
    c = bearable(weight, y, p, splat(1 / 64)) if weight > 1 else splat(weight)
    return c * (y - p), c * p * (1 - p)


@inline
def note(recent: Array, leads: Array, g: Vector, h: Vector) -> None:
    """Add a row to the Hessian and the slope."""
    columns, width = len(recent) - 1, len(leads)
    for at in range(0, width, LANES):
        x = load(leads, at)
        for k in range(columns):
            store(recent, k * width + at, load(recent, k * width + at) + (h * x) * leads[k])
        store(recent, columns * width + at, load(recent, columns * width + at) + g * x)


@kernel
def stack(state: State, leads: Array, bases: Array, labels: Array, weights: Array, out: Array, move: Array) -> None:
    shares, recent, _, best, rows, _, level = state
    for r in range(len(leads)):
        own, y, weight = leads[r], labels[r], weights[r]
        for at in range(0, len(own), LANES):
            raw = load(own, at)
            store(own, at, raw - swing(level, at))
            if weight > 0:
                g, h = errors(bases[r] + raw, y, weight)
                track(level, at, g, h)
        logit = bases[r] + blend(shares, own)
        out[0, r] = logit
        for i in range(len(best)):
            out[i + 1, r] = bases[r] + own[np.uint64(best[i])]
        if weight == 0:
            continue
        if sampled(rows[0]):
            g, h = errors(splat(logit), y, weight)
            note(recent, own, g, h)
        rows[0] += 1
        if due(rows[0]):
            step(state, move)


@inline
def step(state: State, move: Array) -> None:
    shares, recent, past, best, rows, ends, level = state
    columns = len(recent) - 1
    kept = max(0.0, 1 - RECENCY * (rows[0] - rows[1]) / min(rows[0], MEMORY))
    rows[1] = rows[0]
    for at in range(0, len(shares), LANES):
        refit(level, at, (1 + kept) / 2)  # a gain takes more clicks to tell than a share, so it forgets half as fast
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
            slope = recent[columns, k] - STIFFNESS * move[k]
            for j in range(columns):
                slope -= (past[k, j] + STIFFNESS) * move[j]
            move[k] = max(-shares[k], min(move[k] + slope / (past[k, k] + 2 * STIFFNESS), 0.25))
    i = 0
    for k in range(columns):
        shares[k] += move[k]
        i += k == ends[i]
        if past[columns, k] < past[columns, best[i]]:
            best[i] = k
    for at in range(0, recent.size, LANES):
        store(recent, at, splat(0))
