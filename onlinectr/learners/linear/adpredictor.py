"""AdPredictor (Graepel et al. 2010, "Web-Scale Bayesian Click-Through Rate Prediction"), with learned priors.

Each weight has a Gaussian posterior N(m, r). With s = 2y - 1, and the noise's variance taken as 1:

    M = sum x m      S^2 = 1 + sum x^2 r      p = Phi(M / S)      t = s M / S      v = phi(t) / Phi(t)
    g = s v / S      h = v (v + t) / S^2      m += x r g          r *= 1 - x^2 r h

A slot holds only the likelihood's part: precision tau and precision times mean nu, so r = 1 / (tau + lambda), m = nu r.
A field's prior precision lambda can then change at any time. In a mix it is learned, by AdaGrad on its logarithm: a
row's log-likelihood, before the row is learned, changes with -ln lambda by lambda r (g x m + (g^2 - h) x^2 r / 2). So
the weights of an uninformative field shrink to 0. All fields also take a shared step, which soon detects a weak log.
"""

import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.decay import rescale
from onlinectr.features.examples import Examples, padded, row
from onlinectr.features.pipeline import Features
from onlinectr.features.transform import Entry
from onlinectr.learners.contract import Prediction, zeros
from onlinectr.learners.linear.base import SCRATCH, Gradient, TableLearner, lanes, prefetch_row, record
from onlinectr.learners.maths import LIMIT, SIGMOID, capped_weight, interpolate, sampled, step_due, tabulate
from onlinectr.native.jit import Compiled, inline, kernel
from onlinectr.native.pairs import as_pairs, fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, load, splat, store, where
from onlinectr.options.learning import Learning

MAX_T = 5.2  # of M / S: the counterpart of a logit's limit
MEMORY = 2.0**20  # tau and nu cover at most this many of a feature's rows: float32 can't add one to many more
OWN_RATE, SHARED_RATE, DAMPING = 0.7, 0.4, 0.05  # AdaGrad's, for the priors
MIN_PRECISION, MAX_PRECISION = 0.3, 1e5  # of a prior


def cdf(t: Array) -> Array:
    return np.vectorize(math.erfc)(-t / math.sqrt(2)) / 2


V = tabulate(lambda t: np.exp(-t * t / 2) / math.sqrt(2 * math.pi) / cdf(t), MAX_T)
LOGIT = tabulate(lambda t: np.log(cdf(t) / cdf(-t)), MAX_T)
EIGHT = as_pairs(zeros(1, 2 * LANES))  # tells `interpolate` that all eight lanes differ


class Setting(NamedTuple):
    variance: float = 0.5  # the prior variance of a row's sum of weights, shared among the fields
    bias: float = 4.0  # the prior variance of the bias
    ceiling: float = math.inf  # a weight's precision levels off here, so that a common feature can track drift
    add_prior: bool = False  # whether to add the prior logit to M


class Priors(NamedTuple):
    """The prior precisions, in a row's order: the bias, whose prior is constant; each fixed field; all list items."""

    precisions: Array  # float32 [fields and padding, settings]
    gradients: Array  # likewise: since the last step, still to be multiplied by lambda
    squares: Array  # float64 [fixed fields + 1, settings]: AdaGrad's sums. The first is the shared step's.
    rows: Array  # int64 [1]
    adapt: bool


class State(NamedTuple):
    table: Array
    flat: Array
    scale: Array
    params: Array  # vectors of 1 / ceiling and add_prior
    priors: Priors


def build(options: Learning, features: Features) -> "AdPredictor":
    return AdPredictor([Setting(0.1, 0.1, 2**15, True) if options.mixed else Setting()], features, adapt=options.mixed)


class AdPredictor(TableLearner):
    def __init__(self, settings: Sequence[Setting], features: Features, adapt: bool) -> None:
        super().__init__(len(settings), features, learn, predict)
        variance, bias, ceiling, self.add_prior = np.array(settings, np.float32).T
        precisions = zeros(padded(features.fixed) + LANES, self.settings)
        precisions[:], precisions[0] = max(len(features.names) - 1, 1) / variance, 1 / bias
        sums = np.zeros((features.fixed + 1, self.settings))
        self.priors = Priors(precisions, zeros(*precisions.shape), sums, np.zeros(1, np.int64), adapt)
        params, self.fields = lanes([1 / ceiling, self.add_prior]), len(features.names)
        self.state = State(self.pairs, self.table.ravel(), self.scale, params, self.priors)

    def run(self, kernel: Compiled, examples: Examples) -> Prediction:
        prediction = super().run(kernel, examples)
        to_logits(EIGHT, *prediction)
        return prediction

    def arrays(self) -> dict[str, Array]:
        p = self.priors
        learned = {"precisions": p.precisions, "gradients": p.gradients, "squares": p.squares, "rows": p.rows}
        return super().arrays() | learned

    def posterior(self, slots: Array, fields: Array) -> tuple[Array, Array]:
        """The means and variances of some features' weights, in probit units: [features, settings]."""
        nu, tau = self.numbers(slots)
        r = 1 / (tau + self.priors.precisions[np.minimum(fields, len(self.priors.squares) - 1)])
        return nu * r, r

    def offsets(self, prior_logits: Array) -> Array:
        """What is added to M for each prior logit, in probit units: [rows, settings]."""
        return np.vectorize(inspect.unwrap(probit), otypes=[np.float32])(prior_logits)[:, None] * self.add_prior

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        """Terms of M, each row's multiplied by one factor so that they add up to its logit."""
        rows, x, fields = examples.expanded()
        m, r = self.posterior(examples.slots, fields)
        m[examples.starts] += self.offsets(examples.prior_logits)
        m, r = m * x[:, None], r * (x * x)[:, None]
        sums = np.add.reduceat(m, examples.starts)
        factor = np.divide(self.predict(examples).logits, sums, np.full_like(sums, 1.6), where=abs(sums) > 1e-4)
        return m * factor[rows], r * factor[rows] ** 2

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        slots = self.used_slots()
        nu, tau = self.numbers(slots)
        means, variances = self.posterior(np.array([-2]), np.array([0]))
        priors = 1 / self.posterior(np.full(self.fields - 1, -1), np.arange(1, self.fields))[1]  # the padding's slot
        for k, bias in enumerate((means + self.offsets(np.array([prior_logit])))[0]):
            entry = {"link": "probit", "bias": bias, "bias_variance": variances[0, k], "priors": priors[:, k].copy()}
            yield entry | {"slots": slots, "weights": nu[:, k].copy(), "precisions": tau[:, k].copy()}


@inline
def probit(logit: Vector) -> Vector:
    """Phi^-1(sigmoid(logit)) to about 2%. The bias learns the rest."""
    return logit / math.sqrt(math.sqrt(6.48 + 0.385 * logit * logit))


@inline
def score(state: State, slots: Array, values: Array, offset: Vector, scratch: Array) -> tuple[Vector, Vector, Vector]:
    """Each setting's M / S, 1 / S and (S^2 - 1) / S^2 for one row. `offset` is `offset_of` its prior logit."""
    table, precisions, scale = state.table, state.priors.precisions, state.scale[0]
    mean = variance = splat(0)
    at = 0
    for j in range(0, len(slots), stride(table)):
        nu, tau = gather(table, slots, j)
        x = spread(table, values, j)
        r = 1 / (tau + scale * load(precisions, priors_at(precisions, at)))
        mean += r * (nu * x)
        variance += r * (x * x)
        store(scratch, at, nu)
        store(scratch, at + LANES, tau)
        store(scratch, at + 2 * LANES, r)
        at += SCRATCH
    variance = fold(table, variance)
    square = 1 + variance * scale
    per_square = 1 / square  # the root and the division run at once
    s = math.sqrt(square)
    return (fold(table, mean) + offset) * per_square * s, per_square * s, variance * scale * per_square


@inline
def priors_at(precisions: Array, at: int) -> int:
    """Where the priors lie for the vector of features at `at` in the scratch array. List items share the last ones."""
    return min(at // (SCRATCH // LANES), precisions.size - LANES)


@inline
def offset_of(state: State, prior: float) -> Vector:
    return probit(splat(prior)) * load(state.params, LANES)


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
def update(state: State, slots: Array, values: Array, g: Vector, h: Vector, scratch: Array) -> None:
    table, loss = state.table, min(h * (load(state.params, 0) * (1 / splat(state.scale[0]))), 0.5) + 1 / MEMORY
    at = 0
    for j in range(0, len(slots), stride(table)):
        nu, tau, r = load(scratch, at), load(scratch, at + LANES), load(scratch, at + 2 * LANES)
        x = spread(table, values, j)
        more = (x * x) * h
        gain = 1 / max(1 - r * more, 0.05)
        scatter(table, slots, j, nu + ((g * x + nu * r * more) * gain - loss * nu), tau + (more * gain - loss * tau))
        at += SCRATCH


@inline
def add_prior_gradients(state: State, values: Array, g: Vector, t_per_s: Vector, scratch: Array) -> None:
    """Add a row's part to the priors' gradients. An impression's g^2 - h is -g t / S, so weights need no care."""
    gradients, curvature = state.priors.gradients, -g * t_per_s * state.scale[0] / 2
    at = 0
    for j in range(0, len(values), stride(state.table)):
        rx, own = load(scratch, at + 2 * LANES) * spread(state.table, values, j), priors_at(gradients, at)
        slope = rx * (g * load(scratch, at) * load(scratch, at + 2 * LANES) + curvature * rx)
        store(gradients, own, load(gradients, own) + slope)
        at += SCRATCH


@inline
def adagrad(squares: Array, field: int, setting: int, gradient: float) -> float:
    squares[field, setting] += gradient * gradient
    return gradient / math.sqrt(DAMPING + squares[field, setting])


@inline
def update_priors(priors: Priors) -> None:
    """Count a row, and take an AdaGrad step if one is due."""
    precisions, gradients, squares, rows, adapt = priors
    rows[0] += 1
    if not (adapt and step_due(rows[0])):
        return
    lists = len(squares) - 1
    for k in range(precisions.shape[1]):
        shared = 0.0
        for i in range(1, len(precisions)):
            gradient = gradients[i, k] * precisions[i, k]
            shared += gradient
            gradients[i, k] = 0
            gradients[min(i, lists), k] += gradient
        step = SHARED_RATE * adagrad(squares, 0, k, shared)
        for i in range(1, len(precisions)):
            if i > lists:
                precisions[i, k] = precisions[lists, k]
            else:
                factor = math.exp(-step - OWN_RATE * adagrad(squares, i, k, np.float64(gradients[i, k])))
                precisions[i, k] = max(MIN_PRECISION, min(precisions[i, k] * factor, MAX_PRECISION))
            gradients[i, k] = 0
        gradients[0, k] = 0


@kernel
def learn(state: State, examples: Examples, scratch: Array, out: Prediction) -> None:
    prior, offset = np.float32(0), splat(0)
    for r in range(len(out.variance)):
        slots, values, _ = row(examples, r)
        if examples.prior_logits[r] != prior:
            prior, offset = examples.prior_logits[r], offset_of(state, examples.prior_logits[r])
        t, per_s, share = score(state, slots, values, offset, scratch)
        g, h = gradient(state.table, examples.labels[r], examples.weights[r], t, per_s, share)
        record(out, r, t, share)
        prefetch_row(state.table, examples, r)
        if examples.weights[r] > 0:
            g, h = g * state.scale[0], h * state.scale[0]
            update(state, slots, values, g, h, scratch)
            if state.priors.adapt and sampled(state.priors.rows[0]):
                add_prior_gradients(state, values, g, t * per_s, scratch)
            update_priors(state.priors)
            rescale(state.flat, state.scale, examples.scales[r])


@kernel
def predict(state: State, examples: Examples, scratch: Array, out: Prediction) -> None:
    for r in range(len(out.variance)):
        slots, values, _ = row(examples, r)
        t, _, share = score(state, slots, values, offset_of(state, examples.prior_logits[r]), scratch)
        record(out, r, t, share)
        prefetch_row(state.table, examples, r)


@kernel
def to_logits(eight: Array, logits: Array, variance: Array) -> None:
    """Turn what `learn` and `predict` record into logit units. As a separate loop, it can fill whole vectors."""
    for r in range(len(variance)):
        variance[r] = logit_variance(logits[r, 0], variance[r])
    for at in range(0, logits.size, LANES):
        store(logits, at, interpolate(eight, LOGIT, MAX_T, load(logits, at)))
