"""Locates the values of one JSON object in place, so that a number keeps its exact text, as it would in CSV.

It accepts standard JSON, the NaN and Infinity that Python writes, and (like the CSV reader) any bytes in a string.
"""

from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.encoding.values import LOWER, LOWER_WORD, MASKS, as_word, is_digit, skip_digits
from onlinectr.formats.limits import JSON_DEPTH
from onlinectr.native.bytes import PADDING, byte_at, lowest_bit, matches, scratch, word_at
from onlinectr.native.jit import I64, U64, inline, kernel

QUOTE, BACKSLASH, COLON, COMMA, BRACE, BRACKET, TAB, U = b'"\\:,{[\tu'
SPACE, PLUS, MINUS, POINT, ZERO, E = b" +-.0e"
CLOSER = 2  # added to the code of { or [, it gives that of } or ]
LEVELS = JSON_DEPTH + 1
VALID, MALFORMED, TOO_DEEP = range(3)

KEY = np.dtype([("hash", "u8"), ("column", "i8")])
ROOT = U64(0x243F6A8885A308D3)
LITERALS = np.array([as_word(word) for word in (b"null", b"true", b"false", b"NaN", b"Infinity")])
LITERAL_SIZES = np.array([4, 4, 5, 3, 8])
ESCAPES = np.zeros(256, np.uint8)
ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


def key_table(names: Sequence[tuple[str, int]]) -> Array:
    """A hash table from dotted names, in any ASCII case, to their columns."""
    table = np.full(4 << len(names).bit_length(), np.array((0, -1), KEY))
    for name, column in names:
        text = name.encode()
        add_key(table, np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8), len(text), column)
    return table


@kernel
def add_key(table: Array, text: Array, size: int, column: int) -> None:
    hashed = _hash_key(text, I64(0), size, ROOT)
    entry = table[_slot(table, hashed)]
    entry.hash, entry.column = hashed, column


@inline
def _slot(table: Array, hashed: U64) -> U64:
    last = U64(len(table) - 1)
    slot = hashed & last
    while table[slot].hash != hashed and table[slot].column >= 0:
        slot = (slot + U64(1)) & last
    return slot


@inline
def _hash_key(data: Array, at: int, end: int, parent: U64) -> U64:
    """Hash a nested key so that it equals the hash of the dotted name "parent.key"."""
    while at < end and byte_at(data, at) == SPACE:
        at += 1
    while at < end and byte_at(data, end - 1) == SPACE:
        end -= 1
    hashed = parent
    while at <= end:
        word = word_at(data, at)
        dots = word ^ U64(0x2E2E2E2E2E2E2E2E)
        size = min(lowest_bit((dots - U64(0x0101010101010101)) & ~dots & U64(0x8080808080808080)) >> 3, end - at)
        hashed = (hashed ^ ((word | LOWER_WORD) & MASKS[U64(size)])) * U64(0x9E3779B97F4A7C15)
        hashed ^= hashed >> U64(32)
        at += size + (size < 8)
    return hashed


@inline
def walk_object(data: Array, at: int, end: int, keys: Array, starts: Array, ends: Array) -> tuple[int, U64]:
    """Set the bounds of each column that the object has, and unescape strings in place. A list is one cell.

    Returns a status, and a digest of the unknown keys, which is 0 if there are none.
    """
    parents, openers = scratch(LEVELS, U64), scratch(LEVELS, np.int64)
    depth, list_depth, list_start, key, unknown = 0, 0, 0, ROOT, U64(0)
    at = _skip_spaces(data, at, end)
    if at == end or byte_at(data, at) != BRACE:
        return MALFORMED, unknown
    while True:
        if depth and openers[U64(depth)] == BRACE:
            if byte_at(data, at) != QUOTE:
                return MALFORMED, unknown
            stop, after = _read_string(data, at, end)
            if not list_depth:
                key = _hash_key(data, at + 1, stop, parents[U64(depth)])
            at = _skip_spaces(data, after, end)
            if at >= end or byte_at(data, at) != COLON:
                return MALFORMED, unknown
            at = _skip_spaces(data, at + 1, end)
        byte, start, stop = byte_at(data, at), at, at
        if byte == QUOTE:
            stop, at = _read_string(data, at, end)
            start += 1
        elif (byte == BRACE) | (byte == BRACKET):
            if depth == JSON_DEPTH:
                return TOO_DEEP, unknown
            depth += 1
            parents[U64(depth)], openers[U64(depth)] = key, byte
            if byte == BRACKET and not list_depth:
                list_depth, list_start = depth, at
            start = stop = at = _skip_spaces(data, at + 1, end)
            if at < end and byte_at(data, at) != byte + CLOSER:
                continue
        else:
            at = _skip_scalar(data, at, end)
            stop = start if byte == ord("n") else at
        # A value has ended, and with it perhaps the lists and objects that hold it.
        is_cell = byte != BRACE and not list_depth
        while True:
            if at > end:
                return MALFORMED, unknown
            if is_cell:
                column = keys[_slot(keys, key)].column
                if column >= 0:
                    starts[U64(column)], ends[U64(column)] = start, stop
                elif start < stop:
                    unknown += key | U64(1)
            at = _skip_spaces(data, at, end)
            if not depth or at == end:
                return VALID if not depth and at == end else MALFORMED, unknown
            at += 1
            if byte_at(data, at - 1) == COMMA:
                break
            if byte_at(data, at - 1) != openers[U64(depth)] + CLOSER:
                return MALFORMED, unknown
            is_cell = depth == list_depth
            if is_cell:
                start, stop, list_depth = list_start, at, 0
            depth -= 1
        at = _skip_spaces(data, at, end)


@inline
def _skip_spaces(data: Array, at: int, end: int) -> int:
    while byte_at(data, at) <= SPACE and at < end and (byte_at(data, at) == SPACE or byte_at(data, at) == TAB):
        at += 1
    return at


@inline
def _read_string(data: Array, at: int, end: int) -> tuple[int, int]:
    """The end of a string's text, and the position after its closing quote (past `end` if it is malformed)."""
    at += 1
    while at < end:
        marks = matches(data, at, (QUOTE, BACKSLASH))
        at += lowest_bit(marks)
        if marks and at < end:
            return (at, at + 1) if byte_at(data, at) == QUOTE else unescape(data, at, end)
    return end, end + 1


@kernel
def unescape(data: Array, at: int, end: int) -> tuple[int, int]:
    """Unescape the rest of a string in place. The gap after it is filled with spaces, so a list stays valid."""
    out = at
    while at < end and byte_at(data, at) != QUOTE:
        code, size = byte_at(data, at), 1
        if code == BACKSLASH and byte_at(data, at + 1) != U:
            code, at = I64(ESCAPES[U64(byte_at(data, at + 1))]) or -1, at + 1
        elif code == BACKSLASH:
            code, at = _hex(data, at + 2), at + 5
            if code >> 10 == 0x36 and byte_at(data, at + 1) == BACKSLASH and byte_at(data, at + 2) == U:
                low = _hex(data, at + 3)
                if low >> 10 == 0x37:
                    code, at = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), at + 6
            size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        if code < 0 or at >= end:
            return out, end + 1
        for index in range(size - 1, 0, -1):  # as UTF-8
            data[U64(out + index)], code = 0x80 | code & 0x3F, code >> 6
        data[U64(out)] = code if size == 1 else 0xF00 >> size & 0xFF | code
        out, at = out + size, at + 1
    for index in range(out, min(at + 1, end)):
        data[U64(index)] = QUOTE if index == out else SPACE
    return out, at + 1


@inline
def _hex(data: Array, at: int) -> int:
    code = 0
    for index in range(at, at + 4):
        byte = byte_at(data, index)
        if not is_digit(byte) and not ord("a") <= byte | LOWER <= ord("f"):
            return -1
        code = code << 4 | (byte & 15) + (0 if is_digit(byte) else 9)
    return code


@inline
def _past_digits(data: Array, at: int, end: int) -> int:
    """The position after one or more digits, or one past `end` if there is none."""
    after = skip_digits(data, at, end)
    return after if after > at else end + 1


@inline
def _skip_scalar(data: Array, at: int, end: int) -> int:
    """The position after a number or a literal, or one past `end` if there is none."""
    negative = byte_at(data, at) == MINUS
    at += negative
    if not is_digit(byte_at(data, at)):
        for index in range(4 * negative, len(LITERALS)):
            if word_at(data, at) & MASKS[U64(LITERAL_SIZES[index])] == LITERALS[index]:
                return at + LITERAL_SIZES[index]
        return end + 1
    at = at + 1 if byte_at(data, at) == ZERO else _past_digits(data, at, end)
    if at < end and byte_at(data, at) == POINT:
        at = _past_digits(data, at + 1, end)
    if at < end and byte_at(data, at) | LOWER == E:
        at = _past_digits(data, at + 1 + (byte_at(data, at + 1) == PLUS or byte_at(data, at + 1) == MINUS), end)
    return at
