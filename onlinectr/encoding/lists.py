"""Splits the cells of multi-valued columns into hashed items."""

import numpy as np

from onlinectr.batch import Array, Cells, Lists
from onlinectr.encoding.values import POINT, SPACE, hash_value, trim
from onlinectr.native.bytes import byte_at
from onlinectr.native.jit import I64, inline, kernel

COMMA, SEMICOLON, BAR, QUOTE, APOSTROPHE, BRACKET, BRACE = b",;|\"'[{"
LIST = np.dtype([("column", "u4"), ("seed", "u4"), ("separator", "u1")], align=True)


def lists_in(cells: Cells, columns: Array) -> Lists:
    """`columns` has a LIST for each of `Schema.multi`."""
    sizes = cells.ends[:, columns["column"]] - cells.starts[:, columns["column"]]
    most = (int(sizes.sum()) + sizes.size) // 2
    starts, hashes, owners = np.empty(len(sizes) + 1, np.int64), np.empty(most, np.uint32), np.empty(most, np.uint16)
    items = split_lists(columns, cells.data, cells.starts, cells.ends, starts, hashes, owners)
    return Lists(starts, hashes[:items], owners[:items], np.ones(items, np.float32))


@kernel
def split_lists(
    columns: Array, data: Array, starts: Array, ends: Array, firsts: Array, hashes: Array, owners: Array
) -> int:
    """A list may be in brackets and its items in quotes, as JSON, Python and SQL write them."""
    items = firsts[0] = 0
    for row in range(len(starts)):
        for owner in range(len(columns)):
            column = columns[owner]
            at, end = trim(data, I64(starts[row, column.column]), I64(ends[row, column.column]))
            opener = byte_at(data, at)
            if end - at > 1 and ((opener == BRACKET) | (opener == BRACE)) and byte_at(data, end - 1) == opener + 2:
                at, end = at + 1, end - 1
            while at < end:
                start, stop, at = _next_item(data, at, end, column.separator)
                start, stop = trim(data, start, stop)
                if start < stop:
                    hashes[items], owners[items] = hash_value(data, start, stop, column.seed, I64(POINT)), owner
                    items += 1
        firsts[row + 1] = items
    return items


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
