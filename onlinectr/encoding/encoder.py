"""The one kernel that turns located cells into a batch's arrays, whatever format they came in.

It takes a tile of rows at a time, so that their text stays in the L1 cache, and goes through them column by column,
so that each loop does one thing and its branches are predictable.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.encoding.times import read_time
from onlinectr.encoding.values import (
    INVALID,
    hash_value,
    is_long_and_normal,
    may_need_normalising,
    parse_label,
    parse_number,
    short_number,
    short_word,
)
from onlinectr.hashing import CODE_SIZE, absorb_word, before_last_word, bin_of, hash_last_word, hour_of
from onlinectr.native.bytes import count_bits, lowest_bit, matches, scratch, word_at
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.vectors import prefetch

TILE = 64  # rows, one for each bit of a mask
MAX_WEIGHT = 1e15  # a weight or count past this is a mistake, and its square would overflow a float32

# A step reads one column. Those up to HOUR fill a field. LOOSE_BIN reads text as a missing number, not an error.
VALUE, BIN, LOOSE_BIN, HOUR, LABEL, CLICKS, IMPRESSIONS, WEIGHT = range(8)
STEP = np.dtype([("kind", "i4"), ("column", "u4"), ("field", "u4"), ("number", "u4"), ("seed", "u4"), ("shift", "u4")])


class Recipe(NamedTuple):
    steps: Array  # STEP, with CLICKS before IMPRESSIONS
    point: int  # a decimal mark that is allowed beside the full stop
    time_style: int
    negative_rate: float


class Encoded(NamedTuple):
    """The arrays of `Batch`."""

    hashes: Array
    numbers: Array
    labels: Array
    weights: Array
    times: Array  # on entry, NaN or a time that strptime has already parsed
    errors: Array  # int32 [rows]: the step that failed, or -1


@kernel
def encode(recipe: Recipe, data: Array, starts: Array, ends: Array, out: Encoded) -> int:
    """Fill `out`, and return the number of invalid rows. `starts` and `ends` are C-contiguous."""
    firsts, sizes, words = scratch(TILE, U32), scratch(TILE, U32), scratch(TILE, U64)
    numbers, hashes = scratch(TILE, np.float64), scratch(TILE, U32)
    clicks, counts, weights = scratch(TILE, np.float64), scratch(TILE, np.float64), scratch(TILE, np.float64)
    bad_rows, share = 0, -(-TILE // max(len(recipe.steps), 1))  # each step prefetches its share of the next tile
    for top in range(0, len(starts), TILE):
        rows = min(TILE, len(starts) - top)
        for i in range(rows):
            clicks[i], counts[i], weights[i], out.errors[U64(top + i)] = 0, 1, 1, -1
        for index in range(len(recipe.steps)):
            step = recipe.steps[index]
            kind, column, field, seed, shift = step.kind, step.column, step.field, step.seed, step.shift
            _prefetch_rows(data, starts, ends, out.hashes, top + TILE + index * share, share)
            for i in range(rows):
                start, end = cell_bounds(starts, ends, top + i, column)
                words[i], sizes[i] = word_at(data, start), end - start
            if kind != VALUE:
                for i in range(rows):
                    firsts[i] = starts[U64(top + i), column]
                if kind == HOUR:
                    _read_times(data, firsts, sizes, recipe.time_style, out.times[top : top + rows], numbers)
                else:
                    _read_numbers(data, firsts, sizes, words, rows, kind, recipe.point, numbers)
                if kind >= LABEL:
                    for i in range(rows):
                        least = clicks[i] if kind == IMPRESSIONS else 0.0
                        numbers[i] = numbers[i] if least <= numbers[i] <= MAX_WEIGHT else INVALID
                    outcomes = counts if kind == IMPRESSIONS else weights if kind == WEIGHT else clicks
                    for i in range(rows):
                        outcomes[i] = numbers[i]
                invalid = False
                for i in range(rows):
                    invalid |= numbers[i] == INVALID
                for i in range(rows if invalid else 0):
                    if numbers[i] == INVALID:
                        numbers[i] = math.nan
                        if kind != LOOSE_BIN and out.errors[U64(top + i)] < 0:
                            out.errors[U64(top + i)] = index
                            bad_rows += 1
                if kind >= LABEL:
                    continue
                for i in range(rows):
                    words[i], sizes[i] = bin_of(numbers[i], shift), CODE_SIZE * (numbers[i] == numbers[i])
                if kind == HOUR:
                    for i in range(rows):
                        words[i] = hour_of(numbers[i])
                else:
                    number = step.number
                    for i in range(rows):
                        out.numbers[U64(top + i), number] = numbers[i]
            pending = _hash_short(words, sizes, rows, seed, hashes)
            if kind == VALUE and count_bits(pending) > TILE // 4:
                pending &= ~_hash_long(data, starts[top : top + rows, column], sizes, seed, recipe.point, hashes)
            while pending and kind == VALUE:
                i, pending = lowest_bit(pending), pending & (pending - U64(1))
                start, end = cell_bounds(starts, ends, top + i, column)
                hashes[U64(i)] = hash_value(data, start, end, seed, recipe.point)
            for i in range(rows):
                out.hashes[U64(top + i), field] = hashes[i]
        for i in range(rows):
            real = clicks[i] + (counts[i] - clicks[i]) / recipe.negative_rate
            out.labels[U64(top + i)] = clicks[i] / real if real > 0 else 0
            out.weights[U64(top + i)] = min(weights[i] * real, MAX_WEIGHT)
    return bad_rows


@inline
def _prefetch_rows(data: Array, starts: Array, ends: Array, hashes: Array, first: int, rows: int) -> None:
    """Prefetch some rows. The hardware prefetcher can't follow a column-by-column access pattern."""
    last = first + rows
    if last < len(starts):
        for at in range(first * starts.shape[1], last * starts.shape[1], 16):
            prefetch(starts, at)
            prefetch(ends, at)
            prefetch(hashes, at - first * (starts.shape[1] - hashes.shape[1]))
        for at in range(I64(starts[first, 0]), min(I64(starts[last, 0]), starts[first, 0] + 2048), 64):
            prefetch(data, at)


@inline
def cell_bounds(starts: Array, ends: Array, row: int, column: int) -> tuple[int, int]:
    at = U64(row * starts.shape[1] + column)  # one index for both saves an instruction in the hottest loop
    return I64(starts.flat[at]), I64(ends.flat[at])


@inline
def _hash_short(words: Array, sizes: Array, rows: int, seed: U32, hashes: Array) -> U64:
    """Hash each cell as if it were short and already normalised. Returns a mask of those that may not be."""
    halves, pending = words.view(U32), scratch(TILE, np.uint8)
    lows, highs = scratch(TILE, U32), scratch(TILE, U32)
    for i in range(rows):
        low_pad, high_pad = _padding(sizes[i])
        low, high = U32(halves[2 * i] | low_pad), U32(halves[2 * i + 1] | high_pad)
        lows[i], highs[i] = low ^ low_pad, high ^ high_pad
        pending[i] = may_need_normalising(low, high, sizes[i])
    for i in range(rows):
        hashes[i] = hash_last_word(seed, lows[i], highs[i], sizes[i], sizes[i])
    return _mask(pending, rows)


@inline
def _hash_long(data: Array, starts: Array, sizes: Array, seed: U32, point: int, hashes: Array) -> U64:
    """Hash cells in parallel, eight bytes at a time. Returns a mask of the long ones whose hashes are final."""
    firsts, lasts = scratch(TILE, U32), scratch(TILE, U32)
    words, done, rows = scratch(TILE, U64), scratch(TILE, np.uint8), len(starts)
    halves, total, longest = words.view(U32), 0, 0
    for i in range(rows):
        hashes[i], lasts[i] = seed, before_last_word(sizes[i])
        total, longest = total + lasts[i], max(longest, lasts[i])
    longest = min(longest, 3 * total // rows)  # one very long cell would hold up the whole tile
    for i in range(rows):
        firsts[i] = start = starts[i]
        done[i] = is_long_and_normal(data, start, start + I64(sizes[i]), point) & (lasts[i] <= longest)
    for at in range(0, longest, 8):
        for i in range(rows):
            words[i] = word_at(data, I64(firsts[i]) + min(at, I64(lasts[i])))
        for i in range(rows):
            absorbed = absorb_word(hashes[i], halves[2 * i], halves[2 * i + 1])
            hashes[i] = absorbed if U32(at) < lasts[i] else hashes[i]
    for i in range(rows):
        words[i] = word_at(data, I64(firsts[i]) + I64(lasts[i]))
    for i in range(rows):
        rest = U32(sizes[i] - lasts[i])
        low_pad, high_pad = _padding(rest)
        low, high = U32(halves[2 * i] & ~low_pad), U32(halves[2 * i + 1] & ~high_pad)
        hashes[i] = hash_last_word(hashes[i], low, high, rest, sizes[i])
    return _mask(done, rows)


@inline
def _padding(size: U32) -> tuple[U32, U32]:
    """Ones in those bytes of a word's two halves that lie past `size`."""
    pad = U32(U32(0xFFFFFFFF) << U32(U32(size << U32(3)) & U32(31)))
    return U32(0) if size >= U32(4) else pad, U32(0) if size >= U32(8) else pad if size >= U32(4) else U32(0xFFFFFFFF)


@inline
def _mask(flags: Array, rows: int) -> U64:
    return matches(flags, 0, (1,)) & (~U64(0) >> U64(TILE - rows))


@inline
def _read_numbers(
    data: Array, starts: Array, sizes: Array, words: Array, rows: int, kind: int, point: int, numbers: Array
) -> None:
    slow = scratch(TILE, np.uint8)
    for i in range(rows):
        number, plain = short_number(words[i], sizes[i])
        numbers[i], slow[i] = number, not (plain & ((kind != LABEL) | (number <= 1)))
    rest = _mask(slow, rows)
    while rest:
        i, rest = U64(lowest_bit(rest)), rest & (rest - U64(1))
        start, end = I64(starts[i]), I64(starts[i]) + sizes[i]
        numbers[i] = parse_label(data, start, end, point) if kind == LABEL else parse_number(data, start, end, point)


@inline
def _read_times(data: Array, starts: Array, sizes: Array, style: int, out: Array, times: Array) -> None:
    time, known, known_size = math.nan, I64(0), I64(0)
    for i in range(len(out)):
        start, size = I64(starts[i]), I64(sizes[i])
        if out[i] == out[i]:
            time, known_size = out[i], -1
        elif size != known_size or not _same_text(data, start, known, size):  # times repeat
            time, known, known_size = read_time(data, start, start + size, style), start, size
        out[i] = times[i] = time


@inline
def _same_text(data: Array, one: int, other: int, size: int) -> bool:
    while size > 8:
        size -= 8
        if word_at(data, one + size) != word_at(data, other + size):
            return False
    return short_word(data, one, one + size) == short_word(data, other, other + size)
