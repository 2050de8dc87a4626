"""The one kernel that turns located cells into a batch's arrays, whatever format they came in.

It takes a tile of rows at a time, so that their text stays in the L1 cache, and goes through them column by column,
so that each loop does one thing and its branches are predictable.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.durations import read_duration
from onlinectr.logs.encoding.fingerprints import fingerprint, hash_id, hash_number
from onlinectr.logs.encoding.formatted import PLAIN_SIZE, write_plain
from onlinectr.logs.encoding.tiled_texts import EMPTY, TILE, hash_codes, hash_texts, load_bounds, parse_digits
from onlinectr.logs.encoding.times import SPREADSHEET, read_time
from onlinectr.logs.encoding.values import (
    INVALID,
    POINT,
    ZERO,
    hash_value,
    parse_label,
    parse_number,
    short_word,
)
from onlinectr.logs.hashing import CODE_SIZE, bin_of, hour_of
from onlinectr.native.bytes import byte_at, lowest_bit, matches, scratch, single_bits, word_at
from onlinectr.native.integers import GROUP, choose, load_group, store_group
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.scanning import low_bits
from onlinectr.native.transposing import transpose
from onlinectr.native.vectors import prefetch, window

NO_TEXT = ~U64(0)
MIN_RATE = 1e-6  # of --negative-rate
MAX_WEIGHT = 1e15  # a weight or count past this is a mistake, and its square would overflow a float32

# A step reads one column. Those before LABEL fill a field. A cell that can't be read makes a bad row, except that
# LOOSE_BIN takes it for a missing number, and LOOSE_HOUR for a category.
VALUE, BIN, LOOSE_BIN, HOUR, LOOSE_HOUR, LABEL, CLICKS, IMPRESSIONS, WEIGHT, NEGATIVE_RATE, ID, SKIP = range(12)
STEP = np.dtype(
    [
        *((name, "u4") for name in ("kind", "column", "field", "number", "seed", "shift")),
        ("aliases", "u4", 4),  # a hash and the one that replaces it, twice
    ]
)
VALID, MINUS_ONE = -1, -2  # in place of a step that failed; the second is for a valid row with the label -1


class Recipe(NamedTuple):
    steps: Array  # STEP, with CLICKS before IMPRESSIONS, and a column's LOOSE_BIN just before its VALUE
    point: int  # a decimal mark that is allowed beside the full stop
    time_style: int
    negative_rate: float  # for the rows that have none of their own
    normalisation: int  # as in `Schema`
    blank: int  # the sum of the hashes of a row without any value, so that an absent column changes no fingerprint


class Encoded(NamedTuple):
    """The arrays of `Batch`."""

    hashes: Array
    numbers: Array
    labels: Array  # on entry, 0 or a label that --positive has already decided
    weights: Array
    times: Array  # on entry, NaN or a time that strptime has already parsed
    errors: Array  # int32 [rows]: the step that failed, VALID or MINUS_ONE
    counts: Array  # float64 [rows, 2]: clicks and impressions as written; without rows unless the log is aggregated
    fingerprints: Array  # without rows unless they are wanted


def tile_for(columns: int, fields: int) -> Array:
    """Room for a tile's starts, ends and hashes, each by column."""
    return np.empty((3, max(columns, fields), TILE), np.int32)


@kernel
def encode(recipe: Recipe, data: Array, starts: Array, ends: Array, tile: Array, out: Encoded) -> int:
    """Fill `out`, and return the number of rows that aren't VALID. `starts` and `ends` are C-contiguous."""
    firsts, sizes = scratch(TILE, U32), scratch(TILE, U32)
    tile_starts, tile_ends, tile_hashes = tile[0], tile[1], tile[2]
    numbers, hashes, plain = scratch(TILE, np.float64), scratch(TILE, U32), scratch(PLAIN_SIZE, np.uint8)
    clicks, counts, weights = scratch(TILE, np.float64), scratch(TILE, np.float64), scratch(TILE, np.float64)
    rates = scratch(TILE, np.float64)
    sums, ids, has_id = scratch(TILE, U32), scratch(TILE, U64), False
    unusual, share = 0, -(-TILE // max(len(recipe.steps), 1))  # each step prefetches its share of the next tile
    for top in range(0, len(starts), TILE):
        rows = min(TILE, len(starts) - top)
        formatted = fractions = U64(0)  # masks of cells, which a LOOSE_BIN leaves for its column's VALUE
        transpose(starts[top:], tile_starts, rows, starts.shape[1])
        transpose(ends[top:], tile_ends, rows, starts.shape[1])
        errors = window(out.errors, top, rows)
        for i in range(rows):
            clicks[i] = out.labels[U64(top + i)]
        for i in range(rows):
            counts[i], weights[i], errors[i] = 1, 1, VALID
            rates[i] = recipe.negative_rate
            sums[i], ids[i] = -recipe.blank, 0
        for index in range(len(recipe.steps)):
            step = recipe.steps[index]
            kind, column, field, seed, shift = step.kind, step.column, step.field, step.seed, step.shift
            if kind == SKIP:
                continue
            _prefetch_rows(data, starts, ends, out.hashes, top + TILE + index * share, share)
            load_bounds(tile_starts[column], tile_ends[column], rows, firsts, sizes)
            _prefetch_column(data, I64(firsts[0]), I64(firsts[U64(rows - 1)]))
            if kind == ID:
                has_id = True
                for i in range(rows):
                    ids[i] = hash_id(data, I64(firsts[i]), I64(firsts[i]) + sizes[i])
                continue
            pending = U64(0)  # cells for `hash_value`
            if kind != VALUE:
                timed = (kind == HOUR) | (kind == LOOSE_HOUR)
                if timed:
                    _read_times(data, firsts, sizes, recipe, window(out.times, top, rows), numbers)
                    formatted = fractions = U64(0)
                else:
                    formatted = _read_numbers(data, firsts, sizes, rows, kind, recipe, numbers)
                    formatted *= U64(kind == LOOSE_BIN)
                    fractions = _fractions(numbers, rows) if kind == LOOSE_BIN and recipe.normalisation > 2 else U64(0)
                if kind == NEGATIVE_RATE:
                    _check_rates(numbers, rows, rates)
                elif kind >= LABEL:
                    outcomes = counts if kind == IMPRESSIONS else weights if kind == WEIGHT else clicks
                    _check_outcomes(numbers, rows, kind, step.number, clicks, outcomes)
                invalid = False
                for i in range(rows):
                    invalid |= numbers[i] == INVALID
                for i in range(rows if invalid else 0):
                    if numbers[i] == INVALID:
                        numbers[i], start = math.nan, I64(firsts[i])
                        if kind == LOOSE_HOUR and not _is_ambiguous_time(data, start, start + sizes[i]):
                            pending, out.times[U64(top + i)] = pending | U64(1) << U64(i), math.nan
                        elif kind != LOOSE_BIN and errors[i] == VALID:
                            errors[i] = index
                if kind >= LABEL:
                    continue
                for i in range(rows):
                    hashes[i], sizes[i] = bin_of(numbers[i], shift), CODE_SIZE * (numbers[i] == numbers[i])
                if timed:
                    for i in range(rows):
                        hashes[i] = hour_of(numbers[i])
                else:
                    number = step.number
                    for i in range(rows):
                        out.numbers[U64(top + i), number] = numbers[i]
                    for i in range(rows if len(out.fingerprints) else 0):
                        sums[i] += hash_number(numbers[i])
                hash_codes(hashes, sizes, rows, seed)
            else:
                for i in range(TILE):
                    hashes[i] = seed
                pending = (hash_texts(data, firsts, sizes, rows, recipe.point, hashes) | formatted) & ~fractions
                if fractions:
                    _hash_fractions(numbers, fractions, seed, hashes)
            known, known_hash = NO_TEXT, U32(0)
            while pending:
                i, pending = lowest_bit(pending), pending & (pending - U64(1))
                start, end = I64(tile_starts[column, U64(i)]), I64(tile_ends[column, U64(i)])
                short = _short_text(data, start, end)
                if (short == known) & (short != NO_TEXT):
                    hashes[U64(i)] = known_hash
                    continue
                size = write_plain(data, start, end, recipe.point, plain) if formatted >> U64(i) & U64(1) else 0
                text, start, end = (plain, 0, size) if size > 0 else (data, start, end)
                known, known_hash = short, hash_value(text, start, end, seed, recipe.point, recipe.normalisation)
                hashes[U64(i)] = known_hash
            if kind == VALUE:
                formatted = fractions = U64(0)
            _store_field(hashes, rows, step.aliases, tile_hashes[field], sums)
        transpose(tile_hashes, out.hashes[top:], out.hashes.shape[1], rows)
        for i in range(rows if len(out.counts) else 0):
            out.counts[U64(top + i), 0], out.counts[U64(top + i), 1] = clicks[i], counts[i]
        for i in range(rows):
            errors[i] = MINUS_ONE if (errors[i] == VALID) & (clicks[i] < 0) else errors[i]
            unusual += errors[i] != VALID
        for i in range(rows):
            clicked = min(max(clicks[i], 0.0), counts[i])
            real = clicked + (counts[i] - clicked) / rates[i]
            out.labels[U64(top + i)] = clicked / real if real > 0 else 0
            out.weights[U64(top + i)] = min(weights[i] * real, MAX_WEIGHT)
        for i in range(rows if len(out.fingerprints) else 0):
            row, clicked = U64(top + i), max(clicks[i], 0.0)
            out.fingerprints[row] = fingerprint(sums[i], clicked, counts[i], out.times[row], ids[i], has_id)
    return unusual


@inline
def _store_field(hashes: Array, rows: int, aliases: Array, field: Array, sums: Array) -> None:
    """Copy the hashes or their aliases, and add them to the rows' sums."""
    true, one, false, zero = aliases[0], aliases[1], aliases[2], aliases[3]
    for first in range(0, rows, GROUP):
        hashed = load_group(hashes, first)
        hashed = choose(hashed == true, one, choose(hashed == false, zero, hashed))
        store_group(field, first, hashed)
        store_group(sums, first, load_group(sums, first) + hashed)


@inline
def _fractions(numbers: Array, rows: int) -> U64:
    """A mask of the numbers that aren't whole."""
    flags = scratch(TILE, np.uint8)
    for i in range(rows):
        flags[i] = np.floor(numbers[i]) < numbers[i]
    return matches(flags, 0, (1,)) & low_bits(rows)


@inline
def _hash_fractions(numbers: Array, mask: U64, seed: U32, hashes: Array) -> None:
    """Hash these numbers' bits, not their text, so that a float32 is one category however many digits it got."""
    codes, sizes = scratch(TILE, U32), scratch(TILE, U32)
    for i in range(TILE):
        codes[i], sizes[i] = single_bits(numbers[i]), CODE_SIZE
    hash_codes(codes, sizes, TILE, seed)
    while mask:
        i, mask = U64(lowest_bit(mask)), mask & (mask - U64(1))
        hashes[i] = codes[i]


@inline
def _check_outcomes(numbers: Array, rows: int, kind: int, default: int, clicks: Array, outcomes: Array) -> None:
    """Copy labels, counts or weights to `outcomes`, after marking those that are out of range as INVALID.

    An empty count is 0, and an empty weight the `default` unless that is 0. Fewer impressions than clicks must be
    written, and whole, since 2.196 may stand for 2,196.
    """
    least, optional = -1.0 if kind == LABEL else 0.0, (kind == CLICKS) | (kind == IMPRESSIONS) | (default > 0)
    for i in range(rows):
        number = float(default) if optional & (numbers[i] != numbers[i]) else numbers[i]
        doubtful = (kind == IMPRESSIONS) & (number < clicks[i]) & (numbers[i] != np.floor(number))
        outcomes[i] = numbers[i] = number if (least <= number <= MAX_WEIGHT) & ~doubtful else INVALID


@inline
def _check_rates(numbers: Array, rows: int, rates: Array) -> None:
    """Copy the numbers that aren't missing to `rates`, or mark them as INVALID if they are out of range."""
    for i in range(rows):
        if MIN_RATE <= numbers[i] <= 1:
            rates[i] = numbers[i]
        elif not math.isnan(numbers[i]):
            numbers[i] = INVALID


@inline
def _prefetch_rows(data: Array, starts: Array, ends: Array, hashes: Array, first: int, rows: int) -> None:
    """Prefetch some rows while the arithmetic goes on. A tile would otherwise start by waiting for memory."""
    last = first + rows
    if last < len(starts):
        for at in range(first * starts.shape[1], last * starts.shape[1], 16):
            prefetch(starts, at)
            prefetch(ends, at)
            prefetch(hashes, at - first * (starts.shape[1] - hashes.shape[1]))
        for at in range(I64(starts[first, 0]), min(I64(starts[last, 0]), starts[first, 0] + 2048), 64):
            prefetch(data, at)


@inline
def _prefetch_column(data: Array, first: int, last: int) -> None:
    """Where a tile's cells of one column lie together, as Arrow's do, those of the next tile follow them."""
    for at in range(0, last - first if last - first < 2048 else 0, 64):
        prefetch(data, last + at)


@inline
def cell_bounds(starts: Array, ends: Array, row: int, column: int) -> tuple[int, int]:
    at = U64(row * starts.shape[1] + column)  # one index for both saves an instruction in the hottest loop
    return I64(starts.flat[at]), I64(ends.flat[at])


@inline
def _read_numbers(
    data: Array, starts: Array, sizes: Array, rows: int, kind: int, recipe: Recipe, numbers: Array
) -> U64:
    """Returns a mask of the numbers that may not be written in their shortest form."""
    whole, plain, formatted = scratch(TILE, np.int32), scratch(PLAIN_SIZE, np.uint8), U64(0)
    lenient = (kind == CLICKS) | (kind == IMPRESSIONS) | ((kind < LABEL) & (recipe.normalisation > 1))
    rest = parse_digits(data, starts, sizes, rows, 1 if kind == LABEL else EMPTY, whole)
    for i in range(rows):
        numbers[i] = math.nan if whole[i] == EMPTY else whole[i]
    point, known, known_row = recipe.point, NO_TEXT, U64(0)
    while rest:
        i, rest = U64(lowest_bit(rest)), rest & (rest - U64(1))
        start, end = I64(starts[i]), I64(starts[i]) + sizes[i]
        short = _short_text(data, start, end)
        if (short == known) & (short != NO_TEXT):
            numbers[i], formatted = numbers[known_row], formatted | (formatted >> known_row & U64(1)) << i
            continue
        known, known_row = short, i
        number = parse_label(data, start, end, point) if kind == LABEL else parse_number(data, start, end, point)
        size = write_plain(data, start, end, point, plain) if lenient & (number == INVALID) else -1
        if size >= 0:
            number, formatted = parse_number(plain, I64(0), size, I64(POINT)), formatted | U64(1) << i
        elif (number == INVALID) & (kind < LABEL) & (recipe.normalisation > 2):
            number = read_duration(data, start, end)
        elif lenient and abs(number) < INVALID and number != np.floor(number):
            formatted |= U64(byte_at(data, end - 1) <= ZERO) << i  # it ends in a zero or in padding
        numbers[i] = number
    return formatted


@inline
def _short_text(data: Array, start: int, end: int) -> U64:
    """A cell of under eight bytes as one integer, so that a run of cells such as 0.0 is read once; else NO_TEXT."""
    return short_word(data, start, end) | U64(end - start) << U64(56) if end - start < 8 else NO_TEXT


@inline
def _read_times(data: Array, starts: Array, sizes: Array, recipe: Recipe, out: Array, times: Array) -> None:
    time, known, known_size = math.nan, I64(0), I64(0)
    for i in range(len(out)):
        start, size = I64(starts[i]), I64(sizes[i])
        if out[i] == out[i]:
            time, known_size = out[i], -1
        elif size != known_size or not same_text(data, start, known, size):  # times repeat
            time = read_time(data, start, start + size, recipe.time_style, recipe.normalisation > 1)
            known, known_size = start, size
        out[i] = times[i] = time


@inline
def _is_ambiguous_time(data: Array, start: int, end: int) -> bool:
    """Whether a cell that isn't read as a time would be in some other style, as 01/02/2014 would."""
    found = False
    for style in range(SPREADSHEET):
        found |= read_time(data, start, end, style, True) != INVALID
    return found


@inline
def same_text(data: Array, one: int, other: int, size: int) -> bool:
    while size > 8:
        size -= 8
        if word_at(data, one + size) != word_at(data, other + size):
            return False
    return short_word(data, one, one + size) == short_word(data, other, other + size)
