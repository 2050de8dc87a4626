"""Feature hashing: MurmurHash3 (x86, 32 bits), seeded by the field's name. See docs/hashing.md."""

import mmh3
import numpy as np

from onlinectr.batch import Array
from onlinectr.native.bytes import float_bits, word_at
from onlinectr.native.integers import Integers, choose, scalar, single
from onlinectr.native.jit import U32, U64, inline

BLOCK = 4  # bytes that are hashed at a time
CODE_SIZE = 4  # a bin or an hour is hashed as a little-endian integer of this many bytes


def seed_of(name: str) -> int:
    """The seed of a field, by `Field.name`, or of a multi-valued column."""
    return mmh3.hash(name.encode(), 0, signed=False)


def hash_of(name: str, value: bytes | int) -> int:
    """The hash of a field's normalised text, or of its bin or hour. A missing value is the empty text."""
    text = value if isinstance(value, bytes) else value.to_bytes(CODE_SIZE, "little")
    return mmh3.hash(text, seed_of(name), signed=False)


@inline
def bin_of(number: float, shift: int) -> U64:
    """A number's sign, exponent and first bits of mantissa."""
    return float_bits(number + 0.0) >> U64(shift)  # the sum makes -0.0 plain zero


@inline
def hour_of(time: float) -> U64:
    hours = np.floor(time / 3600) if time == time else 0.0
    return U64(np.int32(hours - 24 * np.floor(hours / 24)))


@inline
def _rotate(x: Integers, by: int) -> Integers:
    return x << by | x >> (32 - by)


@inline
def absorb(state: Integers, block: Integers, rest: Integers) -> Integers:
    """Take in the next block, padded with zeros, of a text with `rest` bytes to go. One past its end does nothing."""
    state = state ^ _rotate(block * 0xCC9E2D51, 15) * 0x1B873593
    return choose(rest > BLOCK - 1, _rotate(state, 13) * 5 + 0xE6546B64, state)


@inline
def padding(rest: Integers) -> Integers:
    """Ones in those bytes of a block that lie past its text's end."""
    ones = rest | -1
    return ones << max(rest * 8, 0)


@inline
def finish(state: Integers, size: Integers) -> Integers:
    state = state ^ size
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16


@inline
def hash_text(data: Array, start: int, end: int, seed: U32) -> U32:
    state, last = single(seed), end - (end - start) % BLOCK
    for at in range(start, last, BLOCK):
        state = absorb(state, single(word_at(data, at)), single(BLOCK))
    rest = single(end - last)
    state = absorb(state, single(word_at(data, last)) & ~padding(rest), rest)
    return scalar(finish(state, single(end - start)))
