"""DeepFM (Guo et al. 2017): a factorisation machine, and a small network that reads the same vectors.

logit = linear + sum over fields a < b of <v[a], v[b]> + sum over units j of u[j] max(0, <W[j], v> + b[j])
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples, padded
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import zeros
from onlinectr.model.learners.factorisation.factorised import MAX_GROUPS, Factorised, pseudo_random
from onlinectr.model.learners.factorisation.factors import Vectors, Workspace, damp, descend, pool, rate, subsample
from onlinectr.model.learners.factorisation.fm import FACTORS, square_grads, sum_pairs
from onlinectr.model.learners.maths import dot
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, load, store
from onlinectr.options.learning import Learning

UNITS = 16
INNER_RATE, OUTER_RATE = 0.03, 0.1
INITIAL_NORM = 2.0  # of u, and of each W[j]


class Network(NamedTuple):
    """Weights are stored as differences from their initial values, so that a fresh model is all zeros."""

    inner: Array  # float32 [units, inputs]: W
    biases: Array  # float32 [units]: b
    outer: Array  # float32 [units]: u
    curvatures: Array  # float32 [units, 2]: for W and b; for u
    inner_initial: Array
    outer_initial: Array


class DeepFm(Factorised):
    def __init__(self, options: Learning, features: Features) -> None:
        groups, k = max(1, min(features.initial, MAX_GROUPS)), options.factors or FACTORS
        super().__init__(options, features, groups, k, np.arange(padded(k)))
        inner = zeros(UNITS, groups * self.width)
        inner[:] = pseudo_random(*inner.shape) * np.tile(self.used, groups) * (INITIAL_NORM / math.sqrt(groups * k))
        outer = np.resize(np.array([1, -1], np.float32), UNITS) * (INITIAL_NORM / math.sqrt(UNITS))
        net = self.network = Network(zeros(*inner.shape), zeros(UNITS), zeros(UNITS), zeros(UNITS, 2), inner, outer)
        self.dense = {"inner": net.inner, "biases": net.biases, "outer": net.outer, "unit_evidence": net.curvatures}

    def add_pairs(self, examples: Examples, work: Workspace, logits: Array, run: Run) -> None:
        run(score_and_learn, self.vectors, self.network, examples, work, zeros(UNITS), logits)


@inline
def add(a: Array, a_at: int, times: float, b: Array, b_at: int, size: int) -> None:
    for at in range(0, size, LANES):
        store(a, a_at + at, load(a, a_at + at) + times * load(b, b_at + at))


@inline
def forward(net: Network, v: Array, units: Array) -> float:
    logit = 0.0
    for j in range(len(units)):
        z = dot(net.inner, j * v.size, v, 0, v.size) + dot(net.inner_initial, j * v.size, v, 0, v.size)
        units[j] = max(0, z + net.biases[j])
        logit += (net.outer[j] + net.outer_initial[j]) * units[j]
    return logit


@inline
def backward(net: Network, work: Workspace, units: Array, inputs: float) -> float:
    """Add the network's part to the vectors' gradients, and return the sensitivity of its own weights."""
    size, sensitivity = work.pooled.size, 0.0
    for j in range(len(units)):
        if units[j] > 0:
            u = net.outer[j] + net.outer_initial[j]
            add(work.grads, 0, u, net.inner, j * size, size)
            add(work.grads, 0, u, net.inner_initial, j * size, size)
            sensitivity += rate(INNER_RATE, net.curvatures[j, 0]) * u * u * inputs
            sensitivity += rate(OUTER_RATE, net.curvatures[j, 1]) * units[j] * units[j]
    return sensitivity


@inline
def update(net: Network, v: Array, units: Array, inputs: float, error: float, curvature: float) -> None:
    for j in range(len(units)):
        if units[j] > 0:
            u = net.outer[j] + net.outer_initial[j]
            step = rate(INNER_RATE, net.curvatures[j, 0]) * error * u
            add(net.inner, j * v.size, step, v, 0, v.size)
            net.biases[j] += step
            net.outer[j] += rate(OUTER_RATE, net.curvatures[j, 1]) * error * units[j]
            net.curvatures[j, 0] += curvature * u * u * inputs / v.size
            net.curvatures[j, 1] += curvature * units[j] * units[j]


@kernel
def score_and_learn(
    vectors: Vectors, net: Network, examples: Examples, work: Workspace, units: Array, logits: Array
) -> None:
    v = work.pooled
    for r in range(len(logits)):
        pool(vectors, examples, r, v)
        logits[r] += sum_pairs(work) + forward(net, v, units)
        sampled = subsample(vectors, examples, r, logits[r])
        if sampled.weight:
            inputs = 1 + dot(v, 0, v, 0, v.size)  # the squared length of a unit's input, its bias's 1 included
            sensitivity = backward(net, work, units, inputs)
            square_grads(work)
            error, curvature = damp(vectors, examples, r, sampled, sensitivity, work)
            descend(vectors, examples, r, error, curvature, work)
            update(net, v, units, inputs, error, curvature)
