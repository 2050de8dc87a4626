"""Hashes and parses a tile of texts, a group of them at a time in the lanes of a vector.

Each array has room for a whole tile. `starts` and `sizes` are as `load_bounds` leaves them.
"""

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import TOP_BITS, is_long_and_normal, marks_in, may_be_keyword, short_number
from onlinectr.logs.hashing import BLOCK, absorb, finish, padding
from onlinectr.native.bytes import lowest_bit, scratch
from onlinectr.native.integers import (
    GROUP,
    Integers,
    choose,
    gather_words,
    lane_numbers,
    lanes_set,
    largest,
    load_group,
    repeated,
    store_group,
)
from onlinectr.native.jit import I64, U32, U64, inline
from onlinectr.native.scanning import low_bits

TILE = 64  # texts, one for each bit of a mask
WORD = 2 * BLOCK
LONGEST = 1 << 12  # bytes of a text that are hashed in parallel with others
EMPTY = 10**8  # in place of the number in an empty text


@inline
def load_bounds(own_starts: Array, own_ends: Array, count: int, starts: Array, sizes: Array) -> None:
    """Fill `starts` and `sizes`, with empty texts in the rest of the last group."""
    for first in range(0, count, GROUP):
        start, present = load_group(own_starts, first), repeated(count - first) > lane_numbers()
        store_group(starts, first, start & present)
        store_group(sizes, first, (load_group(own_ends, first) - start) & present)


@inline
def hash_texts(data: Array, starts: Array, sizes: Array, count: int, point: int, hashes: Array) -> U64:
    """Replace each seed in `hashes` by its text's hash. Returns a mask of those that need `hash_value` instead."""
    longest, places, pending = _bytes_to_hash(sizes, count), scratch(GROUP, U32), U64(0)
    for first in range(0, count, GROUP):
        size = load_group(sizes, first)
        low, high = gather_words(data, starts, first)
        state, marks = _take_block(load_group(hashes, first), may_be_keyword(low), low, size, True)
        if longest > BLOCK:
            state, marks = _take_block(state, marks, high, size - BLOCK, False)
            for at in range(WORD, longest, WORD):
                store_group(places, 0, load_group(starts, first) + min(size, at))
                low, high = gather_words(data, places, 0)
                state, marks = _take_block(state, marks, low, size - at, False)
                if at + BLOCK < longest:
                    state, marks = _take_block(state, marks, high, size - (at + BLOCK), False)
        store_group(hashes, first, finish(state, size))
        pending |= lanes_set(marks & TOP_BITS | max(size - longest, 0)) << U64(first)
    pending &= low_bits(count)
    doubtful = pending if longest > WORD else U64(0)  # a long text with marks, such as a URL, is seldom a number
    while doubtful:
        i, doubtful = U64(lowest_bit(doubtful)), doubtful & (doubtful - U64(1))
        start = I64(starts[i])
        is_final = is_long_and_normal(data, start, start + I64(sizes[i]), point) & (sizes[i] <= longest)
        pending ^= U64(is_final) << i
    return pending


@inline
def _bytes_to_hash(sizes: Array, count: int) -> int:
    """The longest text's size, unless that is far above the mean, and would hold up the whole tile."""
    most = repeated(0)
    for first in range(0, count, GROUP):
        most = max(most, load_group(sizes, first))
    longest = largest(most)
    if longest <= 2 * WORD:
        return longest
    total = 0
    for i in range(count):
        total += sizes[i]
    return min(longest, 2 * WORD + 3 * total // count, LONGEST)


@inline
def _take_block(state: Integers, marks: Integers, block: Integers, rest: Integers, is_first: bool) -> tuple:
    """Returns the new state and marks."""
    pad = padding(rest)
    return absorb(state, block & ~pad, rest), marks | marks_in(block | pad, is_first)


@inline
def hash_codes(codes: Array, sizes: Array, count: int, seed: U32) -> None:
    """Replace each code by its hash. Its size is CODE_SIZE, or 0 if it is missing."""
    for first in range(0, count, GROUP):
        size = load_group(sizes, first)
        code = load_group(codes, first) & ~padding(size)
        store_group(codes, first, finish(absorb(repeated(seed), code, size), size))


@inline
def parse_digits(data: Array, starts: Array, sizes: Array, count: int, most: int, numbers: Array) -> U64:
    """Read each text as up to eight digits. Returns a mask of those that are something else, or above `most`."""
    others = U64(0)
    for first in range(0, count, GROUP):
        low, high = gather_words(data, starts, first)
        size = load_group(sizes, first)
        number, faults = short_number(low, high, size)
        number = choose(size == 0, EMPTY, number)
        store_group(numbers, first, number)
        others |= lanes_set(faults | (number > most)) << U64(first)
    return others & low_bits(count)
