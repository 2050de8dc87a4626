"""FTRL-Proximal (McMahan et al. 2013, "Ad Click Prediction: a View from the Trenches").

    w = -(z - clip(z, l1)) / (l2 + (beta + sqrt n) / alpha)        g = (p - y) x
    z += g - w (sqrt(n + g^2) - sqrt n) / alpha                    n += g^2

A slot holds z and the root of n. That saves a square root, and makes the difference of roots exactly what was stored.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.fading import catch_up
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast
from onlinectr.learners.linear import KEPT, RETAINED, Lesson, PairLearner, lanes, logistic_lesson, look_ahead, record
from onlinectr.learners.maths import clip
from onlinectr.native.jit import inline, kernel
from onlinectr.native.pairs import fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, load, splat, store
from onlinectr.options.learning import Learning


class Setting(NamedTuple):
    alpha: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 1.0
    head_start: bool = False  # whether to add the row's base to its logit


class State(NamedTuple):
    table: Array
    flat: Array
    scale: Array
    rule: Array  # vectors of 1 / alpha, l2 + beta / alpha, l1 and head_start


def build(options: Learning, features: Features) -> "Ftrl":
    stated = {name: value for name, value in options.stated().items() if name in Setting._fields}
    if stated or not options.mixed:
        return Ftrl([Setting(**stated, head_start=options.mixed)], features)
    alpha = 0.5 / math.sqrt(len(features.names))  # a row's logit moves by the sum of its features' steps
    return Ftrl([Setting(alpha, 0.5, 0, 0, True), Setting(alpha / 4, 0.5, 0, 0, True)], features)


class Ftrl(PairLearner):
    def __init__(self, settings: Sequence[Setting], features: Features) -> None:
        super().__init__(len(settings), features, learn, predict)
        alpha, beta, l1, l2, self.head_start = np.array(settings, np.float32).T
        self.rule = lanes([1 / alpha, np.maximum(l2 + beta / alpha, 1e-6), l1, self.head_start])
        self.state = State(self.pairs, self.table.ravel(), self.scale, self.rule)

    def weights(self, slots: Array) -> tuple[Array, Array]:
        """The weights of some slots, and their learning rates, which stand in for variances: [slots, settings]."""
        (z, root), (per_alpha, floor, l1, _) = self.numbers(slots), self.rule[:, : self.settings]
        rates = 1 / (floor + root * per_alpha)
        return (z.clip(-l1, l1) - z) * rates, rates

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        (weights, rates), x = self.weights(examples.slots), examples.spelled_out()[1][:, None]
        weights[examples.starts] += examples.bases[:, None] * self.head_start
        return weights * x, rates * x * x


@inline
def score(state: State, slots: Array, values: Array, base: float, kept: Array) -> tuple[Vector, Vector]:
    """Each setting's logit for one row, and how far a unit of gradient would move it."""
    table, rule, scale = state.table, state.rule, state.scale[0]
    per_alpha, floor, l1 = load(rule, 0), load(rule, LANES) * scale, load(rule, 2 * LANES) * scale
    logit, reach = load(rule, 3 * LANES) * (base * np.float32(1 / stride(table))), splat(0)  # `fold` adds up the base
    at = 0
    for j in range(0, len(slots), stride(table)):
        z, root = gather(table, slots, j)
        x = spread(table, values, j)
        rate = 1 / (floor + root * per_alpha)
        shrunk = clip(z, l1) - z
        logit += (shrunk * x) * rate
        reach += rate * (x * x)
        store(kept, at, z)
        store(kept, at + LANES, root)
        store(kept, at + 2 * LANES, shrunk * rate * per_alpha)
        at += KEPT
    return fold(table, logit), fold(table, reach) * scale


@inline
def forecast(state: State, examples: Examples, r: int, kept: Array, out: Forecast) -> Lesson:
    slots, values, _ = row(examples, r)
    logit, reach = score(state, slots, values, examples.bases[r], kept)
    record(out, r, logit, reach)
    look_ahead(state.table, examples, r)
    return logistic_lesson(state.table, examples, r, logit, reach, state.scale[0])


@inline
def update(state: State, examples: Examples, r: int, kept: Array, lesson: Lesson) -> None:
    if examples.weights[r] == 0:
        return
    table, (slots, values, _), (g, squared) = state.table, row(examples, r), lesson
    at = 0
    for j in range(0, len(slots), stride(table)):
        z, root, pull = load(kept, at), load(kept, at + LANES), load(kept, at + 2 * LANES)
        x = spread(table, values, j)
        grown = math.sqrt(squared * (x * x) + root * root * RETAINED)
        scatter(table, slots, j, z + (g * x - (grown - root) * pull), grown)
        at += KEPT
    catch_up(state.flat, state.scale, examples.boosts[r])


@kernel
def learn(state: State, examples: Examples, kept: Array, out: Forecast) -> None:
    for r in range(len(out.doubt)):
        update(state, examples, r, kept, forecast(state, examples, r, kept, out))


@kernel
def predict(state: State, examples: Examples, kept: Array, out: Forecast) -> None:
    for r in range(len(out.doubt)):
        forecast(state, examples, r, kept, out)
