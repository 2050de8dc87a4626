"""The features of a model, and the state that they need."""

import math
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.features.base import Base
from onlinectr.features.counts import Counts
from onlinectr.features.crosses import cross, find, own_fields, resolve
from onlinectr.features.examples import Examples
from onlinectr.features.fading import Fading
from onlinectr.features.scaling import Scaler
from onlinectr.hashing import hash_of, seed_of
from onlinectr.native.jit import inline, kernel
from onlinectr.native.vectors import LANES, copy_masked
from onlinectr.options.learning import Learning, span
from onlinectr.schema import Schema

DAYS: tuple[int | bytes, ...] = (*range(7), b"")  # the last is for a missing time


def padded(size: Any) -> Any:
    return -(-size // LANES) * LANES


class Features:
    """The fields are, in order: the bias, the schema's own, weekday, counts, scaled numbers, crosses, then lists."""

    def __init__(self, schema: Schema, options: Learning) -> None:
        self.schema = schema
        self.slots = 2**options.bits + 2  # the rows of a table: the hashed ones, the bias and the padding
        self.base = Base()
        self.fading = Fading(*span(options.half_life)) if options.half_life else None
        if not schema.time and (options.weekday or (self.fading and self.fading.timed)):
            asked = "--weekday" if options.weekday else "--half-life as a duration"
            raise UsageError(f"{asked} needs a time column, and none was found; name it with --time")
        if options.numeric_as == "scaled" and not schema.numeric:
            raise UsageError("--numeric-as scaled needs a numeric column, and none was found; name one with --numeric")

        weekday = [f"{schema.time}#weekday"] if options.weekday else []
        self.days = np.array([hash_of(name, day) for name in weekday for day in DAYS], np.uint32)
        counted = sorted({find(column, own_fields(schema), schema, "--count") for column in options.count})
        counts = [f"{schema.fields[at].column}#count" for at in counted]
        self.counts = Counts(counted, counts, options.bits) if counted else None
        names = [*(field.name for field in schema.fields), *weekday, *counts]
        crosses = resolve(options.cross, schema, names)
        self.pairs = np.array([parts for parts in crosses if len(parts) == 2], np.uint32).reshape(-1, 2)
        self.triples = np.array([parts for parts in crosses if len(parts) == 3], np.uint32).reshape(-1, 3)
        scaled = [f"{column}#scaled" for column in schema.numeric if options.numeric_as == "scaled"]
        self.scaler = Scaler(len(scaled)) if scaled else None
        self.scaled_hashes = np.array([seed_of(name) for name in scaled], np.uint32)
        self.first_scaled = 1 + len(names)

        self.names = ("(bias)", *names, *scaled, *(":".join(names[at] for at in c) for c in crosses), *schema.multi)
        self.fixed = len(self.names) - len(schema.multi)  # the fields that every row has exactly once, and first
        real = np.arange(padded(self.fixed)) < self.fixed
        self.ones, self.fields = real.astype(np.float32), (np.arange(len(real)) * real).astype(np.uint16)

    def learn(self, batch: Batch) -> Examples:
        """Each row's features are those that `apply` would give just before it."""
        return self.examples(batch, batch.weights)

    def apply(self, batch: Batch) -> Examples:
        return self.examples(batch, np.zeros(len(batch), np.float32))

    def rewind(self) -> None:
        """Prepare for another pass over the same rows, in which a row must not count its own future."""
        if self.counts:
            self.counts.table[:] = 0

    def arrays(self) -> dict[str, Array]:
        arrays = {
            "base": self.base.tally,
            "clock": self.fading and self.fading.clock,
            "counts": self.counts and self.counts.table,
            "moments": self.scaler and self.scaler.moments,
        }
        return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}

    def examples(self, batch: Batch, learned: Array) -> Examples:
        """`learned` is the weight with which each row enters the state. At 0, nothing is written."""
        rows, width, hashes = len(batch), len(self.ones), self.hashes(batch, learned)
        if batch.lists:
            sizes = self.fixed + np.diff(batch.lists.starts)
            ends = np.cumsum(padded(sizes))
            starts, length, width = ends - padded(sizes), ends.max(initial=0), padded(sizes.max(initial=1))
        else:
            sizes, starts, length = np.full(rows, self.fixed), np.arange(0, rows * width, width), rows * width
        slots = np.empty(length, np.uint32)
        lay_out(hashes, self.slots - 2, starts, sizes, slots)
        if len(self.pairs) + len(self.triples):
            cross(hashes, self.pairs, self.triples, np.uint64(self.slots - 3), slots, starts + 1 + hashes.shape[1])

        varied = bool(batch.lists or self.scaler)
        values = np.zeros(length, np.float32) if varied else self.ones
        fields = np.zeros(length, np.uint16) if varied else self.fields
        bases = self.base.logits(batch.labels, learned)
        boosts = self.fading.boosts(batch.times, learned) if self.fading else np.ones(rows, np.float32)
        layout = starts, sizes, slots, values, fields, int(varied), int(width)
        examples = Examples(*layout, batch.numbers, batch.labels, batch.weights, bases, boosts)
        if varied:
            scaled = self.scaler.values(batch.numbers, learned) if self.scaler else np.empty((rows, 0))
            fill_fixed(examples, self.fixed, self.first_scaled, scaled)
        if lists := batch.lists:
            fill_lists(examples, self.fixed, self.slots - 3, lists.starts, lists.hashes, lists.columns)
        return examples

    def hashes(self, batch: Batch, learned: Array) -> Array:
        """The hashes of the fields between the bias and the crosses."""
        blocks = [batch.hashes]
        if len(self.days):
            days = (np.floor(np.nan_to_num(batch.times) / 86400).astype(np.int64) + 3) % 7  # Monday is 0
            blocks.append(self.days[np.where(np.isnan(batch.times), 7, days)][:, None])
        if self.counts:
            blocks.append(self.counts.hashes(batch.hashes, learned))
        if self.scaler:
            blocks.append(np.broadcast_to(self.scaled_hashes, (len(batch), len(self.scaled_hashes))))
        return np.ascontiguousarray(np.hstack(blocks)) if len(blocks) > 1 else batch.hashes


@inline
def lay_out_row(hashes: Array, hashed: int, start: int, size: int, slots: Array) -> None:
    """Write a row's padding, its bias and the slots of its hashes. A table has `hashed` slots before the bias."""
    last = start + (size - 1) // LANES * LANES
    for j in range(LANES):
        slots[np.uint64(last + j)] = hashed + 1
    slots[np.uint64(start)] = hashed
    mask = np.uint32(hashed - 1)
    if len(hashes) < LANES:
        for j in range(len(hashes)):
            slots[np.uint64(start + 1 + j)] = hashes[j] & mask
    else:
        for j in range(0, len(hashes), LANES):
            at = min(j, len(hashes) - LANES)  # the last vector overlaps the one before
            copy_masked(hashes, at, slots, start + 1 + at, mask)


@kernel
def lay_out(hashes: Array, hashed: int, starts: Array, sizes: Array, slots: Array) -> None:
    for r in range(len(hashes)):
        lay_out_row(hashes[r], hashed, starts[r], sizes[r], slots)


@kernel
def fill_fixed(examples: Examples, fixed: int, first_scaled: int, scaled: Array) -> None:
    for r, start in enumerate(examples.starts):
        for j in range(fixed):
            examples.values[np.uint64(start + j)] = 1
            examples.fields[np.uint64(start + j)] = j
        for j in range(scaled.shape[1]):
            examples.values[np.uint64(start + first_scaled + j)] = scaled[r, j]


@kernel
def fill_lists(examples: Examples, fixed: int, mask: int, starts: Array, hashes: Array, columns: Array) -> None:
    """Each of a list's n items has the value 1 / sqrt(n), so that a long list weighs as much as a short one."""
    for r in range(len(starts) - 1):
        shift, first = examples.starts[r] + fixed - starts[r], starts[r]
        for end in range(starts[r] + 1, starts[r + 1] + 1):
            if end == starts[r + 1] or columns[end] != columns[first]:
                value = 1 / math.sqrt(end - first)
                for i in range(first, end):
                    examples.slots[shift + i] = hashes[i] & mask
                    examples.values[shift + i] = value
                    examples.fields[shift + i] = fixed + columns[i]
                first = end
