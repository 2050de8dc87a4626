"""A reference model, fitted on a sample of the training rows, by which suspected bots are judged.

The main model soon explains a bot away by the bot's own weights. A small model of the sample, which has seen no row
under suspicion, does not.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.model import Model
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema

MOST_CELLS = 3 << 19


class SampledRows(NamedTuple):
    numbers: Array  # among the training rows, from 0
    hashes: Array
    labels: Array
    counts: Array

    def expected(self, innocent: Array) -> Array:
        """Each row's click probability, by a model of the rows under the mask."""
        schema = Schema("label", categorical=tuple(f"{field:05}" for field in range(self.hashes.shape[1])))
        model, rows = Model(Layout(), schema, Learning(("adpredictor",), bits=18)), len(self.labels)
        batch = Batch(
            "", self.numbers, self.hashes, np.empty((rows, 0)), self.labels, self.counts, np.full(rows, np.nan)
        )
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(innocent))  # or the last rows would count most
        model.learn(batch[shuffled])
        return model.predict(batch).probabilities


def sample_size(schema: Schema) -> int:
    return MOST_CELLS // max(len(schema.fields), 16)
