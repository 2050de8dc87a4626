"""Rewrites a number that is formatted for display, such as $1,234.50 or 4.55%, as a plain one."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import (
    LONGEST_NUMBER,
    LOWER_WORD,
    MINUS,
    POINT,
    ZERO,
    as_word,
    is_digit,
    short_word,
    skip_digits,
    trim,
)
from onlinectr.native.bytes import PADDING, byte_at
from onlinectr.native.jit import U64, kernel

PLAIN_SIZE = 64  # bytes for a plain number, with room to read a word past its end

# What a symbol beside the digits means. A space may also separate thousands.
UNIT, NEGATIVE, PERCENT, SEPARATOR, SPACING = range(5)
BY_MEANING = {UNIT: "$€£¥₹+)", NEGATIVE: "-\u2212(", PERCENT: "%", SEPARATOR: ",'\u2019", SPACING: " \u00a0\u202f"}
SYMBOLS = np.array([as_word(one.encode()) for symbols in BY_MEANING.values() for one in symbols])
MEANINGS = np.array([meaning for meaning, symbols in BY_MEANING.items() for _ in symbols])
TRUE, FALSE = (as_word(word) | LOWER_WORD for word in (b"true", b"false"))
HUNDREDTHS = tuple(b"e-2")


@kernel
def write_plain(data: Array, start: int, end: int, point: int, out: Array) -> int:
    """Write a cell's number in its shortest form, and return the size: 0 if it is only dashes, -1 if it is no number.

    `point` is a decimal mark that is allowed beside the full stop.
    """
    at, end = trim(data, start, end)
    word = short_word(data, at, end) | LOWER_WORD
    if (word == TRUE) | (word == FALSE):
        out[0] = ZERO + (word == TRUE)
        return 1
    if end - at > LONGEST_NUMBER:
        return -1
    size = group = 0  # the bytes written, and the digits since the last separator
    length, dashes, negative, percent, fraction, closed = end - at, 0, False, False, False, False
    while at < end:
        byte = byte_at(data, at)
        mark = ((byte == POINT) | (byte == point)) and not fraction
        if (is_digit(byte) or mark) and not closed:
            out[U64(size)] = POINT if mark else byte
            size, group, fraction, at = size + 1, group + 1, fraction | mark, at + 1
            continue
        after = at + 1 + (byte >= 0xC0) + (byte >= 0xE0)  # a character of UTF-8
        symbol, meaning = short_word(data, at, after), -1
        for index in range(U64(len(SYMBOLS))):
            meaning = MEANINGS[index] if SYMBOLS[index] == symbol else meaning
        if meaning < 0 or after > end:
            return -1
        at = after
        whole = 1 <= group <= 3 and out[0] != ZERO and not (fraction or closed)
        if meaning >= SEPARATOR and whole and skip_digits(data, at, end) == at + 3:
            group = 0
        elif meaning == SEPARATOR or (meaning == NEGATIVE and negative and size):
            return -1
        else:
            dashes, closed = dashes + (byte == MINUS), size > 0
            negative, percent = negative | (meaning == NEGATIVE), percent | (meaning == PERCENT)
    if size <= fraction:
        return 0 if dashes == length else -1
    while fraction and size > 2 and out[U64(size - 1)] == ZERO and out[U64(size - 2)] != POINT:
        size -= 1
    for index in range(size if negative else 0):
        out[U64(size - index)] = out[U64(size - index - 1)]
    if negative:
        out[0], size = MINUS, size + 1
    if percent:
        out[U64(size)], out[U64(size + 1)], out[U64(size + 2)] = HUNDREDTHS
    return size + 3 * percent


def plain(cell: bytes, point: int) -> bytes | None:
    """What `write_plain` makes of one cell."""
    data, out = np.frombuffer(bytearray(cell + bytes(PADDING)), np.uint8), np.empty(PLAIN_SIZE, np.uint8)
    size = write_plain(data, 0, len(cell), point, out)
    return out[:size].tobytes() if size >= 0 else None
