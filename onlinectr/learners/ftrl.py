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
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast, blank, zeros
from onlinectr.learners.maths import bearable, clip, sigmoid, squared_error
from onlinectr.native.jit import inline, kernel
from onlinectr.native.pairs import as_pairs, expect, fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, lane, load, splat, store
from onlinectr.options.learning import Learning

AHEAD = 6


class Setting(NamedTuple):
    alpha: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 1.0


def build(options: Learning, features: Features) -> "Ftrl":
    stated = {name: value for name, value in options.stated().items() if name in Setting._fields}
    return Ftrl([Setting(**stated)], features)


class Ftrl:
    """1, 2, 4 or 8 settings side by side."""

    def __init__(self, settings: Sequence[Setting], features: Features) -> None:
        self.settings = len(settings)
        self.table = zeros(features.slots, 2 * self.settings)
        alpha, beta, l1, l2 = np.resize(np.array(settings), (LANES, 4)).T
        self.rule = np.array([1 / alpha, np.maximum(l2 + beta / alpha, 1e-6), l1], np.float32)

    def learn(self, examples: Examples) -> Forecast:
        forecast = blank(examples, self.settings)
        learn(as_pairs(self.table), self.rule, examples, zeros(examples.longest * self.settings, 3), *forecast)
        return forecast

    def predict(self, examples: Examples) -> Forecast:
        forecast = blank(examples, self.settings)
        predict(as_pairs(self.table), self.rule, examples, zeros(examples.longest * self.settings, 3), *forecast)
        return forecast

    def arrays(self) -> dict[str, Array]:
        return {"table": self.table}


@inline
def score(table: Array, rule: Array, examples: Examples, r: int, kept: Array) -> tuple[Vector, Vector]:
    slots, values, _ = row(examples, r)
    per_alpha, floor, l1 = load(rule, 0), load(rule, LANES), load(rule, 2 * LANES)
    logit = reach = splat(0)
    at = 0
    for j in range(0, len(slots), stride(table)):
        z, root = gather(table, slots, j)
        x = spread(table, values, j)
        rate = 1 / (floor + root * per_alpha)
        w = (clip(z, l1) - z) * rate
        logit += w * x
        reach += rate * (x * x)
        store(kept, at, z)
        store(kept, at + LANES, root)
        store(kept, at + 2 * LANES, w * per_alpha)
        at += 3 * LANES
    later = row(examples, min(r + AHEAD, len(examples.sizes) - 1))[0]
    for j in range(0, len(later), stride(table)):
        expect(table, later, j)
    return fold(table, logit), fold(table, reach)


@kernel
def learn(table: Array, rule: Array, examples: Examples, kept: Array, logits: Array, doubt: Array) -> None:
    for r in range(len(logits)):
        logit, reach = score(table, rule, examples, r, kept)
        store(logits, r * logits.shape[1], logit)
        doubt[r] = lane(reach, 0)
        y, weight, p = examples.labels[r], examples.weights[r], sigmoid(logit)
        if weight == 0:
            continue
        c = bearable(weight, y, p, reach) if weight > 1 else splat(weight)
        g, squared = c * (p - y), c * squared_error(y, p)
        slots, values, _ = row(examples, r)
        at = 0
        for j in range(0, len(slots), stride(table)):
            z, root, pull = load(kept, at), load(kept, at + LANES), load(kept, at + 2 * LANES)
            x = spread(table, values, j)
            grown = math.sqrt(root * root + squared * (x * x))
            scatter(table, slots, j, z + (g * x - (grown - root) * pull), grown)
            at += 3 * LANES


@kernel
def predict(table: Array, rule: Array, examples: Examples, kept: Array, logits: Array, doubt: Array) -> None:
    for r in range(len(logits)):
        logit, reach = score(table, rule, examples, r, kept)
        store(logits, r * logits.shape[1], logit)
        doubt[r] = lane(reach, 0)
