"""A row's fingerprint: 64 bits by which the same row is known again, in any format and any order of columns.

The high bits hash the row's id, and the low `CELL_BITS` everything that is learned from the row. In a log without an id
column, the high bits hash the latter too. A row whose id is missing has the fingerprint 0.
"""

import numpy as np

from onlinectr.batch import Array, Batch, Cells
from onlinectr.logs.encoding.encoder import cell_bounds
from onlinectr.logs.encoding.values import POINT, ZERO, short_word, trim
from onlinectr.native.bytes import byte_at, float_bits, word_at
from onlinectr.native.jit import U32, U64, inline, kernel

CELL_BITS = 16
CELL_MASK = U64((1 << CELL_BITS) - 1)
GOLDEN, MIXER = U64(0x9E3779B97F4A7C15), U64(0xD6E8FEB86659FD93)


def fingerprints_of(batch: Batch, cells: Cells, id_column: str | None, blank: int) -> Array:
    """`blank` is the sum of a row's hashes when it has no value at all, so that an absent column changes nothing."""
    prints = np.empty(len(batch), U64)
    hash_rows(batch.hashes, U32(blank), batch.numbers, batch.labels, batch.weights, batch.times, prints)
    if batch.lists:
        add_items(batch.lists.starts, batch.lists.hashes, batch.lists.values, prints)
    if id_column:
        add_ids(cells.data, cells.starts, cells.ends, cells.names.index(id_column), prints)
    return prints


@inline
def _mixed(word: U64) -> U64:
    """0 gives 0."""
    word = (word ^ (word >> U64(32))) * MIXER
    return word ^ (word >> U64(29))


@inline
def _of_number(number: float) -> U64:
    """In single precision, which a frame's float32 and the same value in a dict have in common. NaN gives 0."""
    return _mixed(float_bits(np.float64(np.float32(number)))) if number == number else U64(0)


@kernel
def hash_rows(
    hashes: Array, blank: U32, numbers: Array, labels: Array, weights: Array, times: Array, out: Array
) -> None:
    """The hashes are seeded by their fields, so their plain sum tells rows apart."""
    for row in range(U64(len(out))):
        total = U32(0)
        for field in range(U64(hashes.shape[1])):
            total = U32(total + hashes[row, field])
        out[row] = U32(total - blank)
    for row in range(U64(len(out) if numbers.shape[1] else 0)):
        amounts = U64(0)
        for column in range(U64(numbers.shape[1])):
            amounts += _of_number(numbers[row, column])
        out[row] += amounts
    for row in range(U64(len(out))):
        outcome = _of_number(labels[row]) * GOLDEN + _of_number(weights[row])
        time = _mixed(float_bits(times[row])) if times[row] == times[row] else U64(0)
        out[row] = _mixed((out[row] + outcome) * GOLDEN + time) * GOLDEN


@kernel
def add_items(starts: Array, hashes: Array, values: Array, out: Array) -> None:
    for row in range(len(out)):
        total = U64(0)
        for item in range(U64(starts[row]), U64(starts[row + 1])):
            total += U64(hashes[item]) * _of_number(values[item])
        out[row] += total * GOLDEN


@kernel
def add_ids(data: Array, starts: Array, ends: Array, column: int, out: Array) -> None:
    for row in range(len(out)):
        start, end = cell_bounds(starts, ends, row, column)
        start, end = trim(data, start, end)
        if (end - start > 2) & (byte_at(data, max(end - 2, 0)) == POINT) & (byte_at(data, max(end - 1, 0)) == ZERO):
            end -= 2  # as pandas re-saves a column of integers with a gap in it
        state, last = U64(end - start) * GOLDEN, max(end - 8, start)
        for at in range(start, last, 8):
            state = _mixed(state ^ word_at(data, at))
        state = _mixed(_mixed(state ^ short_word(data, last, end)) * GOLDEN)
        out[row] = (state & ~CELL_MASK) | (out[row] >> U64(64 - CELL_BITS)) if start < end else U64(0)
