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
    counts: Array  # of impressions

    @property
    def clicks(self) -> Array:
        return self.labels * self.counts

    def expected(self, innocent: Array) -> Array:
        """Each row's click probability, by a model of the rows under the mask."""
        schema = Schema("label", categorical=tuple(f"{field:05}" for field in range(self.hashes.shape[1])))
        model = Model(Layout(), schema, Learning(("adpredictor",), bits=18))
        no_numbers = np.empty((len(self.labels), 0))
        no_times = np.full(len(self.labels), np.nan)
        batch = Batch("", self.numbers, self.hashes, no_numbers, self.labels, self.counts, no_times)
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(innocent))  # or the last rows would count most
        model.learn(batch[shuffled])
        return model.predict(batch).probabilities


def sample_size(schema: Schema) -> int:
    return MOST_CELLS // max(len(schema.fields), 16)
