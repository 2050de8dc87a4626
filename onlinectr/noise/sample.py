"""A reference model, fitted on a sample of the training rows, by which suspected noise is judged.

The main model soon explains a bot away by the bot's own weights, and adapts to an outage. A small model of the
sample, which has seen no row under suspicion, does neither.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.pipeline import Features
from onlinectr.learners.ensemble import Ensemble
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema

MOST_CELLS = 3 << 19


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


def sample_size(schema: Schema) -> int:
    return MOST_CELLS // max(len(schema.fields), 16)
