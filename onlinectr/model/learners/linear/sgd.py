"""Logistic regression by gradient descent, with a rate for each weight (AdaGrad: Duchi et al. 2011) and L2.

    g = (p - y) x        n += g^2        rate = alpha / (beta + sqrt n)        w = (w - rate g) / (1 + rate l2 x^2)

A weight is penalised each time that it is used, and dividing by the penalty keeps any l2 stable. The logit starts from
the prior logit. A slot holds w and the root of n.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples, row
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Prediction
from onlinectr.model.learners.linear.table_learner import (
    RETAINED,
    SCRATCH,
    Gradient,
    Logistic,
    gradient,
    prefetch_row,
    record,
)
from onlinectr.native.jit import inline, kernel
from onlinectr.native.pairs import fold, gather, scatter, spread, stride
from onlinectr.native.vectors import LANES, Vector, load, splat, store
from onlinectr.options.learning import Learning

MAX_WEIGHT = np.float32(1000)  # caps a row's weight in the penalty, as `capped_weight` does in the step


class SgdState(NamedTuple):
    table: Array
    alpha: np.float32
    beta: np.float32
    l2: np.float32


class Sgd(Logistic):
    def __init__(self, options: Learning, features: Features) -> None:
        super().__init__(1, features, learn, predict)
        stated = options.stated()
        self.alpha = stated.get("alpha", 0.5 / math.sqrt(1 + features.initial))
        self.beta = max(stated.get("beta", 1.0), 1e-6)
        self.state = SgdState(self.pairs, *np.array([self.alpha, self.beta, stated.get("l2", 1e-4)], np.float32))

    def shift(self, changes: Array) -> None:
        self.table[-2, :1] += changes

    def weights(self, slots: Array) -> tuple[Array, Array]:
        w, root = self.numbers(slots)
        return w, self.alpha / (self.beta + root)


@inline
def score(state: SgdState, slots: Array, values: Array, prior: float, scratch: Array) -> tuple[Vector, Vector]:
    """One row's logit, and its sensitivity: how far a unit of gradient would move it."""
    logit = sensitivity = splat(0)
    at = 0
    for j in range(0, len(slots), stride(state.table)):
        w, root = gather(state.table, slots, j)
        x = spread(state.table, values, j)
        logit += w * x
        sensitivity += x * x / (state.beta + root)
        store(scratch, at, w)
        store(scratch, at + LANES, root)
        at += SCRATCH
    return fold(state.table, logit) + prior, fold(state.table, sensitivity) * state.alpha


@inline
def predict_row(state: SgdState, examples: Examples, r: int, scratch: Array, out: Prediction) -> Gradient:
    slots, values, _ = row(examples, r)
    logit, sensitivity = score(state, slots, values, examples.prior_logits[r], scratch)
    record(out, r, logit, sensitivity)
    prefetch_row(state.table, examples, r)
    return gradient(state.table, examples, r, logit, sensitivity, np.float32(1))


@inline
def update(state: SgdState, examples: Examples, r: int, scratch: Array, grad: Gradient) -> None:
    if examples.weights[r] == 0:
        return
    table, (slots, values, _), (g, squared) = state.table, row(examples, r), grad
    l2 = state.alpha * state.l2 * min(examples.weights[r], MAX_WEIGHT)
    at = 0
    for j in range(0, len(slots), stride(table)):
        w, root = load(scratch, at), load(scratch, at + LANES)
        x = spread(table, values, j)
        grown, penalty = math.sqrt(squared * (x * x) + root * root * RETAINED), l2 * (x * x)
        scatter(table, slots, j, w - (state.alpha * x * g + penalty * w) / (state.beta + penalty + grown), grown)
        at += SCRATCH


@kernel
def learn(state: SgdState, examples: Examples, scratch: Array, out: Prediction) -> None:
    for r in range(len(out.variance)):
        update(state, examples, r, scratch, predict_row(state, examples, r, scratch, out))


@kernel
def predict(state: SgdState, examples: Examples, scratch: Array, out: Prediction) -> None:
    for r in range(len(out.variance)):
        predict_row(state, examples, r, scratch, out)
