"""Runs the feature transforms over a batch, and lays out their features for the learners."""

from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.counts import Counts
from onlinectr.features.crosses import Crosses
from onlinectr.features.decay import Decay
from onlinectr.features.examples import Examples, padded, ragged_layout
from onlinectr.features.lists import ListItems
from onlinectr.features.prior import PriorLogit
from onlinectr.features.scaling import Scaled
from onlinectr.features.transform import Columns, ModelField, Transform, time_column
from onlinectr.features.weekday import Weekday
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES, copy_masked
from onlinectr.options.learning import Learning, span
from onlinectr.schema import Schema

# In field order, which saved models depend on. Those with `hashes` must come first, and multi-valued ones last.
TRANSFORMS = (Columns, Weekday, Counts, Scaled, Crosses, ListItems)
ONE = np.ones(1, np.float32)  # for a few rows, repeating it is quicker than `np.ones`


class Features:
    """A model's feature transforms, with its prior logit and its decay clock."""

    def __init__(self, schema: Schema, options: Learning) -> None:
        self.schema = schema
        self.slots = 2**options.bits + 2  # the rows of a table: the hashed ones, the bias and the padding
        self.transforms: list[Transform] = []
        self.fields: list[ModelField] = []  # all but the bias
        for kind in TRANSFORMS:
            if (transform := kind(schema, options, self.fields)).fields:
                self.transforms.append(transform)
                self.fields += transform.fields
        self.prior = PriorLogit()
        self.decay = Decay(*span(options.half_life)) if options.half_life else None
        if self.decay and self.decay.timed:
            time_column(schema, "--half-life as a duration")

        self.names = ("(bias)", *(field.name for field in self.fields))
        self.fixed = 1 + sum(not field.multi_valued for field in self.fields)  # each row starts with one of each
        self.real_valued = any(field.real_valued for field in self.fields)
        used = np.arange(padded(self.fixed)) < self.fixed
        self.shared = used.astype(np.float32), (np.arange(len(used)) * used).astype(np.uint16)  # values and fields

    def learn(self, batch: Batch) -> Examples:
        """Transform the rows and update the state. Each row's features are those that `apply` gives just before it."""
        return self.examples(batch, batch.weights)

    def apply(self, batch: Batch) -> Examples:
        return self.examples(batch, np.zeros(len(batch), np.float32))

    def rewind(self) -> None:
        """Prepare for another pass over the same rows."""
        for transform in self.transforms:
            transform.rewind()

    def arrays(self) -> dict[str, Array]:
        own = {"base": self.prior.tally} | ({"clock": self.decay.clock} if self.decay else {})
        return own | {name: array for transform in self.transforms for name, array in transform.arrays().items()}

    def examples(self, batch: Batch, weights: Array) -> Examples:
        """`weights` are those with which the rows update the state."""
        rows, (values, fields) = len(batch), self.shared
        sizes: Any = 1  # the features so far: one number for all rows, or one for each
        blocks, writes = [], []
        for transform in self.transforms:
            writes.append((transform.write, sizes))
            sizes = sizes + transform.sizes(batch)
            if (block := transform.hashes(batch, weights)) is not None:
                blocks.append(block)
        if ragged := not isinstance(sizes, int):
            starts, length, width = ragged_layout(sizes)
        else:
            width = len(values)
            sizes, starts, length = np.full(rows, sizes), np.arange(0, rows * width, width), rows * width
        if varied := ragged or self.real_valued:
            values, fields = np.zeros(length, np.float32), np.zeros(length, np.uint16)
            write_fixed(starts, self.fixed, values, fields)

        hashes = np.ascontiguousarray(np.hstack(blocks)) if len(blocks) > 1 else (blocks or [batch.hashes])[0]
        slots = np.empty(length, np.uint32)
        lay_out(hashes, self.slots - 2, starts, sizes, slots)
        prior_logits = self.prior.logits(batch.labels, weights)
        scales = self.decay.scales(batch.times, weights) if self.decay else ONE.repeat(rows)
        layout = starts, sizes, slots, values, fields, int(varied), width
        examples = Examples(*layout, batch.numbers, batch.labels, batch.weights, prior_logits, scales)
        for write, offsets in writes:
            write(examples, offsets, batch, hashes, weights)
        return examples


@kernel
def lay_out(hashes: Array, hashed: int, starts: Array, sizes: Array, slots: Array) -> None:
    """Write each row's padding, its bias and the slots of its hashes. A table has `hashed` slots before the bias."""
    mask, width = np.uint32(hashed - 1), hashes.shape[1]
    for r in range(len(hashes)):
        own, start, last = hashes[r], starts[r], starts[r] + (sizes[r] - 1) // LANES * LANES
        for j in range(LANES):
            slots[np.uint64(last + j)] = hashed + 1
        slots[np.uint64(start)] = hashed
        if width < LANES:
            for j in range(width):
                slots[np.uint64(start + 1 + j)] = own[j] & mask
        else:
            for j in range(0, width, LANES):
                at = min(j, width - LANES)  # the last vector overlaps the one before
                copy_masked(own, at, slots, start + 1 + at, mask)


@kernel
def write_fixed(starts: Array, fixed: int, values: Array, fields: Array) -> None:
    for start in starts:
        for j in range(fixed):
            values[np.uint64(start + j)], fields[np.uint64(start + j)] = 1, j
