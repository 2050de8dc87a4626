"""AdPredictor (Graepel et al. 2010, "Web-Scale Bayesian Click-Through Rate Prediction"), with learned priors.

Each weight is a belief N(m, r). With s = 2y - 1, and the noise's variance taken as 1:

    M = sum x m      S^2 = 1 + sum x^2 r      p = Phi(M / S)      t = s M / S      v = phi(t) / Phi(t)
    g = s v / S      h = v (v + t) / S^2      m += x r g          r *= 1 - x^2 r h

A slot holds only the evidence: precision tau and precision times mean nu, so that r = 1 / (tau + lambda) and m = nu r.
A field's prior precision lambda can then change at any time. In a mix it is learned, by gradient on the likelihood of
rows not yet seen: a field that tells nothing is shrunk away, and one whose values differ widely is let go.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.fading import catch_up
from onlinectr.features.pipeline import Features, padded
from onlinectr.learners.contract import zeros
from onlinectr.learners.curves import SIGMOID, curve, tabulate
from onlinectr.learners.linear import KEPT, PairLearner, lanes, look_ahead
from onlinectr.learners.maths import LIMIT, bearable
from onlinectr.learners.priors import Priors, revise
from onlinectr.native.jit import inline, kernel
from onlinectr.native.pairs import fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, lane, load, splat, store
from onlinectr.options.learning import Learning

WIDEST = 5.2  # of M / S: the counterpart of a logit's limit


def cdf(t: Array) -> Array:
    return np.vectorize(math.erfc)(-t / math.sqrt(2)) / 2


V = tabulate(lambda t: np.exp(-t * t / 2) / math.sqrt(2 * math.pi) / cdf(t), WIDEST)
LOGIT = tabulate(lambda t: np.log(cdf(t) / cdf(-t)), WIDEST)


class Setting(NamedTuple):
    spread: float = 0.5  # the prior variance of a row's sum of weights, shared among the fields
    bias: float = 4.0  # the prior variance of the bias
    memory: float = 2.0**20  # a feature's evidence covers this many of its rows; float32 can't add to much more
    head_start: bool = False  # whether to add the row's base to M


class State(NamedTuple):
    table: Array
    flat: Array
    scale: Array
    rule: Array  # vectors of 1 / memory and head_start
    priors: Priors


def build(options: Learning, features: Features) -> "AdPredictor":
    if not options.mixed:
        return AdPredictor([Setting()], features, adapt=False)
    return AdPredictor([Setting(0.05, 0.1, 2.0**20, True), Setting(0.3, 0.1, 2.0**15, True)], features, adapt=True)


class AdPredictor(PairLearner):
    def __init__(self, settings: Sequence[Setting], features: Features, adapt: bool) -> None:
        super().__init__(len(settings), features, learn, predict)
        spread, bias, memory, self.head_start = np.array(settings, np.float32).T
        precisions = zeros(padded(features.fixed) + LANES, self.settings)
        precisions[:], precisions[0] = max(len(features.names) - 1, 1) / spread, 1 / bias
        sums = np.zeros((features.fixed + 1, self.settings))
        self.priors = Priors(precisions, zeros(*precisions.shape), sums, np.zeros(1, np.int64), adapt)
        self.state = State(
            self.pairs, self.table.ravel(), self.scale, lanes([1 / memory, self.head_start]), self.priors
        )

    def arrays(self) -> dict[str, Array]:
        learned = {name: array for name, array in self.priors._asdict().items() if name != "adapt"}
        return super().arrays() | learned

    def beliefs(self, slots: Array, fields: Array) -> tuple[Array, Array]:
        """The means and variances of some features' weights, in probit units: [features, settings]."""
        nu, tau = self.numbers(slots)
        r = 1 / (tau + self.priors.precisions[np.minimum(fields, len(self.priors.squares) - 1)])
        return nu * r, r

    def offsets(self, bases: Array) -> Array:
        """What is added to M for each of some bases: [bases, settings]."""
        return np.vectorize(probit.py_func, otypes=[np.float32])(bases)[:, None] * self.head_start

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        """Terms of M, each row's stretched by one factor so that they add up to its logit."""
        owners, x, fields = examples.spelled_out()
        m, r = self.beliefs(examples.slots, fields)
        m[examples.starts] += self.offsets(examples.bases)
        m, r = m * x[:, None], r * (x * x)[:, None]
        sums = np.add.reduceat(m, examples.starts)
        stretch = np.divide(self.predict(examples).logits, sums, np.full_like(sums, 1.6), where=abs(sums) > 1e-4)
        return m * stretch[owners], r * stretch[owners] ** 2


@inline
def probit(logit: Vector) -> Vector:
    """Phi^-1(sigmoid(logit)) to about 2%. The bias learns the rest."""
    return logit / math.sqrt(math.sqrt(6.48 + 0.385 * logit * logit))


@inline
def score(state: State, slots: Array, values: Array, offset: Vector, kept: Array) -> tuple[Vector, Vector, Vector]:
    """Each setting's M / S, 1 / S and sum of x^2 r, for one row. `offset` is `offset_of` its base."""
    table, precisions, scale = state.table, state.priors.precisions, state.scale[0]
    mean = variance = splat(0)
    at = 0
    for j in range(0, len(slots), stride(table)):
        nu, tau = gather(table, slots, j)
        x = spread(table, values, j)
        r = 1 / (tau + scale * load(precisions, place(precisions, at)))
        mean += r * (nu * x)
        variance += r * (x * x)
        store(kept, at, nu)
        store(kept, at + LANES, tau)
        store(kept, at + 2 * LANES, r)
        at += KEPT
    variance = fold(table, variance) * scale
    per_s = math.sqrt(1 + variance) * (1 / (1 + variance))  # the root and the division run at once
    return (fold(table, mean) + offset) * per_s, per_s, variance


@inline
def place(precisions: Array, at: int) -> int:
    """Where the priors lie for the vector of features kept at `at`. All items of lists share the last ones."""
    return min(at // (KEPT // LANES), precisions.size - LANES)


@inline
def offset_of(state: State, base: float) -> Vector:
    return probit(splat(base)) * load(state.rule, LANES)


@inline
def report(table: Array, t: Vector, per_s: Vector, variance: Vector) -> tuple[Vector, Vector]:
    """The logit, and its variance: the trust score in logit units."""
    slope = math.sqrt(2.546 + 0.9 * t * t) * per_s  # of the logit with M, to about 5%
    return curve(table, LOGIT, WIDEST, t), variance * slope * slope


@inline
def moments(table: Array, sign: float, t: Vector, per_s: Vector) -> tuple[Vector, Vector]:
    """The slope g of a label's log-likelihood with M, and its curvature h."""
    t = max(sign * t, -WIDEST)
    v = curve(table, V, WIDEST, t)
    return v * (sign * per_s), (v * (per_s * per_s)) * (v + t)


@inline
def update(state: State, slots: Array, values: Array, g: Vector, h: Vector, kept: Array) -> None:
    table, gradients, scale, loss = state.table, state.priors.gradients, state.scale[0], load(state.rule, 0)
    g, h, surprise = g * scale, h * scale, (g * g - h) * (scale * scale) * 0.5
    at = 0
    for j in range(0, len(slots), stride(table)):
        nu, tau, r = load(kept, at), load(kept, at + LANES), load(kept, at + 2 * LANES)
        x = spread(table, values, j)
        m, gx, xx = nu * r, g * x, x * x
        gain = 1 / max(1 - (r * xx) * h, 0.05)
        more = (h * xx) * gain
        scatter(table, slots, j, nu + (gx * gain + (m * more - loss * nu)), tau + (more - loss * tau))
        own = place(gradients, at)
        store(gradients, own, load(gradients, own) + r * (gx * m + surprise * (r * xx)))
        at += KEPT


@kernel
def learn(state: State, examples: Examples, kept: Array, logits: Array, doubt: Array) -> None:
    table, base, offset = state.table, np.float32(0), splat(0)
    for r in range(len(logits)):
        slots, values, _ = row(examples, r)
        y, weight = examples.labels[r], examples.weights[r]
        if examples.bases[r] != base:
            base = examples.bases[r]
            offset = offset_of(state, base)
        t, per_s, variance = score(state, slots, values, offset, kept)
        g, h = moments(table, np.float32(2 * (y > 0) - 1), t, per_s)
        logit, reach = report(table, t, per_s, variance)
        store(logits, r * logits.shape[1], logit)
        doubt[r] = lane(reach, 0)
        look_ahead(table, examples, r)
        if weight == 0:
            continue
        if weight != 1 or y * (1 - y) > 0:
            c = bearable(weight, y, curve(table, SIGMOID, LIMIT, logit), reach)
            g_miss, h_miss = moments(table, np.float32(-1), t, per_s)
            g, h = c * (g_miss + y * (g - g_miss)), c * (h_miss + y * (h - h_miss))
        update(state, slots, values, g, h, kept)
        revise(state.priors)
        catch_up(state.flat, state.scale, examples.boosts[r])


@kernel
def predict(state: State, examples: Examples, kept: Array, logits: Array, doubt: Array) -> None:
    for r in range(len(logits)):
        slots, values, _ = row(examples, r)
        t, per_s, variance = score(state, slots, values, offset_of(state, examples.bases[r]), kept)
        logit, reach = report(state.table, t, per_s, variance)
        store(logits, r * logits.shape[1], logit)
        doubt[r] = lane(reach, 0)
        look_ahead(state.table, examples, r)
