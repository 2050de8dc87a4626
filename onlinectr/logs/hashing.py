"""Feature hashing: MurmurHash3 (x86, 32 bits), seeded by the field's name. See docs/hashing.md."""

import mmh3
import numpy as np

from onlinectr.batch import Array
from onlinectr.native.bytes import float_bits, word_at
from onlinectr.native.jit import U32, U64, inline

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
def _rotate(x: U32, by: int) -> U32:
    return U32(U32(x << U32(by)) | U32(x >> U32(32 - by)))


@inline
def _scramble(block: U32) -> U32:
    return U32(_rotate(U32(block * U32(0xCC9E2D51)), 15) * U32(0x1B873593))


@inline
def _absorb(state: U32, scrambled: U32) -> U32:
    return U32(_rotate(U32(state ^ scrambled), 13) * U32(5) + U32(0xE6546B64))


@inline
def _finish(state: U32, size: U32) -> U32:
    state = U32(state ^ size)
    state = U32(U32(state ^ (state >> U32(16))) * U32(0x85EBCA6B))
    state = U32(U32(state ^ (state >> U32(13))) * U32(0xC2B2AE35))
    return U32(state ^ (state >> U32(16)))


@inline
def absorb_word(state: U32, low: U32, high: U32) -> U32:
    return _absorb(_absorb(state, _scramble(low)), _scramble(high))


@inline
def before_last_word(size: U32) -> U32:
    """How many of a text's bytes go through `absorb_word`."""
    return U32(U32(size - U32(size > U32(0))) & U32(0xFFFFFFF8))


@inline
def hash_last_word(state: U32, low: U32, high: U32, rest: U32, size: U32) -> U32:
    """The hash of a text, given its last `rest` bytes padded with zeros. It is branch-free, so loops vectorise."""
    first, second = _scramble(low), _scramble(high)
    state = _absorb(state, first) if rest >= U32(4) else U32(state ^ first)
    state = _absorb(state, second) if rest >= U32(8) else U32(state ^ second)
    return _finish(state, size)


@inline
def hash_text(data: Array, start: int, end: int, seed: U32) -> U32:
    state, last = seed, start + before_last_word(U32(end - start))
    for at in range(start, last, 8):
        word = word_at(data, at)
        state = absorb_word(state, U32(word), U32(word >> U64(32)))
    word = word_at(data, last) & (~U64(0) >> U64(64 - 8 * (end - last))) if end > start else U64(0)
    return hash_last_word(state, U32(word), U32(word >> U64(32)), U32(end - last), U32(end - start))
