"""DeepFM (Guo et al. 2017): a factorisation machine, and a small network that reads the same vectors.

logit = linear + sum over fields a < b of <v[a], v[b]> + sum over units j of u[j] max(0, <W[j], v> + b[j])
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features, padded
from onlinectr.learners.contract import zeros
from onlinectr.learners.factors import (
    MOST_GROUPS,
    Factorised,
    Room,
    Vectors,
    add,
    damp,
    descend,
    dot,
    lesson_of,
    pool,
    rate,
    scattered,
)
from onlinectr.learners.fm import FACTORS, pair_up, square_slopes
from onlinectr.native.jit import inline, kernel
from onlinectr.options.learning import Learning

UNITS = 16
INNER_RATE, OUTER_RATE = 0.03, 0.1
START = 2.0  # the length of u, and of each W[j]


class Network(NamedTuple):
    """Weights are kept apart from their starts, so that a fresh model is all zeros."""

    inner: Array  # float32 [units, inputs]: W
    biases: Array  # float32 [units]: b
    outer: Array  # float32 [units]: u
    unit_evidence: Array  # float32 [units, 2]: for W and b; for u
    inner_starts: Array
    outer_starts: Array


def build(options: Learning, features: Features) -> "DeepFm":
    return DeepFm(options, features)


class DeepFm(Factorised):
    def __init__(self, options: Learning, features: Features) -> None:
        groups, k = max(1, min(len(features.names) - 1, MOST_GROUPS)), options.factors or FACTORS
        super().__init__(options, features, groups, k, np.arange(padded(k)))
        inner = zeros(UNITS, groups * self.width)
        inner[:] = scattered(*inner.shape) * np.tile(self.live, groups) * (START / math.sqrt(groups * k))
        outer = np.resize(np.array([1, -1], np.float32), UNITS) * (START / math.sqrt(UNITS))
        state = zeros(*inner.shape), zeros(UNITS), zeros(UNITS), zeros(UNITS, 2)
        self.network = Network(*state, inner, outer)
        self.dense = dict(zip(Network._fields, state, strict=False))

    def run(self, examples: Examples, room: Room, logits: Array) -> None:
        run(self.vectors, self.network, examples, room, zeros(UNITS), logits)


@inline
def forward(net: Network, v: Array, units: Array) -> float:
    logit = 0.0
    for j in range(len(units)):
        level = dot(net.inner, j * v.size, v, 0, v.size) + dot(net.inner_starts, j * v.size, v, 0, v.size)
        units[j] = max(0, level + net.biases[j])
        logit += (net.outer[j] + net.outer_starts[j]) * units[j]
    return logit


@inline
def backward(net: Network, room: Room, units: Array, inputs: float) -> float:
    """Add the network's part to the vectors' slopes, and return the reach of its own weights."""
    size, reach = room.pooled.size, 0.0
    for j in range(len(units)):
        if units[j] > 0:
            u = net.outer[j] + net.outer_starts[j]
            add(room.slopes, 0, u, net.inner, j * size, size)
            add(room.slopes, 0, u, net.inner_starts, j * size, size)
            reach += rate(INNER_RATE, net.unit_evidence[j, 0]) * u * u * inputs
            reach += rate(OUTER_RATE, net.unit_evidence[j, 1]) * units[j] * units[j]
    return reach


@inline
def update(net: Network, v: Array, units: Array, inputs: float, error: float, curvature: float) -> None:
    for j in range(len(units)):
        if units[j] > 0:
            u = net.outer[j] + net.outer_starts[j]
            step = rate(INNER_RATE, net.unit_evidence[j, 0]) * error * u
            add(net.inner, j * v.size, step, v, 0, v.size)
            net.biases[j] += step
            net.outer[j] += rate(OUTER_RATE, net.unit_evidence[j, 1]) * error * units[j]
            net.unit_evidence[j, 0] += curvature * u * u * inputs / v.size
            net.unit_evidence[j, 1] += curvature * units[j] * units[j]


@kernel
def run(vectors: Vectors, net: Network, examples: Examples, room: Room, units: Array, logits: Array) -> None:
    v = room.pooled
    for r in range(len(logits)):
        pool(vectors, examples, r, v)
        logits[r] += pair_up(room) + forward(net, v, units)
        lesson = lesson_of(vectors, examples, r, logits[r])
        if lesson.stands_for:
            inputs = 1 + dot(v, 0, v, 0, v.size)  # the squared length of a unit's input, its bias's 1 included
            reach = backward(net, room, units, inputs)
            square_slopes(room)
            error, curvature = damp(vectors, examples, r, lesson, reach, room)
            descend(vectors, examples, r, error, curvature, room)
            update(net, v, units, inputs, error, curvature)
