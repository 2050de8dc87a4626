"""Finds where one JSON value ends, and decodes the escapes in its strings.

It accepts standard JSON, the NaN and Infinity that Python writes, and (like the CSV reader) any bytes in a string.
No value spans lines, and the text must have a line end after it.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import LOWER, MASKS, as_word, is_digit
from onlinectr.native.bytes import byte_at, lowest_bit, matches, word_at
from onlinectr.native.jit import I64, U64, inline, kernel

QUOTE, BACKSLASH, COLON, COMMA, BRACE, BRACKET, TAB, LF, CR, U = b'"\\:,{[\t\n\ru'
SPACE, PLUS, MINUS, POINT, ZERO, E = b" +-.0e"
CLOSER = 2  # added to the code of { or [, it gives that of } or ]
MALFORMED = -1  # in place of a position

LITERALS = np.array([as_word(word) for word in (b"null", b"true", b"false", b"NaN", b"Infinity")])
LITERAL_SIZES = np.array([4, 4, 5, 3, 8])
ESCAPES = np.zeros(256, np.uint8)
ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


@inline
def skip_spaces(data: Array, at: int) -> int:
    while byte_at(data, at) <= SPACE and (byte_at(data, at) == SPACE or byte_at(data, at) == TAB):
        at += 1
    return at


@inline
def skip_scalar(data: Array, at: int) -> tuple[int, bool]:
    """The position after a string, a number or a literal, and whether it has an escape."""
    if byte_at(data, at) != QUOTE:
        return _skip_number(data, at), False
    at, escaped = at + 1, False
    while True:
        marks = matches(data, at, (QUOTE, BACKSLASH, LF, CR))
        at += lowest_bit(marks)
        if marks and byte_at(data, at) == QUOTE:
            return at + 1, escaped
        if marks:
            if byte_at(data, at) != BACKSLASH or read_escape(data, at) < 0:
                return MALFORMED, False
            at, escaped = at + 2, True


@inline
def skip_flat_list(data: Array, at: int) -> tuple[int, bool]:
    """As `skip_scalar`, for a list of scalars."""
    if byte_at(data, at) != BRACKET:
        return MALFORMED, False
    at, escapes = skip_spaces(data, at + 1), False
    if byte_at(data, at) == BRACKET + CLOSER:
        return at + 1, False
    while True:
        at, escaped = skip_scalar(data, at)
        if at < 0:
            return MALFORMED, False
        at, escapes = skip_spaces(data, at), escapes | escaped
        if byte_at(data, at) != COMMA:
            return at + 1 if byte_at(data, at) == BRACKET + CLOSER else MALFORMED, escapes
        at = skip_spaces(data, at + 1)


@inline
def _skip_number(data: Array, at: int) -> int:
    negative = byte_at(data, at) == MINUS
    if negative:
        at += 1
    after = _skip_digits(data, at)
    if after == at:
        for index in range(4 * negative, len(LITERALS)):
            if word_at(data, at) & MASKS[U64(LITERAL_SIZES[index])] == LITERALS[index]:
                return at + LITERAL_SIZES[index]
        return MALFORMED
    if (byte_at(data, at) == ZERO) & (after > at + 1):
        return MALFORMED
    if byte_at(data, after) == POINT:
        at, after = after + 1, _skip_digits(data, after + 1)
    if after > at and byte_at(data, after) | LOWER == E:
        at = after + 1 + (byte_at(data, after + 1) == PLUS or byte_at(data, after + 1) == MINUS)
        after = _skip_digits(data, at)
    return after if after > at else MALFORMED


@inline
def _skip_digits(data: Array, at: int) -> int:
    while True:
        others = non_digits(word_at(data, at))
        if others:
            return at + (lowest_bit(others) >> 3)
        at += 8


@inline
def non_digits(word: U64) -> U64:
    """The top bit of each byte that is no digit, and perhaps of bytes after one that is not ASCII."""
    digits = word ^ U64(0x3030303030303030)
    return (digits | (digits + U64(0x7676767676767676))) & U64(0x8080808080808080)


@kernel
def read_escape(data: Array, at: int) -> int:
    """The code that the escape at a backslash stands for, or -1."""
    if byte_at(data, at + 1) != U:
        return I64(ESCAPES[U64(byte_at(data, at + 1))]) or -1
    code = 0
    for index in range(at + 2, at + 6):
        byte = byte_at(data, index)
        if not is_digit(byte) and not ord("a") <= byte | LOWER <= ord("f"):
            return -1
        code = code << 4 | (byte & 15) + (0 if is_digit(byte) else 9)
    return code


@kernel
def unescape(data: Array, at: int, end: int) -> int:
    """Decode the strings of a valid value in place, and return where the last one's closing quote now is.

    The gap after each is filled with spaces, so a list stays valid.
    """
    out = at
    while at < end:
        at += 1
        if byte_at(data, at - 1) == QUOTE:
            out = at
            while byte_at(data, at) != QUOTE:
                if byte_at(data, at) == BACKSLASH:
                    out, at = _decode_escape(data, out, at)
                else:
                    data[U64(out)], out, at = byte_at(data, at), out + 1, at + 1
            at += 1
            for index in range(out, at):
                data[U64(index)] = QUOTE if index == out else SPACE
    return out


@inline
def _decode_escape(data: Array, out: int, at: int) -> tuple[int, int]:
    """Write an escape, or a surrogate pair of them, as UTF-8. Returns the positions after both forms."""
    code, at = read_escape(data, at), at + (6 if byte_at(data, at + 1) == U else 2)
    low = read_escape(data, at) if code >> 10 == 0x36 and byte_at(data, at) == BACKSLASH else 0
    if low >> 10 == 0x37:
        code, at = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), at + 6
    size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    for index in range(size - 1, 0, -1):
        data[U64(out + index)], code = 0x80 | code & 0x3F, code >> 6
    data[U64(out)] = code if size == 1 else 0xF00 >> size & 0xFF | code
    return out + size, at
