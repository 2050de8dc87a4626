"""AdPredictor (Graepel et al. 2010, "Web-Scale Bayesian Click-Through Rate Prediction"), with learned priors.

Each weight is a belief N(m, r). With s = 2y - 1, and the noise's variance taken as 1:

    M = sum x m      S^2 = 1 + sum x^2 r      p = Phi(M / S)      t = s M / S      v = phi(t) / Phi(t)
    g = s v / S      h = v (v + t) / S^2      m += x r g          r *= 1 - x^2 r h

A slot holds only the evidence: precision tau and precision times mean nu, so that r = 1 / (tau + lambda) and m = nu r.
A field's prior precision lambda can then change at any time. In a mix it is learned, by gradient on the likelihood of
rows not yet seen: a field that tells nothing is shrunk away, and one whose values differ widely is let go.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.fading import catch_up
from onlinectr.features.pipeline import Features, padded
from onlinectr.learners.contract import Forecast, zeros
from onlinectr.learners.curves import SIGMOID, curve, tabulate
from onlinectr.learners.linear import KEPT, Lesson, PairLearner, lanes, look_ahead, record
from onlinectr.learners.maths import LIMIT, bearable
from onlinectr.learners.pace import sampled
from onlinectr.learners.priors import Priors, revise
from onlinectr.native.jit import Compiled, inline, kernel
from onlinectr.native.pairs import as_pairs, fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, load, splat, store, where
from onlinectr.options.learning import Learning

WIDEST = 5.2  # of M / S: the counterpart of a logit's limit
MEMORY = 2.0**20  # evidence covers at most this many of a feature's rows: float32 can't add one to many more


def cdf(t: Array) -> Array:
    return np.vectorize(math.erfc)(-t / math.sqrt(2)) / 2


V = tabulate(lambda t: np.exp(-t * t / 2) / math.sqrt(2 * math.pi) / cdf(t), WIDEST)
LOGIT = tabulate(lambda t: np.log(cdf(t) / cdf(-t)), WIDEST)
EIGHT = as_pairs(zeros(1, 2 * LANES))  # tells `curve` that all eight lanes differ


class Setting(NamedTuple):
    spread: float = 0.5  # the prior variance of a row's sum of weights, shared among the fields
    bias: float = 4.0  # the prior variance of the bias
    ceiling: float = math.inf  # a weight's precision levels off here, so that a common feature can follow a drift
    head_start: bool = False  # whether to add the row's base to M


class State(NamedTuple):
    table: Array
    flat: Array
    scale: Array
    rule: Array  # vectors of 1 / ceiling and head_start
    priors: Priors


def build(options: Learning, features: Features) -> "AdPredictor":
    return AdPredictor([Setting(0.1, 0.1, 2**15, True) if options.mixed else Setting()], features, adapt=options.mixed)


class AdPredictor(PairLearner):
    def __init__(self, settings: Sequence[Setting], features: Features, adapt: bool) -> None:
        super().__init__(len(settings), features, learn, predict)
        spread, bias, ceiling, self.head_start = np.array(settings, np.float32).T
        precisions = zeros(padded(features.fixed) + LANES, self.settings)
        precisions[:], precisions[0] = max(len(features.names) - 1, 1) / spread, 1 / bias
        sums = np.zeros((features.fixed + 1, self.settings))
        self.priors = Priors(precisions, zeros(*precisions.shape), sums, np.zeros(1, np.int64), adapt)
        self.state = State(
            self.pairs, self.table.ravel(), self.scale, lanes([1 / ceiling, self.head_start]), self.priors
        )

    def run(self, kernel: Compiled, examples: Examples) -> Forecast:
        forecast = super().run(kernel, examples)
        to_logits(EIGHT, *forecast)
        return forecast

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
        return np.vectorize(inspect.unwrap(probit), otypes=[np.float32])(bases)[:, None] * self.head_start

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
    """Each setting's M / S, 1 / S and share of S^2 that is doubt, for one row. `offset` is `offset_of` its base."""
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
    variance = fold(table, variance)
    square = 1 + variance * scale
    per_square = 1 / square  # the root and the division run at once
    s = math.sqrt(square)
    return (fold(table, mean) + offset) * per_square * s, per_square * s, variance * scale * per_square


@inline
def place(precisions: Array, at: int) -> int:
    """Where the priors lie for the vector of features kept at `at`. All items of lists share the last ones."""
    return min(at // (KEPT // LANES), precisions.size - LANES)


@inline
def offset_of(state: State, base: float) -> Vector:
    return probit(splat(base)) * load(state.rule, LANES)


@inline
def logit_of(table: Array, t: Vector) -> Vector:
    return curve(table, LOGIT, WIDEST, t)


@inline
def doubt_of(t: Any, share: Any) -> Any:
    """The trust score in logit units. The factor is the squared slope of the logit with t, to about 10%."""
    return share * (np.float32(2.546) + np.float32(0.9) * t * t)


@inline
def moments(table: Array, sign: Vector, t: Vector, per_s: Vector) -> Lesson:
    """The slope g of a label's log-likelihood with M, and its curvature h."""
    v = curve(table, V, WIDEST, sign * t)
    return v * (sign * per_s), (v * (per_s * per_s)) * (v + max(sign * t, -WIDEST))


@inline
def lesson(table: Array, y: float, weight: float, t: Vector, per_s: Vector, share: Vector) -> Lesson:
    """The moments, summed over the impressions that a row stands for."""
    g, h = moments(table, where(splat(y) > 0, 1, -1), t, per_s)
    if (weight == 1) & ((y == 0) | (y == 1)):
        return g, h
    reach = doubt_of(t, share) / (per_s * per_s)  # a step moves M, and by shrinking S magnifies the move
    c = bearable(weight, y, curve(table, SIGMOID, LIMIT, logit_of(table, t)), reach)
    g_miss, h_miss = moments(table, splat(-1), t, per_s)
    return c * (g_miss + y * (g - g_miss)), c * (h_miss + y * (h - h_miss))


@inline
def update(state: State, slots: Array, values: Array, g: Vector, h: Vector, kept: Array) -> None:
    table, loss = state.table, min(h * (load(state.rule, 0) * (1 / splat(state.scale[0]))), 0.5) + 1 / MEMORY
    at = 0
    for j in range(0, len(slots), stride(table)):
        nu, tau, r = load(kept, at), load(kept, at + LANES), load(kept, at + 2 * LANES)
        x = spread(table, values, j)
        more = (x * x) * h
        gain = 1 / max(1 - r * more, 0.05)
        scatter(table, slots, j, nu + ((g * x + nu * r * more) * gain - loss * nu), tau + (more * gain - loss * tau))
        at += KEPT


@inline
def note_gradients(state: State, values: Array, g: Vector, t_per_s: Vector, kept: Array) -> None:
    """Add a row's part to the priors' gradients. An impression's g^2 - h is -g t / S, so weights need no care."""
    gradients, surprise = state.priors.gradients, -g * t_per_s * state.scale[0] / 2
    at = 0
    for j in range(0, len(values), stride(state.table)):
        rx, own = load(kept, at + 2 * LANES) * spread(state.table, values, j), place(gradients, at)
        slope = rx * (g * load(kept, at) * load(kept, at + 2 * LANES) + surprise * rx)
        store(gradients, own, load(gradients, own) + slope)
        at += KEPT


@kernel
def learn(state: State, examples: Examples, kept: Array, out: Forecast) -> None:
    base, offset = np.float32(0), splat(0)
    for r in range(len(out.doubt)):
        slots, values, _ = row(examples, r)
        if examples.bases[r] != base:
            base, offset = examples.bases[r], offset_of(state, examples.bases[r])
        t, per_s, share = score(state, slots, values, offset, kept)
        g, h = lesson(state.table, examples.labels[r], examples.weights[r], t, per_s, share)
        record(out, r, t, share)
        look_ahead(state.table, examples, r)
        if examples.weights[r] > 0:
            g, h = g * state.scale[0], h * state.scale[0]
            update(state, slots, values, g, h, kept)
            if state.priors.adapt and sampled(state.priors.rows[0]):
                note_gradients(state, values, g, t * per_s, kept)
            revise(state.priors)
            catch_up(state.flat, state.scale, examples.boosts[r])


@kernel
def predict(state: State, examples: Examples, kept: Array, out: Forecast) -> None:
    for r in range(len(out.doubt)):
        slots, values, _ = row(examples, r)
        t, _, share = score(state, slots, values, offset_of(state, examples.bases[r]), kept)
        record(out, r, t, share)
        look_ahead(state.table, examples, r)


@kernel
def to_logits(eight: Array, logits: Array, doubt: Array) -> None:
    """Turn what `learn` and `predict` record into logit units. Apart from their loops, it can fill whole vectors."""
    for r in range(len(doubt)):
        doubt[r] = doubt_of(logits[r, 0], doubt[r])
    for at in range(0, logits.size, LANES):
        store(logits, at, logit_of(eight, load(logits, at)))
