"""What fm, ffm and deepfm share: a table of vectors, and how they are learned on top of a linear model.

The linear model is AdPredictor with learned priors, and learns by itself. Its logit, from before it saw the row, is an
offset, and the vectors learn what it leaves over. So they do next to no harm where columns don't interact.

A kernel `pool`s a row's vectors by field, works out the logit and its slope in each pooled number, and `descend`s. The
step is a damped Newton one, so its size need not be tuned to the click rate. With h = p (1 - p):

    rate = first / sqrt(1 + COOLING first evidence)        reach = sum rate |slope|^2
    vector += rate slope (y - p) / (1 + h reach)           evidence += mean(slope^2) h / (1 + h reach)

Where p is near 0 or 1, h damps nothing and steps could feed on each other, so none moves the logit by over `FARTHEST`.
In a sampled log, y and p are taken among the rows kept: weights would damp the non-clicks' steps and not the clicks'.

A step costs more than a score, and a row that was predicted well barely moves anything. So once a log is long, a row
with |y - p| under `TELLING` is learned from with a chance in proportion to it, and counts for those passed over (after
Fithian and Hastie 2014, "Local Case-Control Sampling").
"""

import functools
import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.novelty import Novelty
from onlinectr.features.pipeline import Features
from onlinectr.learners import adpredictor
from onlinectr.learners.contract import CACHE_LINE, Forecast, zeros
from onlinectr.learners.maths import bearable, sigmoid
from onlinectr.native.addresses import address_of, load_from
from onlinectr.native.jit import inline
from onlinectr.native.vectors import LANES, lane, load, prefetch, splat, store, total
from onlinectr.options.learning import Learning

MOST_GROUPS = 32  # where time would grow too fast with the fields
FIRST_RATE = 5.0  # over the root of the number of products in a row
COOLING = 300.0
START = 0.03  # a starting number's size, over the root of the first rate
STARTS = 8  # different starting vectors: a power of two, and enough to break the symmetry
FARTHEST = 4.0
TELLING = 0.5
THOROUGH_ROWS = 2**18  # each of the first rows gets a step
PIECE = 2048  # rows that the linear model works ahead by


class Vectors(NamedTuple):
    """A feature's vector is its row of `table` or, until that has evidence, one of `starts`: zeros can't learn."""

    table: Array  # float32 [rows, width]
    evidence: Array  # float32 [rows]
    turns: Array  # float64 [2]: the rows learned, and the chances summed since the last step
    starts: Array  # float32 [STARTS, width]
    groups: Array  # uint16 [fields]: where each field is pooled
    bits: int  # of a slot
    first_rate: float
    negative_rate: float


class Room(NamedTuple):
    """What a kernel works out for one row."""

    pooled: Array  # float32 [groups, width]
    slopes: Array  # float32 [groups, width]: of the logit, in each pooled number
    squares: Array  # float32 [groups]: each group's squared slopes, summed
    steps: Array  # float32 [features]


def scattered(*shape: int) -> Array:
    """Fixed numbers of mean 0 and variance 1. Unlike a random generator's, they can't change with numpy's version."""
    x = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
    for _ in range(3):
        x = (x ^ x >> 31) * 0x9E3779B97F4A7C15
    return ((x / 2.0**64 - 0.5) * math.sqrt(12)).astype(np.float32).reshape(shape)


def cut(examples: Examples) -> Iterator[Examples]:
    by_row = "starts", "sizes", "numbers", "labels", "weights", "bases", "boosts"
    for first in range(0, examples.rows, PIECE):
        yield examples._replace(**{name: getattr(examples, name)[first : first + PIECE] for name in by_row})


@functools.cache
def helpers(process: int) -> ThreadPoolExecutor:
    """Threads that last, since starting one can mean a wait for a core. They don't survive a fork, hence `process`."""
    return ThreadPoolExecutor(3, "linear")


class Factorised(ABC):
    """Fields are pooled in turn into `groups`. `factors` says which of `k` factors each lane of a vector holds."""

    settings = 1

    def __init__(self, options: Learning, features: Features, groups: int, k: int, factors: Array) -> None:
        self.novelty = Novelty(features)
        self.linear = adpredictor.build(replace(options, learner=()), self.novelty.features)
        self.groups, self.width = groups, len(factors)
        self.live = factors < k  # the other lanes start at 0, and so stay there
        rows = max(1, 2**options.bits * 8 // max(self.width, 32))
        first_rate = FIRST_RATE / math.sqrt(max(1, math.comb(groups, 2)) * k)
        starts = zeros(STARTS, self.width)
        crowd = max(1, (len(features.names) - 1) // groups)  # a group's sum has all of its fields' starts and steps
        starts[:] = scattered(STARTS, self.width) * self.live * (START * math.sqrt(first_rate) / crowd)
        homes = ((np.arange(len(features.names)) - 1) % groups).astype(np.uint16)
        state = zeros(rows, self.width), zeros(rows), np.zeros(2)
        self.vectors = Vectors(*state, starts, homes, options.bits, first_rate / crowd, features.schema.negative_rate)
        self.dense: dict[str, Array] = {}  # a subclass's own state

    @abstractmethod
    def run(self, examples: Examples, room: Room, logits: Array) -> None:
        """Add to each row's logit, then learn from the row unless its weight is 0."""

    def learn(self, examples: Examples) -> Forecast:
        return self.stacked(self.linear.learn, examples)

    def predict(self, examples: Examples) -> Forecast:
        return self.stacked(self.linear.predict, examples._replace(weights=np.zeros_like(examples.weights)))

    def stacked(self, linear: Callable[[Examples], Forecast], examples: Examples) -> Forecast:
        """The linear model doesn't wait for the vectors, so it runs ahead on a thread of its own."""

        def offsets(piece: Examples) -> Forecast:
            return linear(self.novelty.added(piece))

        if examples.rows <= PIECE:
            return self.add_to(offsets(examples), examples)
        pieces, done = list(cut(examples)), []
        ready = offsets(pieces[0])
        for piece, later in itertools.pairwise(pieces):
            coming = helpers(os.getpid()).submit(offsets, later)
            done.append(self.add_to(ready, piece))
            ready = offsets(later) if coming.cancel() else coming.result()  # the helper may have had no core
        return Forecast(*map(np.concatenate, zip(*done, self.add_to(ready, pieces[-1]), strict=True)))

    def add_to(self, linear: Forecast, examples: Examples) -> Forecast:
        logits = linear.logits[:, 0].copy()
        pooled, slopes = zeros(2, self.groups, self.width)
        self.run(examples, Room(pooled, slopes, zeros(self.groups), zeros(examples.longest)), logits)
        return Forecast(logits.reshape(-1, 1), linear.doubt)

    def arrays(self) -> dict[str, Array]:
        table, evidence, turns = self.vectors[:3]
        own = {"table": table, "evidence": evidence, "turns": turns, "counts": self.novelty.counts}
        return own | self.dense | {f"linear.{name}": array for name, array in self.linear.arrays().items()}


@inline
def dot(a: Array, a_at: int, b: Array, b_at: int, size: int) -> float:
    sums = splat(0)
    for at in range(0, size, LANES):
        sums += load(a, a_at + at) * load(b, b_at + at)
    return total(sums)


@inline
def add(a: Array, a_at: int, times: float, b: Array, b_at: int, size: int) -> None:
    for at in range(0, size, LANES):
        store(a, a_at + at, load(a, a_at + at) + times * load(b, b_at + at))


@inline
def rate(first: float, evidence: float) -> float:
    return np.float32(first) / np.sqrt(np.float32(1) + np.float32(COOLING * first) * evidence)


@inline
def place(vectors: Vectors, slot: int) -> np.intp:
    return np.intp(slot) * len(vectors.table) >> vectors.bits


@inline
def vector_of(vectors: Vectors, own: int) -> int:
    """The address of the vector for a row of the table."""
    width = vectors.table.shape[1]
    if vectors.evidence[np.uint64(own)] > 0:
        return address_of(vectors.table, own * width)
    return address_of(vectors.starts, (own & STARTS - 1) * width)


@inline
def expect(vectors: Vectors, slot: int) -> None:
    own, width = place(vectors, slot), vectors.table.shape[1]
    prefetch(vectors.evidence, own)
    for at in range(0, width, CACHE_LINE // 4):
        prefetch(vectors.table, own * width + at)


@inline
def next_row(examples: Examples, r: int) -> tuple[Array, Array, Array]:
    return row(examples, min(r + 1, len(examples.sizes) - 1))


@inline
def pool(vectors: Vectors, examples: Examples, r: int, pooled: Array) -> None:
    """Each group's sum of vectors, times their features' values. The bias has none."""
    width = pooled.shape[1]
    (slots, values, fields), later = row(examples, r), next_row(examples, r)[0]
    for at in range(0, pooled.size, LANES):
        store(pooled, at, splat(0))
    for i in range(1, len(slots)):
        expect(vectors, later[min(i, len(later) - 1)])
        vector, group = vector_of(vectors, place(vectors, slots[i])), vectors.groups[fields[i]] * width
        for at in range(0, width, LANES):
            store(pooled, group + at, load(pooled, group + at) + values[i] * load_from(vector, at))


class Lesson(NamedTuple):
    p: np.float32
    stands_for: float  # how many rows like it the row is learned for; 0 if it is passed over


@inline
def lesson_of(vectors: Vectors, examples: Examples, r: int, logit: float) -> Lesson:
    """Chances are summed, and each whole one buys a step: less noisy than dice, and needs no seed."""
    p, turns = lane(sigmoid(splat(logit)), 0), vectors.turns
    if examples.weights[r] == 0:
        return Lesson(p, 0.0)
    turns[0] += 1
    y = examples.labels[r]  # an aggregated row's error is the root mean square over its impressions
    chance = examples.weights[r] * math.sqrt((y - p) * (y - p) + y * (1 - y)) / TELLING
    if chance >= 1 or turns[0] <= THOROUGH_ROWS:
        return Lesson(p, 1.0)
    turns[1] += chance
    if turns[1] < 1:
        return Lesson(p, 0.0)
    turns[1] -= 1
    return Lesson(p, 1 / chance)


@inline
def kept_share(click_rate: float, negative_rate: float) -> np.float32:
    """The share of impressions that a sampled log keeps."""
    return np.float32(click_rate + (1 - click_rate) * negative_rate)


@inline
def damp(
    vectors: Vectors, examples: Examples, r: int, lesson: Lesson, reach: float, room: Room
) -> tuple[np.float32, np.float32]:
    """The damped y - p and h, given the `reach` of weights other than the vectors. It also sizes the vectors' steps."""
    slots, values, fields = row(examples, r)
    for i in range(1, len(slots)):
        room.steps[i] = values[i] * rate(vectors.first_rate, vectors.evidence[np.uint64(place(vectors, slots[i]))])
        reach += room.steps[i] * values[i] * room.squares[vectors.groups[fields[i]]]
    y, weight, p = examples.labels[r], examples.weights[r], lesson.p
    if vectors.negative_rate < 1:
        share = kept_share(y, vectors.negative_rate)
        y, weight, p = y / share, weight * share, p / kept_share(p, vectors.negative_rate)
    if weight > 1:
        weight = lane(bearable(weight, y, splat(p), splat(reach)), 0)
    h = p * (1 - p)
    damped = lesson.stands_for * weight / max(1 + weight * h * reach, weight * abs(y - p) * reach / FARTHEST)
    return np.float32(damped * (y - p)), np.float32(damped * h)


@inline
def descend(vectors: Vectors, examples: Examples, r: int, error: float, curvature: float, room: Room) -> None:
    width = room.slopes.shape[1]
    slots, values, fields = row(examples, r)
    for i in range(1, len(slots)):
        own, group, step = place(vectors, slots[i]), vectors.groups[fields[i]], splat(error * room.steps[i])
        vector = vector_of(vectors, own)
        for at in range(0, width, LANES):
            store(vectors.table, own * width + at, load_from(vector, at) + step * load(room.slopes, group * width + at))
        more = curvature / np.float32(width) * values[i] * values[i] * room.squares[group]
        vectors.evidence[np.uint64(own)] += max(more, np.float32(1e-30))
