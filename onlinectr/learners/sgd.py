"""Logistic regression by gradient descent, with a rate for each weight (AdaGrad: Duchi et al. 2011) and L2.

    g = (p - y) x        n += g^2        rate = alpha / (beta + sqrt n)        w = (w - rate g) / (1 + rate l2 x^2)

The penalty falls on a weight each time that it is used, and dividing by it keeps any l2 stable. The logit starts from
the row's base. A slot holds w and the root of n.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast
from onlinectr.learners.linear import KEPT, RETAINED, Lesson, PairLearner, logistic_lesson, look_ahead, record
from onlinectr.native.jit import inline, kernel
from onlinectr.native.pairs import fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, load, splat, store
from onlinectr.options.learning import Learning

HEAVIEST = np.float32(1000)  # the most rows for which one is penalised: its step, too, is cut short


class State(NamedTuple):
    table: Array
    alpha: np.float32
    beta: np.float32
    l2: np.float32


def build(options: Learning, features: Features) -> "Sgd":
    stated = options.stated()
    alpha = stated.get("alpha", 0.5 / math.sqrt(len(features.names)))
    return Sgd(alpha, max(stated.get("beta", 1.0), 1e-6), stated.get("l2", 1e-4), features)


class Sgd(PairLearner):
    def __init__(self, alpha: float, beta: float, l2: float, features: Features) -> None:
        super().__init__(1, features, learn, predict)
        self.alpha, self.beta = alpha, beta
        self.state = State(self.pairs, *np.array([alpha, beta, l2], np.float32))

    def weights(self, slots: Array) -> tuple[Array, Array]:
        """The weights of some slots, and their learning rates, which stand in for variances: [slots, 1]."""
        w, root = self.numbers(slots)
        return w, self.alpha / (self.beta + root)

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        (weights, rates), x = self.weights(examples.slots), examples.spelled_out()[1][:, None]
        weights[examples.starts] += examples.bases[:, None]
        return weights * x, rates * x * x


@inline
def score(state: State, slots: Array, values: Array, base: float, kept: Array) -> tuple[Vector, Vector]:
    """One row's logit, and how far a unit of gradient would move it."""
    logit = reach = splat(0)
    at = 0
    for j in range(0, len(slots), stride(state.table)):
        w, root = gather(state.table, slots, j)
        x = spread(state.table, values, j)
        logit += w * x
        reach += x * x / (state.beta + root)
        store(kept, at, w)
        store(kept, at + LANES, root)
        at += KEPT
    return fold(state.table, logit) + base, fold(state.table, reach) * state.alpha


@inline
def forecast(state: State, examples: Examples, r: int, kept: Array, out: Forecast) -> Lesson:
    slots, values, _ = row(examples, r)
    logit, reach = score(state, slots, values, examples.bases[r], kept)
    record(out, r, logit, reach)
    look_ahead(state.table, examples, r)
    return logistic_lesson(state.table, examples, r, logit, reach, np.float32(1))


@inline
def update(state: State, examples: Examples, r: int, kept: Array, lesson: Lesson) -> None:
    if examples.weights[r] == 0:
        return
    table, (slots, values, _), (g, squared) = state.table, row(examples, r), lesson
    l2 = state.alpha * state.l2 * min(examples.weights[r], HEAVIEST)
    at = 0
    for j in range(0, len(slots), stride(table)):
        w, root = load(kept, at), load(kept, at + LANES)
        x = spread(table, values, j)
        grown, penalty = math.sqrt(squared * (x * x) + root * root * RETAINED), l2 * (x * x)
        scatter(table, slots, j, w - (state.alpha * x * g + penalty * w) / (state.beta + penalty + grown), grown)
        at += KEPT


@kernel
def learn(state: State, examples: Examples, kept: Array, out: Forecast) -> None:
    for r in range(len(out.doubt)):
        update(state, examples, r, kept, forecast(state, examples, r, kept, out))


@kernel
def predict(state: State, examples: Examples, kept: Array, out: Forecast) -> None:
    for r in range(len(out.doubt)):
        forecast(state, examples, r, kept, out)
