"""The table of factor vectors, and its update rule.

A kernel sums a row's vectors by field (`pool`), works out the logit and its gradient in each sum, and updates the
vectors (`descend`). The step is a damped Newton step, so it needs no tuning to the click rate. With h = p (1 - p):

    rate = first / sqrt(1 + RATE_DECAY first curvature)        sensitivity = sum rate |grad|^2
    vector += rate grad (y - p) / (1 + h sensitivity)          curvature += mean(grad^2) h / (1 + h sensitivity)

Where p is near 0 or 1, h damps nothing and steps could diverge, so none moves the logit by more than `MAX_STEP`.
In a sampled log, y and p are taken among the rows kept: weights would damp the non-clicks' steps and not the clicks'.

An update costs more than a prediction, and a well-predicted row barely changes anything. So in a long log, a row with
|y - p| under `SMALL_ERROR` is sampled with a probability in proportion to that, and weighted by the inverse (after
Fithian and Hastie 2014, "Local Case-Control Sampling").
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples, row, row_ahead
from onlinectr.model.learners.contract import CACHE_LINE
from onlinectr.model.learners.maths import capped_weight, sigmoid
from onlinectr.native.addresses import address_of, load_from
from onlinectr.native.jit import inline
from onlinectr.native.vectors import LANES, lane, load, prefetch, splat, store

RATE_DECAY = 300.0
INITIAL_VECTORS = 8  # a power of two, and enough to break the symmetry
MAX_STEP = 4.0
SMALL_ERROR = 0.5
UNSAMPLED_ROWS = 2**18  # sampling starts after this many


class Vectors(NamedTuple):
    """A feature's vector is its row of `table` or, before its first update, one of `initial`: zeros can't learn."""

    table: Array  # float32 [rows, width]
    curvatures: Array  # float32 [rows]
    counters: Array  # float64 [2]: the rows learned, and the sampling probabilities summed since the last step
    initial: Array  # float32 [INITIAL_VECTORS, width]
    groups: Array  # uint16 [fields]: where each field is pooled
    in_order: bool  # whether the fields are pooled in turn, as they are until the columns change
    bits: int  # of a slot
    first_rate: float
    negative_rate: float


class Workspace(NamedTuple):
    """A kernel's working arrays for one row."""

    pooled: Array  # float32 [groups, width]
    grads: Array  # float32 [groups, width]: of the logit, in each pooled number
    squares: Array  # float32 [groups]: each group's squared gradient, summed
    steps: Array  # float32 [features]


@inline
def rate(first: float, curvature: float) -> float:
    return np.float32(first) / np.sqrt(np.float32(1) + np.float32(RATE_DECAY * first) * curvature)


@inline
def table_row(vectors: Vectors, slot: int) -> np.intp:
    return np.intp(slot) * len(vectors.table) >> vectors.bits


@inline
def vector_of(vectors: Vectors, own: int) -> int:
    """The address of the vector for a row of the table."""
    width = vectors.table.shape[1]
    if vectors.curvatures[np.uint64(own)] > 0:
        return address_of(vectors.table, own * width)
    return address_of(vectors.initial, (own & INITIAL_VECTORS - 1) * width)


@inline
def prefetch_vector(vectors: Vectors, slot: int) -> None:
    own, width = table_row(vectors, slot), vectors.table.shape[1]
    prefetch(vectors.curvatures, own)
    for at in range(0, width, CACHE_LINE // 4):
        prefetch(vectors.table, own * width + at)


@inline
def pool(vectors: Vectors, examples: Examples, r: int, pooled: Array) -> None:
    """Each group's sum of vectors, times their features' values. The bias has none."""
    width = pooled.shape[1]
    (slots, values, fields), later = row(examples, r), row_ahead(examples, r, 1)[0]
    for at in range(0, pooled.size, LANES):
        store(pooled, at, splat(0))
    for i in range(1, len(slots)):
        prefetch_vector(vectors, later[min(i, len(later) - 1)])
        vector, group = vector_of(vectors, table_row(vectors, slots[i])), vectors.groups[fields[i]] * width
        for at in range(0, width, LANES):
            store(pooled, group + at, load(pooled, group + at) + values[i] * load_from(vector, at))


@inline
def locate(vectors: Vectors, examples: Examples, r: int, pooled: Array, found: Array) -> None:
    """The address of each group's vectors. Where each group is one plain feature, they are read where they lie."""
    slots, later = row(examples, r)[0], row_ahead(examples, r, 1)[0]
    plain = vectors.in_order and examples.step == 0 and len(slots) - 1 <= len(found)
    if not plain:
        pool(vectors, examples, r, pooled)
    for a in range(len(found)):
        if plain and a + 1 < len(slots):
            prefetch_vector(vectors, later[a + 1])
            found[a] = vector_of(vectors, table_row(vectors, slots[a + 1]))
        else:
            found[a] = address_of(pooled, a * pooled.shape[1])


class Sampled(NamedTuple):
    p: np.float32
    weight: float  # the inverse of the row's sampling probability; 0 if it is skipped


@inline
def subsample(vectors: Vectors, examples: Examples, r: int, logit: float) -> Sampled:
    """Systematic sampling: a row is taken whenever the summed probabilities pass 1. It needs no seed."""
    p, counters = lane(sigmoid(splat(logit)), 0), vectors.counters
    if examples.weights[r] == 0:
        return Sampled(p, 0.0)
    counters[0] += 1
    y = examples.labels[r]  # an aggregated row's error is the root mean square over its impressions
    probability = examples.weights[r] * math.sqrt((y - p) * (y - p) + y * (1 - y)) / SMALL_ERROR
    if probability >= 1 or counters[0] <= UNSAMPLED_ROWS:
        return Sampled(p, 1.0)
    counters[1] += probability
    if counters[1] < 1:
        return Sampled(p, 0.0)
    counters[1] -= 1
    return Sampled(p, 1 / probability)


@inline
def kept_share(click_rate: float, negative_rate: float) -> np.float32:
    """The share of impressions that a sampled log keeps."""
    return np.float32(click_rate + (1 - click_rate) * negative_rate)


@inline
def damp(
    vectors: Vectors, examples: Examples, r: int, sampled: Sampled, sensitivity: float, work: Workspace
) -> tuple[np.float32, np.float32]:
    """The damped y - p and h, given the sensitivity of any other weights. It also sets `work.steps`."""
    slots, values, fields = row(examples, r)
    for i in range(1, len(slots)):
        curvature = vectors.curvatures[np.uint64(table_row(vectors, slots[i]))]
        work.steps[i] = values[i] * rate(vectors.first_rate, curvature)
        sensitivity += work.steps[i] * values[i] * work.squares[vectors.groups[fields[i]]]
    y, weight, p = examples.labels[r], examples.weights[r], sampled.p
    if vectors.negative_rate < 1:
        share = kept_share(y, vectors.negative_rate)
        y, weight, p = y / share, weight * share, p / kept_share(p, vectors.negative_rate)
    if weight > 1:
        weight = lane(capped_weight(weight, y, splat(p), splat(sensitivity)), 0)
    h = p * (1 - p)
    damped = sampled.weight * weight / max(1 + weight * h * sensitivity, weight * abs(y - p) * sensitivity / MAX_STEP)
    return np.float32(damped * (y - p)), np.float32(damped * h)


@inline
def descend(vectors: Vectors, examples: Examples, r: int, error: float, curvature: float, work: Workspace) -> None:
    width = work.grads.shape[1]
    slots, values, fields = row(examples, r)
    for i in range(1, len(slots)):
        own, group, step = table_row(vectors, slots[i]), vectors.groups[fields[i]], splat(error * work.steps[i])
        vector = vector_of(vectors, own)
        for at in range(0, width, LANES):
            store(vectors.table, own * width + at, load_from(vector, at) + step * load(work.grads, group * width + at))
        more = curvature / np.float32(width) * values[i] * values[i] * work.squares[group]
        vectors.curvatures[np.uint64(own)] += max(more, np.float32(1e-30))
