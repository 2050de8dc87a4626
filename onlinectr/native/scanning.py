"""Searches of text by masks of 64 bytes."""

import numpy as np

from onlinectr.native.bytes import COPIES, count_bits, differences, lowest_bit, matches, store_copies, store_lowest_bits
from onlinectr.native.jit import U64, inline

OVERSHOOT = 16  # entries that `write_positions` and `fill` may write past their last


@inline
def find(data: np.ndarray, at: int, end: int, wanted: tuple[int, ...]) -> int:
    """The position of the first wanted byte, or `end`."""
    while True:
        marks = matches(data, at, wanted)
        if marks or at + 64 >= end:  # a branch, so that the next load needn't wait for this mask
            return min(at + lowest_bit(marks), end)
        at += 64


@inline
def write_positions(mask: U64, at: int, out: np.ndarray, first: int) -> int:
    """Append the positions that a mask marks, counted from `at`, to `out[:first]`. Returns the new length.

    It writes many at a time, since a branch for each would often be mispredicted.
    """
    last = first + count_bits(mask)
    while mask:
        mask, written = store_lowest_bits(mask, at, out, first)
        first += written
    return last


@inline
def fill(out: np.ndarray, first: int, last: int, value: float) -> None:
    """`out[first:last] = value`, in whole vectors."""
    for at in range(first, last, COPIES):
        store_copies(value, out, at)


@inline
def is_same(data: np.ndarray, one: int, other: int, size: int) -> bool:
    """Whether the text at two positions is the same."""
    same = True
    for at in range(0, size, 64):
        same &= not differences(data, one + at, other + at) & low_bits(size - at)
    return same


@inline
def low_bits(count: int) -> U64:
    return ~U64(0) if count >= 64 else (U64(1) << U64(count)) - U64(1)
