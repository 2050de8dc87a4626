"""A bounded, even sample of the training rows, and a second opinion formed from it.

The learner proper soon explains a bot away by the bot's own weights, and adapts to an outage. A small model of the
sample, which has seen no row under suspicion, does neither.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.pipeline import Features
from onlinectr.learners.ensemble import Ensemble
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema

MOST_CELLS = 1 << 21
MOST_PARTS = 1024  # late in a long log each has a row or two, and weighs far more than they do
GOLDEN = np.uint32(0x9E3779B9)  # its multiples spread evenly, and fall in step with no period of a log


class Rows(NamedTuple):
    numbers: Array  # among the training rows, from 0
    hashes: Array
    labels: Array
    counts: Array

    def expected(self, innocent: Array) -> Array:
        """Each row's click probability, by a model of the rows under the mask."""
        schema = Schema("label", categorical=tuple(f"{field:05}" for field in range(self.hashes.shape[1])))
        options, rows = Learning(bits=18), len(self.labels)
        features = Features(schema, options)
        model = Ensemble(options, features)
        batch = Batch(
            "", self.numbers, self.hashes, np.empty((rows, 0)), self.labels, self.counts, np.full(rows, np.nan)
        )
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(innocent))  # or the last rows would count most
        model.learn(features.learn(batch[shuffled]))
        return model.predict(features.apply(batch)).probabilities


class Sample:
    """Which rows it has doesn't depend on how they were cut into batches."""

    def __init__(self, fields: int) -> None:
        self.capacity = MOST_CELLS // max(fields, 16)
        self.seen = self.kept = 0
        self.bar = 2**32 - 1
        self.parts: list[Rows] = []

    def add(self, hashes: Array, labels: Array, counts: Array) -> None:
        self.take(Rows(np.arange(self.seen, self.seen + len(labels)), hashes, labels, counts))
        self.seen += len(labels)
        while self.kept > self.capacity:
            whole, self.parts, self.kept, self.bar = self.rows(), [], 0, self.bar // 2
            self.take(whole)
        if len(self.parts) > MOST_PARTS:
            self.parts = [self.rows()]

    def take(self, rows: Rows) -> None:
        chosen = np.flatnonzero(rows.numbers.astype(np.uint32) * GOLDEN <= self.bar)
        if len(chosen):
            self.parts.append(Rows(*(column.take(chosen, axis=0) for column in rows)))
            self.kept += len(chosen)

    def rows(self) -> Rows:
        return Rows(*map(np.concatenate, zip(*self.parts, strict=True)))
