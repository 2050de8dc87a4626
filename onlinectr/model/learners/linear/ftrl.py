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
from onlinectr.model.features.decay import rescale
from onlinectr.model.features.examples import Examples, row
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Prediction
from onlinectr.model.learners.linear.table_learner import (
    RETAINED,
    SCRATCH,
    Gradient,
    Logistic,
    gradient,
    lanes,
    prefetch_row,
    record,
)
from onlinectr.model.learners.maths import LIMIT, SIGMOID, clip, interpolate
from onlinectr.native.jit import inline, kernel
from onlinectr.native.pairs import fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, load, splat, store
from onlinectr.options.learning import Learning

HYPERPARAMETERS = {"alpha", "beta", "l1", "l2"}


class Setting(NamedTuple):
    alpha: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 1.0
    add_prior: bool = False  # whether to add the prior logit


class FtrlState(NamedTuple):
    table: Array
    flat: Array
    scale: Array
    params: Array  # vectors of 1 / alpha, l2 + beta / alpha, l1 and add_prior
    importance: bool  # whether a row's weight multiplies its loss, and doesn't stand for that many rows


def setting_of(options: Learning) -> Setting:
    """The hyperparameters that the options state, with defaults for the rest."""
    return Setting(**{k: v for k, v in options.stated().items() if k in HYPERPARAMETERS}, add_prior=options.mixed)


def customised(options: Learning) -> bool:
    """Whether the options state a hyperparameter that isn't its default."""
    return setting_of(options)[:4] != Setting()[:4]


def build(options: Learning, features: Features) -> "Ftrl":
    """Under a head, and with the default hyperparameters, the learning rate suits the number of fields."""
    if not options.mixed or customised(options) or not features.origin.ftrl_rates:
        return Ftrl([setting_of(options)], features)
    alpha = 0.5 / math.sqrt(1 + features.initial)  # a row's logit moves by the sum of its features' steps
    rates = (alpha, alpha / 4) if features.origin.ftrl_rates == 2 else (alpha / 4,)
    return Ftrl([Setting(rate, 0.5, 0, 0, True) for rate in rates], features)


class Ftrl(Logistic):
    def __init__(self, settings: Sequence[Setting], features: Features) -> None:
        super().__init__(len(settings), features, learn, predict)
        alpha, beta, l1, l2, self.add_prior = np.array(settings, np.float32).T
        self.params = lanes([1 / alpha, np.maximum(l2 + beta / alpha, 1e-6), l1, self.add_prior])
        importance = bool(features.schema.sparse) and not self.add_prior.any()  # as Vowpal Wabbit, on its own format
        self.state = FtrlState(self.pairs, self.table.ravel(), self.scale, self.params, importance)

    def shift(self, changes: Array) -> None:
        self.table[-2, : self.settings] -= changes * self.scale / self.weights(np.array([-2]))[1][0]

    def weights(self, slots: Array) -> tuple[Array, Array]:
        (z, root), (per_alpha, floor, l1, _) = self.numbers(slots), self.params[:, : self.settings]
        rates = 1 / (floor + root * per_alpha)
        return (z.clip(-l1, l1) - z) * rates, rates


@inline
def score(state: FtrlState, slots: Array, values: Array, prior: float, scratch: Array) -> tuple[Vector, Vector]:
    """Each setting's logit for one row, and its sensitivity: how far a unit of gradient would move it."""
    table, params, scale = state.table, state.params, state.scale[0]
    per_alpha, floor, l1 = load(params, 0), load(params, LANES) * scale, load(params, 2 * LANES) * scale
    logit = load(params, 3 * LANES) * (prior * np.float32(1 / stride(table)))  # in parts, which `fold` adds up
    sensitivity, at = splat(0), 0
    for j in range(0, len(slots), stride(table)):
        z, root = gather(table, slots, j)
        x = spread(table, values, j)
        rate = 1 / (floor + root * per_alpha)
        shrunk = clip(z, l1) - z
        logit += (shrunk * x) * rate
        sensitivity += rate * (x * x)
        store(scratch, at, z)
        store(scratch, at + LANES, root)
        store(scratch, at + 2 * LANES, shrunk * rate * per_alpha)
        at += SCRATCH
    return fold(table, logit), fold(table, sensitivity) * scale


@inline
def predict_row(state: FtrlState, examples: Examples, r: int, scratch: Array, out: Prediction) -> Gradient:
    slots, values, _ = row(examples, r)
    logit, sensitivity = score(state, slots, values, examples.prior_logits[r], scratch)
    record(out, r, logit, sensitivity)
    prefetch_row(state.table, examples, r)
    if state.importance and examples.weights[r] != 1:
        g = (interpolate(state.table, SIGMOID, LIMIT, logit) - examples.labels[r]) * (
            examples.weights[r] * state.scale[0]
        )
        return g, g * g
    return gradient(state.table, examples, r, logit, sensitivity, state.scale[0])


@inline
def update(state: FtrlState, examples: Examples, r: int, scratch: Array, grad: Gradient) -> None:
    if examples.weights[r] == 0:
        return
    table, (slots, values, _), (g, squared) = state.table, row(examples, r), grad
    at = 0
    for j in range(0, len(slots), stride(table)):
        z, root, pull = load(scratch, at), load(scratch, at + LANES), load(scratch, at + 2 * LANES)
        x = spread(table, values, j)
        grown = math.sqrt(squared * (x * x) + root * root * RETAINED)
        scatter(table, slots, j, z + (g * x - (grown - root) * pull), grown)
        at += SCRATCH
    rescale(state.flat, state.scale, examples.scales[r])


@kernel
def learn(state: FtrlState, examples: Examples, scratch: Array, out: Prediction) -> None:
    for r in range(len(out.variance)):
        if examples.sizes[r]:
            update(state, examples, r, scratch, predict_row(state, examples, r, scratch, out))
        else:  # left out of a sample
            record(out, r, splat(math.nan), splat(0))


@kernel
def predict(state: FtrlState, examples: Examples, scratch: Array, out: Prediction) -> None:
    for r in range(len(out.variance)):
        predict_row(state, examples, r, scratch, out)
