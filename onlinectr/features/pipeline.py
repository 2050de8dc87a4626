"""The features of a model, and the state that they need."""

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.examples import Examples
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema


class Features:
    def __init__(self, schema: Schema, options: Learning) -> None:
        self.schema = schema
        self.names = ("(bias)", *(field.name for field in schema.fields))
        self.fixed = len(self.names)  # the fields that every row has exactly once, and first
        self.slots = 2**options.bits + 2  # the rows of a table: the hashed ones, the bias and the padding

    def learn(self, batch: Batch) -> Examples:
        return self.apply(batch)

    def apply(self, batch: Batch) -> Examples:
        rows, width = len(batch), -(-self.fixed // LANES) * LANES
        slots = np.empty((rows, width), np.uint32)
        lay_out(batch.hashes, self.slots - 2, slots)
        real = np.arange(width) < self.fixed
        return Examples(
            np.arange(rows) * width,
            np.full(rows, self.fixed),
            slots.ravel(),
            real.astype(np.float32),
            (np.arange(width) * real).astype(np.uint16),
            0,
            width,
            batch.numbers,
            batch.labels,
            batch.weights,
            np.zeros(rows, np.float32),
            np.zeros(rows),
        )

    def arrays(self) -> dict[str, Array]:
        return {}


@kernel
def lay_out(hashes: Array, size: int, slots: Array) -> None:
    for r in range(len(hashes)):
        slots[r, 0] = size
        for j in range(hashes.shape[1]):
            slots[r, j + 1] = hashes[r, j] & (size - 1)
        for j in range(hashes.shape[1] + 1, slots.shape[1]):
            slots[r, j] = size + 1
