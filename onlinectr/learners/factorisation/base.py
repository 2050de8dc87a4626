"""The base class of fm, ffm and deepfm: factor vectors (`vectors.py`) on top of a linear model.

The linear model is AdPredictor with learned priors and novelty features, and learns by itself. Its logit, from before
it saw the row, is an offset, and the vectors fit the residual. So they do next to no harm where columns don't interact.
"""

import copy
import functools
import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, ragged_layout, row, row_ahead
from onlinectr.features.pipeline import Features
from onlinectr.hashing import hash_of
from onlinectr.learners.contract import Prediction, zeros
from onlinectr.learners.factorisation.vectors import INITIAL_VECTORS, Vectors, Workspace
from onlinectr.learners.linear import adpredictor
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.options.learning import Learning

MAX_GROUPS = 32  # of fields, for learners whose time would otherwise grow too fast
FIRST_RATE = 5.0  # over the root of the number of products in a row
INITIAL_SIZE = 0.03  # of an initial number, over the root of the first rate
CHUNK = 2048  # rows that the linear model works ahead by
MAX_COUNT = 31  # of a novelty feature
AHEAD = 4  # rows to prefetch by


def pseudo_random(*shape: int) -> Array:
    """Fixed numbers of mean 0 and variance 1. Unlike a random generator's, they can't change with numpy's version."""
    x = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
    for _ in range(3):
        x = (x ^ x >> 31) * 0x9E3779B97F4A7C15
    return ((x / 2.0**64 - 0.5) * math.sqrt(12)).astype(np.float32).reshape(shape)


def chunks_of(examples: Examples) -> Iterator[Examples]:
    by_row = "starts", "sizes", "numbers", "labels", "weights", "prior_logits", "scales"
    for first in range(0, examples.rows, CHUNK):
        yield examples._replace(**{name: getattr(examples, name)[first : first + CHUNK] for name in by_row})


@functools.cache
def thread_pool(process: int) -> ThreadPoolExecutor:
    """Long-lived threads, since a new one may wait for a core. They don't survive a fork, hence `process`."""
    return ThreadPoolExecutor(3, "linear")


class Factorised(ABC):
    """Fields are pooled in turn into `groups`. `factors` says which of `k` factors each lane of a vector holds."""

    settings = 1

    def __init__(self, options: Learning, features: Features, groups: int, k: int, factors: Array) -> None:
        self.novelty = Novelty(features)
        self.linear = adpredictor.build(replace(options, learner=()), self.novelty.features)
        self.groups, self.width = groups, len(factors)
        self.used = factors < k  # the other lanes start at 0, and so stay there
        rows = max(1, 2**options.bits * 8 // max(self.width, 32))
        first_rate = FIRST_RATE / math.sqrt(max(1, math.comb(groups, 2)) * k)
        initial = zeros(INITIAL_VECTORS, self.width)
        per_group = max(1, (len(features.names) - 1) // groups)  # fields, whose vectors and steps all add up
        initial[:] = pseudo_random(*initial.shape) * self.used * (INITIAL_SIZE * math.sqrt(first_rate) / per_group)
        group_of = ((np.arange(len(features.names)) - 1) % groups).astype(np.uint16)
        arrays = zeros(rows, self.width), zeros(rows), np.zeros(2), initial, group_of
        self.vectors = Vectors(*arrays, options.bits, first_rate / per_group, features.schema.negative_rate)
        self.dense: dict[str, Array] = {}  # a subclass's own state, by tensor name

    @abstractmethod
    def run(self, examples: Examples, work: Workspace, logits: Array) -> None:
        """Add to each row's logit, then learn from the row unless its weight is 0."""

    def learn(self, examples: Examples) -> Prediction:
        return self.stacked(self.linear.learn, examples)

    def predict(self, examples: Examples) -> Prediction:
        return self.stacked(self.linear.predict, examples.frozen())

    def stacked(self, linear: Callable[[Examples], Prediction], examples: Examples) -> Prediction:
        """The linear model doesn't wait for the vectors, so it runs ahead on a thread of its own."""

        def offsets(chunk: Examples) -> Prediction:
            return linear(self.novelty.added(chunk))

        if examples.rows <= CHUNK:
            return self.add_to(offsets(examples), examples)
        chunks, done = list(chunks_of(examples)), []
        ready = offsets(chunks[0])
        for chunk, later in itertools.pairwise(chunks):
            coming = thread_pool(os.getpid()).submit(offsets, later)
            done.append(self.add_to(ready, chunk))
            ready = offsets(later) if coming.cancel() else coming.result()  # the thread may not have started
        return Prediction(*map(np.concatenate, zip(*done, self.add_to(ready, chunks[-1]), strict=True)))

    def add_to(self, linear: Prediction, examples: Examples) -> Prediction:
        logits = linear.logits[:, 0].copy()
        pooled, grads = zeros(2, self.groups, self.width)
        self.run(examples, Workspace(pooled, grads, zeros(self.groups), zeros(examples.longest)), logits)
        return Prediction(logits.reshape(-1, 1), linear.variance)

    def arrays(self) -> dict[str, Array]:
        v = self.vectors
        own = {"table": v.table, "evidence": v.curvatures, "turns": v.counters, "counts": self.novelty.counts}
        return own | self.dense | {f"linear.{name}": array for name, array in self.linear.arrays().items()}


class Novelty:
    """Adds a feature for each column: how often its value has been seen so far, binned by doublings.

    A rare value has no reliable weight, but equally rare values often behave alike. At `MAX_COUNT` the feature becomes
    0, since higher counts mostly encode time, which misleads a frozen model. Other learners of a mix don't see it.
    """

    def __init__(self, features: Features) -> None:
        names = [f"{field.name}#novelty" for field in features.schema.fields]
        self.features = copy.copy(features)  # as a learner of the longer rows must see them
        self.features.names = (*features.names[: features.fixed], *names, *features.names[features.fixed :])
        self.features.fixed += len(names)
        self.fixed = features.fixed
        self.counts = np.zeros((features.slots, 1), np.uint8)
        bins = [(count + 1).bit_length() for count in range(MAX_COUNT)]
        slots = [[hash_of(name, bin) % (features.slots - 2) for bin in bins] + [features.slots - 1] for name in names]
        self.slots = np.array(slots, np.uint32).reshape(-1, MAX_COUNT + 1)

    def added(self, examples: Examples) -> Examples:
        """The same rows with the new features after their fixed ones. Each row is then counted, unless it weighs 0."""
        sizes = examples.sizes + len(self.slots)
        starts, length, longest = ragged_layout(sizes)
        slots = np.full(length, len(self.counts) - 1, np.uint32)
        values, fields = np.zeros(length, np.float32), np.zeros(length, np.uint16)
        longer = examples._replace(starts=starts, sizes=sizes, step=1, longest=longest)
        longer = longer._replace(slots=slots, values=values, fields=fields)
        add_novelty(self.counts.ravel(), self.slots, self.fixed, examples, longer)
        return longer


@kernel
def add_novelty(counts: Array, bins: Array, fixed: int, examples: Examples, longer: Examples) -> None:
    for r in range(len(examples.sizes)):
        slots, values, fields = row(examples, r)
        new_slots, new_values, new_fields = row(longer, r)
        for i in range(fixed):
            new_slots[i], new_values[i], new_fields[i] = slots[i], values[i], i
        for i in range(fixed, len(slots)):
            at = np.uint64(i + len(bins))
            new_slots[at], new_values[at], new_fields[at] = slots[i], values[i], fields[i] + len(bins)
        later = row_ahead(examples, r, AHEAD)[0]
        for i in range(len(bins)):
            prefetch(counts, later[i + 1])
            at, count = np.uint64(fixed + i), counts[slots[i + 1]]
            new_slots[at], new_values[at], new_fields[at] = bins[i, count], count < MAX_COUNT, at
            if count < MAX_COUNT and examples.weights[r] > 0:
                counts[slots[i + 1]] += 1
