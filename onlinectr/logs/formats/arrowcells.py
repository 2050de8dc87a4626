"""Turns Arrow's columns into rows of cells, with one kernel that reads Arrow's buffers where they lie.

Strings are copied as they are, a dictionary's entries only once, and small integers are written out in vectors. Any
other column is first converted by `as_binary`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import MINUS, ZERO
from onlinectr.logs.formats.arrowtext import as_binary, as_text
from onlinectr.native.addresses import array_at
from onlinectr.native.bytes import PADDING, float_of, scratch
from onlinectr.native.integers import GROUP, Integers, choose, lane_numbers, load_group, store_group, store_words
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.transposing import transpose
from onlinectr.native.vectors import window

TILE = 256  # rows that are located at a time
LOADED = TILE + 1  # offsets
SPARE = 16  # entries past a column's rows in a tile. They also keep columns from competing for the same cache sets
VIEW, INLINE = 16, 12  # bytes of a string's view, and those of its text that fit in it
MOST_TEXT = 1 << 30
NULLS, STRINGS, CODES, VIEWS, SIGNED, UNSIGNED, FLOATS = range(7)

# `values` is the address of a column's offsets, codes, views or numbers, of `width` bytes each, and `first` the index
# of its first row there and in `valid`. `text` is the address of its `size` bytes of text or, for views, of a table of
# such addresses. `entries` is that of the offsets, from 0, of a dictionary with `count` entries.
COLUMN = np.dtype(
    [(name, "i8") for name in ("kind", "values", "width", "first", "valid", "text", "size", "entries", "count")]
)
ABSENT, SIGN = 10**8, 1 << 30  # in a small integer: that it is null or NaN, and that it is negative
OFFSET_WIDTHS = {pa.string(): 4, pa.binary(): 4, pa.large_string(): 8, pa.large_binary(): 8}


def locate_cells(columns: Sequence[pa.Array | None], rows: int) -> tuple[Array, Array, Array] | None:
    """The text, starts and ends of `Cells`, or None if there is too much text. A null is empty."""
    held: list[Any] = []  # whatever the kernel has only the address of
    table = np.array([_describe(column, held) for column in columns], COLUMN)
    bounds = np.empty((2, rows, len(table)), np.int32)
    tile = np.empty((2, len(table), TILE + SPARE), np.int32)
    while (size := int(table["size"].sum())) < MOST_TEXT:
        data = np.empty(size + PADDING, np.uint8)
        if (unfit := write_cells(table, rows, data, tile, bounds)) < 0:
            return data, bounds[0], bounds[1]
        table[unfit] = _describe(as_binary(columns[unfit]), held)
    return None


def _describe(column: pa.Array | None, held: list[Any]) -> tuple[int, ...]:
    """A COLUMN."""
    if column is None or column.null_count == len(column):
        return NULLS, 0, 0, 0, 0, 0, 0, 0, 0
    held.append(column)
    buffers: list[Any] = [*column.buffers(), None]
    kind, rows, (valid, values, *texts) = column.type, len(column), buffers
    where = column.offset, valid.address if column.null_count and valid else 0
    if width := OFFSET_WIDTHS.get(kind):
        return STRINGS, values.address, width, *where, *_text_of(column), 0, 0
    if pa.types.is_integer(kind) or kind == pa.float64():
        number = FLOATS if kind == pa.float64() else SIGNED if pa.types.is_signed_integer(kind) else UNSIGNED
        return number, values.address, kind.byte_width, *where, 0, 8 * (rows + GROUP), 0, 0
    if pa.types.is_dictionary(kind) and len(entries := column.dictionary) <= 2 * rows:
        entries = entries if entries.type in OFFSET_WIDTHS and not entries.null_count else as_text(entries)
        offsets = _offsets(entries)
        held += entries, (own := np.subtract(offsets, offsets[0]).astype(np.int32))
        return (
            CODES,
            values.address,
            kind.index_type.byte_width,
            *where,
            *_text_of(entries),
            own.ctypes.data,
            len(entries),
        )
    if kind in (pa.string_view(), pa.binary_view()):
        held.append(addresses := np.array([text.address if text else 0 for text in texts], np.int64))
        sizes = np.frombuffer(values, np.uint32, 4 * rows, VIEW * column.offset)[::4]
        size = VIEW * rows + (int(sizes.sum()) if any(texts) else 0)
        return VIEWS, values.address, VIEW, *where, addresses.ctypes.data, size, 0, 0
    return _describe(as_binary(column), held)


def _offsets(strings: pa.Array) -> Array:
    width = OFFSET_WIDTHS[strings.type]
    return np.frombuffer(strings.buffers()[1], f"i{width}", len(strings) + 1, width * strings.offset)


def _text_of(strings: pa.Array) -> tuple[int, int]:
    """The address and the size of all their text."""
    offsets, text = _offsets(strings), strings.buffers()[2]
    return (text.address if text else 0) + int(offsets[0]), int(offsets[-1] - offsets[0])


@kernel
def write_cells(columns: Array, rows: int, data: Array, tile: Array, bounds: Array) -> int:
    """Each column gets a part of `data`. Returns -1, or else a column of numbers that aren't all small integers."""
    numbers, valid, bases = scratch(LOADED, np.int64), scratch(TILE, np.uint8), tile[0, :, TILE]
    small = scratch(TILE, np.int32)
    free, base = tile[1, :, TILE], 0  # where each column's next long string goes
    for index, column in enumerate(columns):
        bases[index], free[index] = base, base + VIEW * rows
        if column.kind == STRINGS or column.kind == CODES:
            _copy(array_at(column.text, column.size, np.uint8), data[base:])
        base += column.size
    for top in range(0, rows, TILE):
        count = min(TILE, rows - top)
        for index, column in enumerate(columns):
            starts, ends, base = tile[0, index][:count], tile[1, index][:count], I64(bases[index])
            _load_validity(column, top, valid[:count])
            if column.kind == VIEWS:
                free[index] = _write_views(column, top, valid, data, base, I64(free[index]), starts, ends)
            elif column.kind >= SIGNED:
                _load(column, top, numbers[:count])
                if not _narrow(column.kind, numbers, valid, count, small):
                    return index
                _write_integers(small, data, base + 8 * top, starts, ends)
            elif column.kind != NULLS:
                _locate_strings(column, top, numbers, base, starts, ends)
            for i in range(count if column.valid or column.kind == NULLS else 0):
                starts[i], ends[i] = starts[i] * valid[i], ends[i] * valid[i]
        for edge in range(2):
            transpose(tile[edge], bounds[edge][top:], len(columns), count)
    return -1


@inline
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _load_validity(column: Any, top: int, valid: Array) -> None:
    first = column.first + top
    for i in range(len(valid)):
        valid[i] = column.kind != NULLS
    for at in range(0, len(valid) if column.valid else 0, 32):
        # A bitmap may end at any byte, so no more of it is read than these rows need.
        count, shift, bits = min(32, len(valid) - at), (first + at) % 8, U64(0)
        for place, byte in enumerate(array_at(column.valid + (first + at) // 8, (shift + count + 7) // 8, np.uint8)):
            bits |= U64(byte) << U64(8 * place)
        for i in range(count):
            valid[U64(at + i)] = bits >> U64(shift + i) & U64(1)


@inline
def _load(column: Any, top: int, out: Array) -> None:
    """Widen a column's offsets, codes or numbers, from row `top` on."""
    address = column.values + (column.first + top) * column.width
    if column.width == 8:
        _copy(array_at(address, len(out), np.int64), out)
    elif column.width == 4:
        _copy(array_at(address, len(out), np.uint32), out)
    elif column.width == 2:
        _copy(array_at(address, len(out), np.uint16), out)
    else:
        _copy(array_at(address, len(out), np.uint8), out)
    unused = 64 - 8 * column.width
    for i in range(len(out) if column.kind == SIGNED and unused else 0):
        out[i] = out[i] << unused >> unused


@inline
def _locate_strings(column: Any, top: int, numbers: Array, base: int, starts: Array, ends: Array) -> None:
    if column.kind == STRINGS:
        _load(column, 0, numbers[:1])
        shift = base - numbers[0]
        _load(column, top, numbers[: len(starts) + 1])
        for i in range(len(starts)):
            starts[i], ends[i] = numbers[i] + shift, numbers[i + 1] + shift
        return
    _load(column, top, numbers[: len(starts)])
    offsets, last = array_at(column.entries, column.count + 1, np.int32), U64(column.count - 1)
    for i in range(len(starts)):
        entry = min(U64(numbers[i]), last)  # a null's code may be anything
        starts[i], ends[i] = base + offsets[entry], base + offsets[entry + U64(1)]


@inline
def _write_views(
    column: Any, top: int, valid: Array, data: Array, base: int, free: int, starts: Array, ends: Array
) -> int:
    """A view is a size and then the text, if it fits, or else a prefix, a buffer's index and an offset in that."""
    address, base, long = column.values + VIEW * (column.first + top), base + VIEW * top, False
    views = array_at(address, 4 * len(starts), np.uint32)
    _copy(array_at(address, VIEW * len(starts), np.uint8), data[base:])
    for i in range(len(starts)):
        starts[i], ends[i] = base + VIEW * i + 4, base + VIEW * i + 4 + views[4 * i]
        long |= views[4 * i] > INLINE
    for i in range(len(starts) if long else 0):
        if views[4 * i] > INLINE and valid[i]:
            text = array_at(column.text + 8 * I64(views[4 * i + 2]), 1, np.int64)[0] + views[4 * i + 3]
            _copy(array_at(text, I64(views[4 * i]), np.uint8), data[free:])
            starts[i], ends[i], free = free, free + views[4 * i], free + views[4 * i]
    return free


@inline
def _narrow(kind: int, numbers: Array, valid: Array, count: int, small: Array) -> bool:
    """Give each number as its size and a SIGN, or as ABSENT. Returns whether all are small integers, null or NaN."""
    fit, least = True, -1 if kind == UNSIGNED else -(10**7)
    for i in range(count if kind == FLOATS else 0):
        number = float_of(numbers[i])
        is_small = (number > least) & (number < ABSENT) & (np.floor(number) == number)
        small[i] = np.int32(abs(number) if is_small else ABSENT) | SIGN * (numbers[i] < 0)  # -0.0 has one too
        fit &= is_small | (not valid[i]) | (number != number)
    for i in range(count if kind != FLOATS else 0):
        is_small = (numbers[i] > least) & (numbers[i] < ABSENT)
        small[i] = (abs(numbers[i]) if is_small else ABSENT) | SIGN * (numbers[i] < 0)
        fit &= is_small | (not valid[i])
    return fit


@inline
def _write_integers(small: Array, data: Array, base: int, starts: Array, ends: Array) -> None:
    """Write each number at the end of its own eight bytes."""
    for first in range(0, len(starts), GROUP):
        signed = load_group(small, first)
        number, negative = signed & ~SIGN, signed > SIGN - 1
        blanks = negative + 7  # a comparison that holds is -1
        for power in (10, 100, 1000, 10**4, 10**5, 10**6, 10**7):
            blanks = blanks + (number > power - 1)
        minus = negative & (ZERO ^ MINUS)
        low = _as_four_digits(number // 10000) ^ minus << (blanks * 8)
        high = _as_four_digits(number - number // 10000 * 10000) ^ minus << (blanks * 8 - 32)
        store_words(data, base + 8 * first, low, high)
        end = lane_numbers() * 8 + (base + 8 * first + 8)
        store_group(window(starts, first, GROUP), 0, choose(number == ABSENT, end, end - 8 + blanks))
        store_group(window(ends, first, GROUP), 0, end)


@inline
def _as_four_digits(number: Integers) -> Integers:
    """The text of a number below 10,000. It is split into two pairs of digits, and then both pairs at once."""
    hundreds = number * 5243 >> 19
    pairs = hundreds | (number - hundreds * 100) << 16
    tens = pairs * 103 >> 10 & 0x000F000F
    return tens | (pairs - tens * 10) << 8 | 0x30303030
