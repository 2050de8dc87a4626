"""Splits the cells of text columns, such as user agents, URLs and queries, into hashed tokens.

A token is a run of letters, digits and bytes past ASCII, in lower case. An escape such as %20 gives none, and nor does
a version such as 120.0.6099 or 17_4, whose numbers mean nothing on their own.
"""

import re
from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array, Cells, Lists
from onlinectr.logs.encoding.encoder import cell_bounds, same_text
from onlinectr.logs.encoding.list_cells import shrunk
from onlinectr.logs.encoding.values import POINT, trim
from onlinectr.logs.hashing import hash_of, hash_text, seed_of
from onlinectr.native.bytes import PADDING, lowest_bit, matches, scratch
from onlinectr.native.integers import GROUP, lanes_set, load_group
from onlinectr.native.jit import U32, U64, inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.scanning import OVERSHOOT, fill
from onlinectr.native.vectors import prefetch

MAX_BYTES = 512  # of a cell that are split
MAX_TOKENS = 32  # of a cell
MAX_STOP_WORDS = 16  # of a column
AHEAD = 4  # rows
CACHE_SLOTS = 4096  # for each column: where a value was last seen, by its hash

TOKEN = re.compile(rb"%[2-7][0-9a-f]|(?:@*\d(?=[._]\d).)+@+|(@+)".replace(b"@", rb"[0-9a-z\x80-\xff]"))
TEXT = np.dtype([("column", "u4"), ("field", "u4"), ("owner", "u4"), ("seed", "u4"), ("stop", "u4", MAX_STOP_WORDS)])
UNDERSCORE, PERCENT = b"_%"
U8 = np.uint8
BUFFER_SIZE = MAX_BYTES + PADDING
JOINT = 1  # in the buffer: a point or underscore between two digits. Any other byte outside a token is 0.


def tokens_of(cell: bytes) -> list[bytes]:
    """One trimmed cell's tokens, stop words included."""
    return list(filter(None, TOKEN.findall(cell[:MAX_BYTES].lower())))


def text_column(name: str, stop_words: Sequence[str], column: int, field: int, owner: int) -> tuple[object, ...]:
    """A TEXT, given the column's place among the cells, its value's among the hashes, and its own among the lists."""
    stop = [hash_of(f"{name}#token", word.encode()) for word in (*stop_words, *[""] * MAX_STOP_WORDS)]
    return column, field, owner, seed_of(f"{name}#token"), stop[:MAX_STOP_WORDS]


def with_tokens(lists: Lists | None, cells: Cells, hashes: Array, columns: Array, run: Run) -> Lists:
    """Each row's list items, followed by its tokens. `columns` has a TEXT for each of `Schema.text`."""
    rows = len(hashes)
    lists = lists or Lists.empty(rows)
    out = Lists.unfilled(rows, len(lists.hashes) + rows * len(columns) * MAX_TOKENS + OVERSHOOT).arrays()
    cache = np.empty((len(columns), min(CACHE_SLOTS, 1 << rows.bit_length()), 5), np.int64)
    run(cache.fill, -1)
    items = run(split_text, columns, (cells.data, cells.starts, cells.ends), hashes, lists.arrays(), cache, out)
    return shrunk(out, items)


@kernel
def split_text(
    columns: Array, text: Sequence[Array], keys: Array, lists: Sequence[Array], cache: Array, out: Sequence[Array]
) -> int:
    """`lists` and `out` are the arrays of `Lists`. An entry of `cache` is a hash, its text's span and its tokens'."""
    (data, starts, ends), (firsts, hashes, owners, values) = text, out
    items = firsts[0] = 0
    for row in range(len(starts)):
        for at in range(lists[0][row], lists[0][row + 1]):
            hashes[items], owners[items], values[items] = lists[1][at], lists[2][at], lists[3][at]
            items += 1
        for index in range(len(columns)):
            column, first = columns[index], items
            start, end = cell_bounds(starts, ends, row, column.column)
            _prefetch_cell(text, keys, row, column.column, column.field)
            key = keys[row, column.field]
            entry = cache[index, key & U32(cache.shape[1] - 1)]
            if entry[0] == key and entry[2] - entry[1] == end - start and same_text(data, start, entry[1], end - start):
                for at in range(entry[3], entry[4]):
                    hashes[U64(items)] = hashes[U64(at)]
                    items += 1
            else:
                items = _hash_tokens(data, start, end, column.seed, column.stop, hashes, items)
            entry[0], entry[1], entry[2], entry[3], entry[4] = key, start, end, first, items
            fill(owners, first, items, column.owner)
            fill(values, first, items, 1.0)
        firsts[row + 1] = items
    return items


@inline
def _prefetch_cell(text: Sequence[Array], keys: Array, row: int, column: int, field: int) -> None:
    """Prefetch a later row's cell, and the bounds of one still later. A wide row spans many cache lines."""
    data, starts, ends = text
    if row + 2 * AHEAD < len(starts):
        prefetch(starts, (row + 2 * AHEAD) * starts.shape[1] + column)
        prefetch(ends, (row + 2 * AHEAD) * starts.shape[1] + column)
        prefetch(keys, (row + 2 * AHEAD) * keys.shape[1] + field)
        start, end = cell_bounds(starts, ends, row + AHEAD, column)
        prefetch(data, start)
        prefetch(data, end)


@inline
def _hash_tokens(data: Array, start: int, end: int, seed: U32, stop: Array, hashes: Array, items: int) -> int:
    """Append the hashes of a cell's tokens at `items`, and return where they end."""
    start, end = trim(data, start, end)
    buffer, size, most = scratch(BUFFER_SIZE, U8), min(end - start, MAX_BYTES), items + MAX_TOKENS
    _blank_separators(data, start, size, buffer)
    for base in range(0, size, 64):  # the text starts at buffer[1], so these are masks of the bytes before
        begins = matches(buffer, base, (0,)) & ~matches(buffer, base + 1, (0, JOINT))
        begins &= ~U64(0) >> U64(max(64 - size + base, 0))
        while begins and items < most:
            first, begins = base + 1 + lowest_bit(begins), begins & (begins - U64(1))
            last, run = first, 64
            while run == 64:
                run = lowest_bit(matches(buffer, last, (0, JOINT)))
                last += run
            token, dropped = hash_text(buffer, first, last, seed), buffer[U64(last)] == JOINT
            for group in range(0, MAX_STOP_WORDS, GROUP):
                dropped |= lanes_set(load_group(stop, group) == token) != 0
            hashes[U64(items)] = token
            items += not dropped
    return items


@inline
def _blank_separators(data: Array, start: int, size: int, buffer: Array) -> None:
    """Copy text to `buffer[1:]` in lower case, with 0 or JOINT for each byte outside a token."""
    for at in range(-(-size // 64) * 64):  # whole vectors, and no branch
        byte = data[U64(start + at)]
        letter = U8(U8(byte | U8(0x20)) - U8(ord("a"))) < U8(26)
        buffer[U64(1 + at)] = U8(byte | U8(0x20)) if letter else byte if _is_kept(byte) else U8(0)
    buffer[0] = buffer[U64(size + 1)] = buffer[U64(size + 2)] = 0
    for base in range(0, size, 64):
        marks = matches(data, start + base, (POINT, UNDERSCORE, PERCENT)) & (~U64(0) >> U64(max(64 - size + base, 0)))
        while marks:
            at, marks = U64(base + lowest_bit(marks)), marks & (marks - U64(1))
            one, two = buffer[at + U64(2)], buffer[at + U64(3)]
            if data[U64(start) + at] != PERCENT:
                buffer[at + U64(1)] = JOINT * (_is_digit(buffer[at]) & _is_digit(one))
            elif ord("2") <= one <= ord("7") and (_is_digit(two) or ord("a") <= two <= ord("f")):
                buffer[at + U64(2)] = buffer[at + U64(3)] = 0


@inline
def _is_digit(byte: int) -> bool:
    return bool(U8(byte - U8(ord("0"))) < U8(10))


@inline
def _is_kept(byte: int) -> bool:
    return _is_digit(byte) | (byte > U8(127))
