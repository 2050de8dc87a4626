"""Searches of text by masks of 64 bytes."""

import numpy as np

from onlinectr.native.bytes import differences, lowest_bit, matches
from onlinectr.native.jit import U64, inline


@inline
def find(data: np.ndarray, at: int, end: int, wanted: tuple[int, ...]) -> int:
    """The position of the first wanted byte, or `end`."""
    while True:
        marks = matches(data, at, wanted)
        if marks or at + 64 >= end:  # a branch, so that the next load needn't wait for this mask
            return min(at + lowest_bit(marks), end)
        at += 64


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
