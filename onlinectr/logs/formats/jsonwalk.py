"""Locates the values of one JSON object in place, so that a number keeps its exact text, as it would in CSV.

`walk_object` checks the object and lists its values, and `place_values` makes them a row's cells. A value's key is the
dotted path to it, in which lists count for nothing. A list whose own key is a column is one value.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import LOWER_WORD, MASKS
from onlinectr.logs.formats.jsonvalues import (
    BRACE,
    BRACKET,
    CLOSER,
    COLON,
    COMMA,
    MALFORMED,
    QUOTE,
    SPACE,
    skip_scalar,
    skip_spaces,
    unescape,
)
from onlinectr.logs.formats.keytable import ROOT, look_up, mix
from onlinectr.logs.formats.limits import JSON_DEPTH
from onlinectr.native.bytes import PADDING, byte_at, lowest_bit, scratch, word_at
from onlinectr.native.jit import I64, U32, U64, inline, kernel

LEVELS = JSON_DEPTH + 1
TOO_DEEP = MALFORMED - 1  # in place of a position
KEY_BYTES = 1024  # of a key with escapes that are decoded
KEY_BUFFER = KEY_BYTES + PADDING
N = ord("n")

VALUE = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("column", "i2"),  # -1 for an unknown key
        ("within", "i2"),  # for an unknown key: the column whose key holds the innermost object around it, or -1
        ("flags", "u2"),
        ("key", "u4"),
        ("state", "u8"),  # a hash of the lists and objects that hold the value, with their keys
    ],
    align=True,
)
ESCAPED, IN_LIST, GATHERED = 1, 2, 4  # flags. A key of the last kind has all its values from lists in one cell.


@kernel
def hash_key(data: Array, at: int, end: int, parent: U64) -> U64:
    """Hash a nested key, in any ASCII case, so that it equals the hash of the dotted name "parent.key"."""
    while at < end and byte_at(data, at) == SPACE:
        at += 1
    while at < end and byte_at(data, end - 1) == SPACE:
        end -= 1
    hashed = parent
    while at <= end:
        word = word_at(data, at)
        dots = word ^ U64(0x2E2E2E2E2E2E2E2E)
        size = min(lowest_bit((dots - U64(0x0101010101010101)) & ~dots & U64(0x8080808080808080)) >> 3, end - at)
        hashed = mix(hashed, (word | LOWER_WORD) & MASKS[U64(size)])
        at += size + (size < 8)
    return hashed


@kernel
def walk_object(data: Array, at: int, keys: Array, values: Array) -> tuple[int, int]:
    """Set a VALUE for each value of the object at `at`. Returns the position after it, or an error, and their count.

    It only reads the text, and never past a line end. An object is malformed if `values` has too little room for it.
    """
    parents, states, openers = scratch(LEVELS, U64), scratch(LEVELS, U64), scratch(LEVELS, np.int64)
    depth, lists, count, key, states[0] = 0, 0, 0, ROOT, ROOT
    whole, start, escapes = 0, at, False  # the depth of the list that is being skipped as one value, if any
    if byte_at(data, at) != BRACE:
        return MALFORMED, 0
    while True:
        if depth and openers[U64(depth)] == BRACE:
            after, escaped = skip_scalar(data, at)
            if byte_at(data, at) != QUOTE or after < 0:
                return MALFORMED, 0
            if not whole:
                key = _hash_quoted(data, at, after, escaped, parents[U64(depth)])
            at, escapes = skip_spaces(data, after), escapes | escaped
            if byte_at(data, at) != COLON:
                return MALFORMED, 0
            at = skip_spaces(data, at + 1)
        elif depth and not whole:
            key = parents[U64(depth)]
        if not whole:
            start, escapes = at, False
        byte = byte_at(data, at)
        nested = (byte == BRACE) | (byte == BRACKET)
        if nested:
            if depth == JSON_DEPTH:
                return TOO_DEEP, 0
            depth, lists = depth + 1, lists + (byte == BRACKET)
            parents[U64(depth)], openers[U64(depth)] = key, byte
            states[U64(depth)] = mix(mix(states[U64(depth - 1)], key), U64(byte))
            if byte == BRACKET and not whole and look_up(keys, key)[0] >= 0:
                whole = depth
            at = skip_spaces(data, at + 1)
            if byte_at(data, at) != byte + CLOSER:
                continue
        else:
            at, escaped = skip_scalar(data, at)
            escapes |= escaped
        # A value has ended, and with it perhaps the lists and objects that hold it.
        ended = not (nested or whole)
        while True:
            if at < 0 or count == len(values):
                return MALFORMED, 0
            if ended:
                value, (column, kind) = values[U64(count)], look_up(keys, key)
                value.start, value.end, value.column, value.key = start, at, column, U32(key)
                value.flags, value.state = ESCAPED * escapes | (IN_LIST | kind) * (lists > 0), states[depth]
                value.within = _enclosing_column(keys, parents, depth) if column < 0 else -1
                count += 1
            if not depth:
                return at, count
            at = skip_spaces(data, at) + 1
            if byte_at(data, at - 1) == COMMA:
                break
            if byte_at(data, at - 1) != openers[U64(depth)] + CLOSER:
                return MALFORMED, 0
            ended, whole = depth == whole, whole * (depth != whole)
            depth, lists = depth - 1, lists - (openers[U64(depth)] == BRACKET)
        at = skip_spaces(data, at)


@inline
def _enclosing_column(keys: Array, parents: Array, depth: int) -> int:
    column = -1
    while column < 0 and depth > 1:
        column = look_up(keys, parents[U64(depth)])[0]
        depth -= 1
    return column


@inline
def _hash_quoted(data: Array, start: int, end: int, escaped: bool, parent: U64) -> U64:
    if not escaped or end - start > KEY_BYTES:
        return hash_key(data, start + 1, end - 1, parent)
    text = scratch(KEY_BUFFER, np.uint8)
    for index in range(end - start):
        text[index] = byte_at(data, start + index)
    return hash_key(text, I64(1), unescape(text, I64(0), end - start), parent)


@kernel
def place_values(data: Array, values: Array, starts: Array, ends: Array, free: int) -> tuple[U64, int]:
    """Set one row's cells. An absent one ends at 0, and a column of one value gets the first.

    Strings are unescaped in place, and gathered lists are written from `free` on. If that is 0, nothing is written and
    a row that needs it gives -1. Returns a digest of the values left out, which is 0 for none, and the next `free`.
    """
    for column in range(len(starts)):
        starts[column] = ends[column] = 0
    digest, gathered = U64(0), False
    for value in values:
        start, end, column, flags = I64(value.start), I64(value.end), U64(value.column), value.flags
        first = byte_at(data, start)
        if flags & (ESCAPED | GATHERED) and not free:
            return digest, -1
        if (value.column < 0 or flags & IN_LIST) and first == N:
            value.flags = 0
        elif value.column < 0 or (starts[column] if flags & GATHERED else ends[column]):
            digest, value.flags = digest + U64(value.key) + U64(1), 0
        elif flags & GATHERED:
            ends[column], gathered = ends[column] + end - start + 2, True  # for now, the room that its cell needs
        else:
            if flags & ESCAPED:
                closing = unescape(data, start, end)
                end = closing + 1 if first == QUOTE else end
            starts[column], ends[column] = cell_of(first, start, end)
    return digest, gather_lists(data, values, starts, ends, free) if gathered else free


@inline
def cell_of(first: int, start: int, end: int) -> tuple[int, int]:
    """A value's bounds without its quotes, given its first byte. A null is empty."""
    return start + (first == QUOTE), start if first == N else end - (first == QUOTE)


@kernel
def gather_lists(data: Array, values: Array, starts: Array, ends: Array, free: int) -> int:
    """Write each column's GATHERED values as one list. One that is itself a list gives its items."""
    for value in values:
        if value.flags & GATHERED:
            column, inner = U64(value.column), byte_at(data, value.start) == BRACKET
            if not starts[column]:
                starts[column], ends[column], free = free, free + 1, free + ends[column]
            at, size = I64(ends[column]), value.end - value.start - 2 * inner
            data[U64(at - 1)] = BRACKET if at == starts[column] + 1 else COMMA
            for index in range(size):
                data[U64(at + index)] = byte_at(data, value.start + inner + index)
            if value.flags & ESCAPED:
                unescape(data, at, at + size)
            data[U64(at + size)], ends[column] = BRACKET + CLOSER, at + size + 1
    return free
