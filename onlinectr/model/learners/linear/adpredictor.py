"""AdPredictor (Graepel et al. 2010, "Web-Scale Bayesian Click-Through Rate Prediction").

Each weight has a Gaussian posterior N(m, r). With s = 2y - 1, and the noise's variance taken as 1:

    M = sum x m      S^2 = 1 + sum x^2 r      p = Phi(M / S)      t = s M / S      v = phi(t) / Phi(t)
    g = s v / S      h = v (v + t) / S^2      m += x r g          r *= 1 - x^2 r h

A slot holds only the likelihood's part: precision tau and precision times mean nu, so r = 1 / (tau + lambda), m = nu r.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.decay import rescale
from onlinectr.model.features.examples import Examples, padded, row
from onlinectr.model.features.pipeline import Features
from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import Prediction, copy_arrays, zeros
from onlinectr.model.learners.linear.table_learner import SCRATCH, Gradient, TableLearner, prefetch_row, record
from onlinectr.model.learners.maths import LIMIT, SIGMOID, capped_weight, interpolate, tabulate
from onlinectr.native.jit import Compiled, inline, kernel
from onlinectr.native.pairs import as_pairs, fold, gather, scatter, spread
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, Vector, load, splat, store, where
from onlinectr.options.learning import Learning

VARIANCE, BIAS_VARIANCE = 0.5, 4.0  # the priors': of a row's sum of weights, shared among the fields, and of the bias
MAX_T = 5.2  # of M / S: the counterpart of a logit's limit
MEMORY = 2.0**20  # tau and nu cover at most this many of a feature's rows: float32 can't add one to many more


def cdf(t: Array) -> Array:
    return np.vectorize(math.erfc)(-t / math.sqrt(2)) / 2


V = tabulate(lambda t: np.exp(-t * t / 2) / math.sqrt(2 * math.pi) / cdf(t), MAX_T)
LOGIT = tabulate(lambda t: np.log(cdf(t) / cdf(-t)), MAX_T)
EIGHT = as_pairs(zeros(1, 2 * LANES))  # tells `interpolate` that all eight lanes differ


class AdPredictorState(NamedTuple):
    table: Array
    flat: Array
    scale: Array
    precisions: Array  # float32: lambda by position in a row. The last vector serves for all that follow.


class AdPredictor(TableLearner):
    def __init__(self, options: Learning, features: Features) -> None:
        super().__init__(1, features, learn, predict)
        self.features, self.precisions = features, zeros(padded(features.fixed) + LANES)
        self.precisions[:], self.precisions[0] = max(features.initial, 1) / VARIANCE, 1 / BIAS_VARIANCE
        self.state = AdPredictorState(self.pairs, self.table.ravel(), self.scale, self.precisions)

    def apply(self, kernel: Compiled, examples: Examples, run: Run) -> Prediction:
        prediction = super().apply(kernel, examples, run)
        run(to_logits, EIGHT, *prediction)
        return prediction

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | {"precisions": self.precisions}

    def inherit(self, old: Self) -> None:
        copy_arrays(self, old, "precisions")

    def shift(self, changes: Array) -> None:
        self.table[-2, :1] += changes / 2.5 * self.scale / self.posterior(np.array([-2]), np.array([0]))[1]

    def posterior(self, slots: Array, fields: Array) -> tuple[Array, Array]:
        """The means and variances of some features' weights, in probit units."""
        numbers = self.table.take(slots, 0) / self.scale
        nu, tau = numbers[..., 0], numbers[..., 1]
        r = 1 / (tau + self.precisions.take(fields, mode="clip"))
        return nu * r, r

    def offsets(self, prior_logits: Array) -> Array:
        """What is added to M for each prior logit."""
        return np.zeros_like(prior_logits)

    def row_offsets(self, examples: Examples) -> Array:
        return self.offsets(examples.prior_logits)

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        """Terms of M, each row's multiplied by one factor so that they add up to its logit."""
        rows, x, fields = examples.expanded()
        m, r = self.posterior(examples.slots, fields)
        m[examples.starts] += self.row_offsets(examples)
        sums = np.add.reduceat(m * x, examples.starts)
        logits = self.predict(examples).logits[:, 0]
        x = x * np.divide(logits, sums, np.full_like(sums, 1.6), where=abs(sums) > 1e-4)[rows]
        return (m * x)[:, None], (r * x * x)[:, None]

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        slots, (mean, variance) = self.used_slots(), self.posterior(np.array([-2]), np.array([0]))
        nu, tau = (self.table[slots, :2] / self.scale).T.copy()
        priors = self.precisions.take(np.arange(1, len(self.features.names)), mode="clip")
        bias = {"bias": (mean + self.offsets(np.array([prior_logit])))[0], "bias_variance": variance[0]}
        yield {"link": "probit", **bias, "priors": priors, "slots": slots, "weights": nu, "precisions": tau}


@inline
def standardised(mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
    """M / S, 1 / S and (S^2 - 1) / S^2, from M and S^2 - 1."""
    square = 1 + variance
    per_square = 1 / square  # the root and the division run at once
    s = math.sqrt(square)
    return mean * per_square * s, per_square * s, variance * per_square


@inline
def score(state: AdPredictorState, slots: Array, values: Array, scratch: Array) -> tuple[Vector, Vector, Vector]:
    table, precisions, scale = state.table, state.precisions, state.scale[0]
    mean = variance = splat(0)
    at = 0
    for j in range(0, len(slots), LANES):
        nu, tau = gather(table, slots, j)
        x = spread(table, values, j)
        r = 1 / (tau + scale * load(precisions, min(j, len(precisions) - LANES)))
        mean += r * (nu * x)
        variance += r * (x * x)
        store(scratch, at, nu)
        store(scratch, at + LANES, tau)
        store(scratch, at + 2 * LANES, r)
        at += SCRATCH
    return standardised(fold(table, mean), fold(table, variance) * scale)


@inline
def logit_variance(t: Any, share: Any) -> Any:
    """The variance of the logit, from (S^2 - 1) / S^2. The factor is (d logit / dt)^2, to about 10%."""
    return share * (np.float32(2.546) + np.float32(0.9) * t * t)


@inline
def moments(table: Array, sign: Vector, t: Vector, per_s: Vector) -> Gradient:
    """The derivative g of a label's log-likelihood in M, and its curvature h."""
    v = interpolate(table, V, MAX_T, sign * t)
    return v * (sign * per_s), (v * (per_s * per_s)) * (v + max(sign * t, -MAX_T))


@inline
def gradient(table: Array, y: float, weight: float, t: Vector, per_s: Vector, share: Vector) -> Gradient:
    """The moments, summed over the impressions that a row stands for."""
    g, h = moments(table, where(splat(y) > 0, 1, -1), t, per_s)
    if (weight == 1) & ((y == 0) | (y == 1)):
        return g, h
    sensitivity = logit_variance(t, share) / (per_s * per_s)  # shrinking S magnifies a step's move of M
    c = capped_weight(weight, y, interpolate(table, SIGMOID, LIMIT, interpolate(table, LOGIT, MAX_T, t)), sensitivity)
    g_miss, h_miss = moments(table, splat(-1), t, per_s)
    return c * (g_miss + y * (g - g_miss)), c * (h_miss + y * (h - h_miss))


@inline
def updated(saved: Array, at: int, x: Vector, g: Vector, h: Vector, loss: Vector) -> tuple[Vector, Vector]:
    """The new nu and tau, from the nu, tau and r that scoring saved. A share `loss` of the old ones is forgotten."""
    nu, tau, r = load(saved, at), load(saved, at + LANES), load(saved, at + 2 * LANES)
    more = (x * x) * h
    gain = 1 / max(1 - r * more, 0.05)
    return nu + ((g * x + nu * r * more) * gain - loss * nu), tau + (more * gain - loss * tau)


@kernel
def learn(state: AdPredictorState, examples: Examples, scratch: Array, out: Prediction) -> None:
    table = state.table
    for r in range(len(out.variance)):
        slots, values, _ = row(examples, r)
        t, per_s, share = score(state, slots, values, scratch)
        g, h = gradient(table, examples.labels[r], examples.weights[r], t, per_s, share)
        record(out, r, t, share)
        prefetch_row(table, examples, r)
        if examples.weights[r] > 0:
            g, h = g * state.scale[0], h * state.scale[0]
            for j in range(0, len(slots), LANES):
                nu, tau = updated(scratch, j * (SCRATCH // LANES), spread(table, values, j), g, h, splat(1 / MEMORY))
                scatter(table, slots, j, nu, tau)
            rescale(state.flat, state.scale, examples.scales[r])


@kernel
def predict(state: AdPredictorState, examples: Examples, scratch: Array, out: Prediction) -> None:
    for r in range(len(out.variance)):
        slots, values, _ = row(examples, r)
        t, _, share = score(state, slots, values, scratch)
        record(out, r, t, share)
        prefetch_row(state.table, examples, r)


@kernel
def to_logits(eight: Array, logits: Array, variance: Array) -> None:
    """Turn what `learn` and `predict` record into logit units. As a separate loop, it can fill whole vectors."""
    for r in range(len(variance)):
        variance[r] = logit_variance(logits[r, 0], variance[r])
    for at in range(0, logits.size, LANES):
        store(logits, at, interpolate(eight, LOGIT, MAX_T, load(logits, at)))
