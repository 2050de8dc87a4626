"""Splits the cells of multi-valued columns into hashed items."""

from typing import Any

import numpy as np

from onlinectr.batch import Array, Cells, Lists
from onlinectr.logs.encoding.encoder import cell_bounds
from onlinectr.logs.encoding.items import hash_items
from onlinectr.logs.encoding.sparse_cells import (
    MAX_VALUE,
    NOT_A_NUMBER,
    TOO_LARGE,
    Items,
    merge_repeats,
    split_features,
)
from onlinectr.logs.encoding.values import SPACE, trim
from onlinectr.native.bytes import byte_at
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.scanning import OVERSHOOT, fill

COMMA, SEMICOLON, BAR, QUOTE, APOSTROPHE, BRACKET, BRACE = b",;|\"'[{"
LIST = np.dtype(
    [("column", "u4"), ("seed", "u4"), ("separator", "u1"), ("syntax", "u1"), ("normalisation", "u1")], align=True
)
# A cell holds a list, features as in `sparse.py`, features that all have values, or a list only if it is in brackets.
PLAIN_LIST, FEATURES, VALUED_FEATURES, LIST_OR_FEATURES = range(4)
RUN = 512  # items that are hashed together, while their text is in the cache

ERRORS = {
    NOT_A_NUMBER: "a feature is not written as name:value, with a number for the value",
    TOO_LARGE: f"a feature's value is past the limit of {MAX_VALUE:.0e}",
}


def lists_in(cells: Cells, columns: Array, errors: Array, run: Run, room: int) -> Lists:
    """`columns` has a LIST for each of `Schema.multi`. Each row's entry in `errors` becomes 0 or a key of ERRORS.

    A recording gives `room`, which no row's `most_items` may exceed.
    """
    total, longest = (room * len(errors), room) if room else most_items(cells.starts, cells.ends, columns)
    out = Lists.unfilled(len(errors), total + OVERSHOOT).arrays()
    bounds = np.empty((2, RUN + longest + OVERSHOOT), np.int32)
    run(errors.fill, 0)
    items = run(split_lists, columns, cells.data, cells.starts, cells.ends, bounds, out, errors)
    if columns["syntax"].any():
        items = run(merge_repeats, columns["syntax"] != PLAIN_LIST, out)
    return shrunk(out, items)


def shrunk(arrays: tuple[Array, ...], items: int | None) -> Lists:
    """Lists from their arrays, which nothing else may view. A recording has no count of items, and keeps its room.

    The rest of the room is freed for the next batch, which would otherwise be given fresh pages.
    """
    if items is not None:
        for array in arrays[1:]:
            array.resize(items, refcheck=False)
    return Lists(*arrays)


@kernel
def most_items(starts: Array, ends: Array, columns: Array) -> tuple[int, int]:
    """Bounds on the items of all the rows, and of any one. An item takes at least a byte and a separator."""
    total = longest = 0
    for row in range(len(starts)):
        items = 0
        for column in columns:
            at, end = cell_bounds(starts, ends, row, column.column)
            items += end - at + 1 >> 1
        total, longest = total + items, max(longest, items)
    return total, longest


@kernel
def split_lists(
    columns: Array, data: Array, starts: Array, ends: Array, bounds: Array, out: tuple[Array, ...], errors: Array
) -> int:
    """`out` is the arrays of `Lists`. The items that aren't `hashed` yet have their text's bounds in `bounds`."""
    firsts, hashes, owners, values = out
    hashed = count = firsts[0] = 0
    version = I64(columns[0].normalisation)
    for row in range(len(starts)):
        items = bounds[0], bounds[1], hashes[hashed:], values[hashed:]
        for owner in range(len(columns)):
            column, first = columns[owner], count
            at, end = cell_bounds(starts, ends, row, column.column)
            if at == end:
                continue
            if column.syntax == PLAIN_LIST or (column.syntax == LIST_OR_FEATURES and byte_at(data, at) == BRACKET):
                count = _split_list(data, at, end, column, items, first)
            else:
                count = split_features(data, at, end, column.seed, column.syntax == VALUED_FEATURES, items, first)
            if count < 0:
                errors[row], count = count, first
            fill(owners, hashed + first, hashed + count, owner)
        firsts[row + 1] = hashed + count
        if count >= RUN or row + 1 == len(starts):
            hash_items(data, bounds[0][:count], bounds[1][:count], version, hashes[hashed : hashed + count])
            hashed, count = hashed + count, 0
    return hashed


@inline
def _split_list(data: Array, at: int, end: int, column: Any, items: Items, count: int) -> int:
    """A list may be in brackets and its items in quotes, as JSON, Python and SQL write them."""
    (starts, ends, seeds, values), (at, end) = items, trim(data, at, end)
    opener = byte_at(data, at)
    if end - at > 1 and ((opener == BRACKET) | (opener == BRACE)) and byte_at(data, end - 1) == opener + 2:
        at, end = at + 1, end - 1
    while at < end:
        start, stop, at = _next_item(data, at, end, column.separator)
        start, stop = trim(data, start, stop)
        if start < stop:
            starts[U64(count)], ends[U64(count)], seeds[U64(count)], values[U64(count)] = start, stop, column.seed, 1
            count += 1
    return count


@inline
def _next_item(data: Array, at: int, end: int, separator: int) -> tuple[int, int, int]:
    """Where an item starts and stops, and where to look for the next."""
    while at < end and byte_at(data, at) <= SPACE:
        at += 1
    start, quote = at, byte_at(data, at)
    if at < end and ((quote == QUOTE) | (quote == APOSTROPHE)):
        at += 1
        while at < end and not (byte_at(data, at) == quote and (at + 1 == end or _ends_item(data, at + 1, separator))):
            at += 1
        return start + 1, at, at + 2
    while at < end and not _splits(byte_at(data, at), separator):
        at += 1
    return start, at, at + 1


@inline
def _ends_item(data: Array, at: int, separator: int) -> bool:
    return _splits(byte_at(data, at), separator) | (byte_at(data, at) == SPACE)


@inline
def _splits(byte: int, separator: int) -> bool:
    return (byte == COMMA) | (byte == SEMICOLON) | (byte == BAR) | (byte == separator)
