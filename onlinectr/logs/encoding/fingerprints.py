"""A row's fingerprint: 64 bits by which the same row is known again, in any format and any order of columns.

The high bits hash the row's id, and the low `CELL_BITS` everything that is learned from the row. In a log without an id
column, the high bits hash the latter too. In one with ids, only the lowest `FEATURE_BITS` depend on the features, so
that a row can be known by the rest once the model's columns have changed.

A row whose id is missing has the fingerprint 0. The encoder makes them a tile at a time, while the rows are in
the cache.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import POINT, ZERO, short_word, trim
from onlinectr.native.bytes import byte_at, float_bits, word_at
from onlinectr.native.jit import U32, U64, inline, kernel

CELL_BITS = 16
CELL_MASK = U64((1 << CELL_BITS) - 1)
FEATURE_BITS = 10
FEATURE_MASK = U64((1 << FEATURE_BITS) - 1)
DUPLICATE = U64(1)  # in place of the fingerprint of a row that was found to be one before a join
GOLDEN, MIXER = U64(0x9E3779B97F4A7C15), U64(0xD6E8FEB86659FD93)


@inline
def _mixed(word: U64) -> U64:
    """0 gives 0."""
    word = (word ^ (word >> U64(32))) * MIXER
    return word ^ (word >> U64(29))


@inline
def hash_number(number: float) -> U32:
    """In single precision, which a frame's float32 and the same value in a dict have in common. NaN gives 0."""
    return U32(_mixed(float_bits(np.float64(np.float32(number))))) if number == number else U32(0)


@inline
def hash_id(data: Array, start: int, end: int) -> U64:
    """0 only for a missing one."""
    start, end = trim(data, start, end)
    if end - start > 2 and (byte_at(data, end - 2) << 8 | byte_at(data, end - 1)) == POINT << 8 | ZERO:
        end -= 2  # as pandas re-saves a column of integers with a gap in it
    if end - start <= 8:
        return _mixed(short_word(data, start, end)) * GOLDEN
    state = U64(end - start) * GOLDEN
    while start < end - 8:
        state, start = _mixed(state ^ word_at(data, start)), start + 8
    return _mixed(state ^ word_at(data, end - 8)) * GOLDEN


@inline
def fingerprint(features: U32, clicks: float, impressions: float, time: float, row_id: U64, has_id: bool) -> U64:
    """`features` is the sum of the hashes of the row's fields and numbers. A weight may change, and is left out."""
    outcome = float_bits(clicks + 0.0) + float_bits(impressions) * GOLDEN
    moment = float_bits(time) if time == time else U64(0)
    event = _mixed(_mixed(outcome) + moment) * GOLDEN
    cells = _mixed(event + U64(features)) * GOLDEN
    event_bits = (event >> U64(64 - CELL_BITS)) & ~FEATURE_MASK
    feature_bits = max(cells >> U64(64 - FEATURE_BITS), U64(1))  # 0 stands for any features
    with_id = (row_id & ~CELL_MASK) | event_bits | feature_bits if row_id else U64(0)
    return with_id if has_id else cells


@kernel
def add_items(starts: Array, hashes: Array, values: Array, has_id: bool, fingerprints: Array) -> None:
    """Mix in the rows' lists."""
    mask = FEATURE_MASK if has_id else ~U64(0)
    for row in range(len(fingerprints)):
        total = U32(0)
        for item in range(U64(starts[row]), U64(starts[row + 1])):
            total = U32(total + hashes[item] * hash_number(values[item]))
        if fingerprints[row]:
            fingerprints[row] ^= _mixed(U64(total)) & mask
            fingerprints[row] |= U64(fingerprints[row] & mask == 0)
