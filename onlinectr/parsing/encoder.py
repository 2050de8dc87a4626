"""The one kernel that turns located cells into a batch's arrays, whatever format they came in.

It takes a few rows at a time, so that their text stays in the nearest cache, and goes through them column by column,
so that each loop does one thing and its branches are predictable.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.hashing import CODE_SIZE, bin_of, hash_short
from onlinectr.native.bytes import byte_at, scratch, word_at
from onlinectr.native.jit import inline, kernel
from onlinectr.parsing.times import read_time
from onlinectr.parsing.values import (
    JUNK,
    ZERO,
    hash_value,
    may_need_tidying,
    read_number,
    short_word,
    spelled_label,
    spelled_number,
)

U32, U64 = np.uint32, np.uint64
TILE = 64
HEAVIEST = 1e15  # a weight or count past this is a mistake, and its square would overflow a float32

# A step reads one column. Those up to HOUR fill a field. A LOOSE_BIN takes text for a missing number, not for a flaw.
VALUE, BIN, LOOSE_BIN, HOUR, LABEL, CLICKS, IMPRESSIONS, WEIGHT = range(8)
STEP = np.dtype([("kind", "i4"), ("column", "u4"), ("field", "u4"), ("number", "u4"), ("seed", "u4")])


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
    times: Array  # comes in as NaN, or with a time that is known already
    flaws: Array  # int32 [rows]: the step that failed, or -1


@kernel
def encode(recipe: Recipe, data: Array, starts: Array, ends: Array, out: Encoded) -> int:
    """Fills `out`, and counts the rows with a flaw."""
    words, sizes, hashes = scratch(TILE, U64), scratch(TILE, U32), scratch(TILE, U32)
    untidy, firsts, lasts = scratch(TILE, U32), scratch(TILE, np.int64), scratch(TILE, np.int64)
    clicks, counts, weights = scratch(TILE, np.float64), scratch(TILE, np.float64), scratch(TILE, np.float64)
    flawed = 0
    for top in range(0, len(starts), TILE):
        rows = min(TILE, len(starts) - top)
        for i in range(rows):
            clicks[i], counts[i], weights[i], out.flaws[U64(top + i)] = 0, 1, 1, -1
        for index in range(len(recipe.steps)):
            step = recipe.steps[index]
            kind, column, field, seed = step.kind, step.column, step.field, step.seed
            if kind == VALUE:
                for i in range(rows):
                    start, end = starts[U64(top + i), column], ends[U64(top + i), column]
                    words[i], sizes[i] = short_word(data, start, end), end - start
            else:
                for i in range(rows):
                    firsts[i], lasts[i] = starts[U64(top + i), column], ends[U64(top + i), column]
                if kind == HOUR:
                    _read_hours(data, firsts, lasts, recipe.time_style, out.times[top : top + rows], words, sizes)
                for i in range(rows):
                    row = U64(top + i)
                    if kind <= LOOSE_BIN:
                        number = read_number(data, firsts[i], lasts[i], recipe.point)
                        sound = number != JUNK or kind == LOOSE_BIN
                        out.numbers[row, step.number] = number = number if number != JUNK else math.nan
                        words[i], sizes[i] = bin_of(number) * U64(number == number), CODE_SIZE * (number == number)
                    elif kind == HOUR:
                        sound = out.times[row] != JUNK
                    elif kind == LABEL:
                        clicks[i] = byte_at(data, firsts[i]) - ZERO
                        if (lasts[i] - firsts[i] != 1) | (U64(byte_at(data, firsts[i]) - ZERO) > U64(1)):
                            clicks[i] = spelled_label(data, firsts[i], lasts[i], recipe.point)
                        sound = clicks[i] != JUNK
                    else:
                        number = spelled_number(data, firsts[i], lasts[i], recipe.point)
                        sound = (clicks[i] if kind == IMPRESSIONS else 0) <= number <= HEAVIEST
                        (clicks if kind == CLICKS else counts if kind == IMPRESSIONS else weights)[i] = number
                    if not sound and out.flaws[row] < 0:
                        out.flaws[row] = index
                        flawed += 1
            if kind <= HOUR:
                any_untidy = _hash_words(words, sizes, rows, seed, hashes, untidy)
                if kind == VALUE and any_untidy:
                    for i in range(rows):
                        if untidy[i]:
                            start, end = np.int64(starts[U64(top + i), column]), np.int64(ends[U64(top + i), column])
                            hashes[i] = hash_value(data, start, end, seed, recipe.point)
                for i in range(rows):
                    out.hashes[U64(top + i), field] = hashes[i]
        for i in range(rows):
            real = clicks[i] + (counts[i] - clicks[i]) / recipe.negative_rate
            out.labels[U64(top + i)] = clicks[i] / real if real > 0 else 0
            out.weights[U64(top + i)] = min(weights[i] * real, HEAVIEST)
    return flawed


@inline
def _hash_words(words: Array, sizes: Array, rows: int, seed: U32, hashes: Array, untidy: Array) -> U32:
    any_untidy = U32(0)
    for i in range(rows):
        low, high = U32(words[i]), U32(words[i] >> U64(32))
        hashes[i] = hash_short(low, high, sizes[i], seed)
        untidy[i] = may_need_tidying(low, high, sizes[i])
        any_untidy = U32(any_untidy | untidy[i])
    return any_untidy


@inline
def _read_hours(data: Array, starts: Array, ends: Array, style: int, times: Array, words: Array, sizes: Array) -> None:
    time, hour, known, known_size = math.nan, 0, 0, 0
    for i in range(len(times)):
        start, size = starts[i], ends[i] - starts[i]
        if times[i] == times[i]:
            time, known_size = times[i], -1
        elif size != known_size or not _same_text(data, start, known, size):  # times repeat
            time, known, known_size = read_time(data, start, start + size, style), start, size
        hour = U64(np.int64(time + 100 * 365 * 86400)) // U64(3600) % U64(24) if time < JUNK else U64(0)
        times[i], words[i], sizes[i] = time, hour, CODE_SIZE * (time < JUNK)


@inline
def _same_text(data: Array, one: int, other: int, size: int) -> bool:
    while size > 8:
        size -= 8
        if word_at(data, one + size) != word_at(data, other + size):
            return False
    return short_word(data, one, one + size) == short_word(data, other, other + size)
