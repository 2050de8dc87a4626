"""Turns a column's values into integer keys for grouping, and keys back into display names."""

import math

import numpy as np

from onlinectr.batch import Array, Batch, cells_of
from onlinectr.logs.encoding.values import POINT, hash_value
from onlinectr.logs.hashing import bin_of, hash_of, seed_of
from onlinectr.native.jit import kernel
from onlinectr.schema import BIN_SHIFT, NORMALISATION, Field, Schema

MISSING = 0xFFFFFFFF  # the key of a missing number or time


@kernel
def hash_cells(data: Array, starts: Array, ends: Array, column: int, seed: int, keys: Array) -> None:
    for row in range(len(keys)):
        start, end = np.int64(starts[row, column]), np.int64(ends[row, column])
        keys[row] = hash_value(data, start, end, np.uint32(seed), np.int64(POINT), np.int64(NORMALISATION))


@kernel
def bin_numbers(numbers: Array, column: int, shift: int, keys: Array) -> None:
    for row in range(len(keys)):
        number = numbers[row, column]
        keys[row] = bin_of(number, shift) if number == number else np.uint64(MISSING)


@kernel
def count_hours(times: Array, period: int, keys: Array) -> None:
    time, key = math.nan, MISSING
    for row in range(len(keys)):
        if times[row] != time:
            time = times[row]
            key = math.floor(time / 3600) % period if time == time else MISSING
        keys[row] = key


def bins(numbers: Array, column: int, shift: int) -> Array:
    keys = np.empty(len(numbers), np.uint32)
    bin_numbers(numbers, column, shift, keys)
    return keys


def hours(times: Array, period: int) -> Array:
    """The hours since 1970, modulo `period`."""
    keys = np.empty(len(times), np.uint32)
    count_hours(times, period, keys)
    return keys


def bin_name(key: int, shift: int, integers: bool) -> str:
    """A bin's range as text; if `integers`, the range of the integers in it."""
    near, far = (np.array([key, key + 1], np.uint64) << shift).view(float).tolist()
    if near == 0:
        return "0"
    if integers and abs(far) < 1e15:
        near, far = math.copysign(math.ceil(abs(near)), near), math.copysign(math.ceil(abs(far)) - 1, far)
        return " to ".join(f"{edge:.0f}" for edge in sorted({near, far}))
    digits = 4 + (BIN_SHIFT - shift) // 3
    return " to ".join(f"{edge:.{digits}g}" for edge in sorted((near, far)))


def field_named(schema: Schema, name: str) -> Field:
    """Look up a field. For a column that is both categorical and numeric, `column#bin` selects the numeric one."""
    fields = (field for field in schema.fields if name in (field.column, field.name))
    return max(fields, default=Field(name, "value"))


class ValueKeys:
    """Groups a field's rows as the learners do. A column that isn't a feature is grouped by its text."""

    def __init__(self, schema: Schema, field: Field) -> None:
        self.schema = schema
        self.field = field
        self.index = schema.fields.index(field) if field in schema.fields else None
        self.shift = schema.shift(field.column)
        self.integers = True  # every number so far is an integer

    def keys(self, batch: Batch) -> Array:
        column = self.field.column
        if self.field.kind == "hour":
            return hours(batch.times, 24)
        if self.field.kind == "bin":
            at = self.schema.numeric.index(column)
            self.integers = self.integers and not (np.floor(batch.numbers[:, at]) < batch.numbers[:, at]).any()
            return bins(batch.numbers, at, self.shift)
        if self.index is not None:
            return batch.hashes[:, self.index].copy()
        cells, keys = cells_of(batch), np.empty(len(batch), np.uint32)
        hash_cells(cells.data, cells.starts, cells.ends, cells.names.index(column), seed_of(column), keys)
        return keys

    def name(self, key: int, cell: bytes) -> str:
        """The display name of a key, given a cell that has it. A missing value is the empty text."""
        if self.field.kind == "value":
            return "" if key == hash_of(self.field.name, b"") else cell.strip().decode(errors="backslashreplace")
        if key == MISSING:
            return ""
        return f"{key:02}:00" if self.field.kind == "hour" else bin_name(key, self.shift, self.integers)
