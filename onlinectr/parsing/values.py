"""Reads one cell as a number, a label or a category, so that every spelling of a value gives the same."""

import math
import sys

import numpy as np

from onlinectr.batch import Array
from onlinectr.hashing import hash_text
from onlinectr.native.bytes import byte_at, scratch, word_at
from onlinectr.native.integers import I64, U32, U64
from onlinectr.native.jit import inline, kernel

SPACE, PLUS, MINUS, POINT, ZERO, E = b" +-.0e"
LOWER = 0x20  # the bit that makes a letter small

MISSING_WORDS = (b"null", b"NULL", b"NA", b"N/A", b"n/a", b"#N/A", b"<NA>", b"NaN", b"nan", b"NaT", b"None", b"\\N")
JUNK = math.inf  # what a cell reads as when it is no number, label or time at all; a missing one reads as NaN
LARGEST = sys.float_info.max
POWERS = np.array([float(f"1e{power}") for power in range(309)])


def as_word(text: bytes) -> U64:
    return U64(int.from_bytes(text, "little"))


MISSING = tuple(map(as_word, MISSING_WORDS))
BOOLEANS = tuple(map(as_word, (b"True", b"TRUE", b"False", b"FALSE")))
YES = tuple(map(as_word, (b"true", b"yes", b"t", b"y")))
NO = tuple(map(as_word, (b"false", b"no", b"f", b"n")))
INF, INFINITY = as_word(b"inf"), as_word(b"infinity")
N, TRUE, FALS = U32(as_word(b"N")), U32(as_word(b"TRUE")), U32(as_word(b"FALS"))
LOWER_WORD = as_word(bytes([LOWER] * 8))
MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], U64)


@inline
def short_word(data: Array, start: int, end: int) -> U64:
    """Up to eight bytes of a cell, padded with zeros."""
    return word_at(data, start) & MASKS[min(U64(end - start), U64(8))]


@inline
def is_digit(byte: int) -> bool:
    return U64(byte - ZERO) < U64(10)


@inline
def _is_among(word: U64, words: tuple[U64, ...]) -> bool:
    found = False
    for other in words:
        found |= word == other
    return found


@inline
def trim(data: Array, start: int, end: int) -> tuple[int, int]:
    """A cell without its padding. A word for "missing" leaves nothing."""
    while start < end and byte_at(data, start) <= SPACE:
        start += 1
    while start < end and byte_at(data, end - 1) <= SPACE:
        end -= 1
    if end - start <= 4 and _is_among(short_word(data, start, end), MISSING):
        return start, start
    return start, end


@inline
def short_number(word: U64, size: U32) -> tuple[float, bool]:
    """The number in a cell's first bytes, or NaN if it is empty, and whether the cell is only up to eight digits.

    It has no branch. Neighbouring digits are joined into pairs, and pairs into fours.
    """
    digits = (word ^ U64(0x3030303030303030)) << (U64(64 - 8 * I64(size)) & U64(63)) if size else U64(0)
    plain = (size <= U32(8)) & ((digits | (digits + U64(0x7676767676767676))) & U64(0x8080808080808080) == U64(0))
    pairs = (digits * U64(10) + (digits >> U64(8))) & U64(0x00FF00FF00FF00FF)
    fours = (pairs * U64(100) + (pairs >> U64(16))) & U64(0x0000FFFF0000FFFF)
    return float(np.int32(U32(fours) * U32(10000) + (fours >> U64(32)))) if size else math.nan, plain


@kernel
def spelled_number(data: Array, start: int, end: int, point: int) -> float:
    """A finite number, NaN or JUNK. `point` is a decimal mark that is allowed beside the full stop."""
    at, end = trim(data, start, end)
    if at == end:
        return math.nan
    sign = byte_at(data, at)
    at += (sign == MINUS) | (sign == PLUS)
    whole, power, digits, past_point = 0, 0, 0, False
    while at < end:
        byte = byte_at(data, at)
        if is_digit(byte):
            if whole < 10**17:
                whole, power = whole * 10 + byte - ZERO, power - past_point
            else:
                power += not past_point
            digits += 1
        elif ((byte == POINT) | (byte == point)) and not past_point:
            past_point = True
        else:
            break
        at += 1
    if not digits:
        word = (word_at(data, at) | LOWER_WORD) & MASKS[min(U64(end - at), U64(8))]
        return math.nan if end - at <= 8 and ((word == INF) | (word == INFINITY)) else JUNK
    if at + 1 < end and byte_at(data, at) | LOWER == E:
        negative = byte_at(data, at + 1) == MINUS
        at += 1 + (at + 2 < end and (negative or byte_at(data, at + 1) == PLUS))
        exponent = 0
        while at < end and is_digit(byte_at(data, at)):
            exponent, at = min(exponent * 10 + byte_at(data, at) - ZERO, 10**7), at + 1
        power += -exponent if negative else exponent
    if at < end:
        return JUNK
    while whole > 2**53 and whole % 10 == 0:  # a float holds fewer digits exactly
        whole, power = whole // 10, power + 1
    scale = POWERS[U64(min(abs(power), 308))]
    number = min(whole * scale, LARGEST) if power >= 0 else whole / scale / POWERS[U64(min(max(-power - 308, 0), 308))]
    return -number if sign == MINUS else number


@kernel
def spelled_label(data: Array, start: int, end: int, point: int) -> float:
    """1, 0 or JUNK."""
    number = spelled_number(data, start, end, point)
    if abs(number) == 1 or number == 0:
        return 1.0 if number == 1 else 0.0
    start, end = trim(data, start, end)
    word = (word_at(data, start) | LOWER_WORD) & MASKS[min(U64(end - start), U64(8))]
    return 1.0 if _is_among(word, YES) else 0.0 if _is_among(word, NO) else JUNK


@inline
def may_need_tidying(low: U32, high: U32, size: U32) -> bool:
    """False only if a cell is short and `hash_value` would hash it as it is. It has no branch.

    `low` and `high` are its first eight bytes, padded with ones. Spaces, points and signs lie below the digits, and so
    does the innocent "-", but flipping one bit puts that above the others.
    """
    marks = (U32((low ^ U32(0x02020202)) - U32(0x2F2F2F2F)) & ~low) | (
        U32((high ^ U32(0x02020202)) - U32(0x2F2F2F2F)) & ~high
    )
    capitals = U32(low & U32(0xDFDFDFFF))
    missing = (U32(low & U32(0xDF)) == N) | (U32(low >> U32(8) & U32(0xFF)) == N)
    return (
        (size > U32(8)) | (U32(marks & U32(0x80808080)) != U32(0)) | missing | (capitals == TRUE) | (capitals == FALS)
    )


@kernel
def hash_value(data: Array, start: int, end: int, seed: U32, point: int) -> U32:
    """The hash of a category, once it is tidied as docs/hashing.md says."""
    start, end = trim(data, start, end)
    size, tidy = end - start, scratch(48, np.uint8)
    at = start + (byte_at(data, start) == MINUS)
    digits = at
    if size <= 5 and _is_among(short_word(data, start, end), BOOLEANS):
        for index in range(size):
            tidy[index] = byte_at(data, start + index) | LOWER
        data, start, end = tidy, 0, size
    elif 1 < size <= 32 and _may_be_respelled(data, start, end, point):
        while at < end and is_digit(byte_at(data, at)):
            at += 1
        mark, zeros = byte_at(data, at), at + 1
        while zeros < end and byte_at(data, zeros) == ZERO:
            zeros += 1
        if at > digits and zeros == end and end > at + 1 and ((mark == POINT) | (mark == point)):
            end = at
        elif at > digits and at < end:
            number = spelled_number(data, start, end, point)
            if _has_signed_exponent(data, start, end) and abs(number) < 2.0**53 and number == math.floor(number):
                data, start, end = tidy, _write_integer(tidy, 32, int(number)), 32
            elif mark == point and number != JUNK:
                for index in range(size):
                    tidy[index] = POINT if start + index == at else byte_at(data, start + index)
                data, start, end = tidy, 0, size
    return hash_text(data, start, end, seed)


@inline
def _has_signed_exponent(data: Array, start: int, end: int) -> bool:
    found = False
    for digits in range(1, 4):
        sign = byte_at(data, max(end - digits - 1, start))
        found |= ((sign == PLUS) | (sign == MINUS)) & (end - digits - 1 > start)
    return found


@inline
def _may_be_respelled(data: Array, start: int, end: int, point: int) -> bool:
    return (byte_at(data, end - 1) == ZERO) | (point != POINT) | _has_signed_exponent(data, start, end)


@inline
def _write_integer(out: Array, end: int, number: int) -> int:
    """Write a number so that it ends at `end`, and say where it starts."""
    at, rest = end, U64(abs(number))
    while rest or at == end:
        at -= 1
        out[U64(at)], rest = U64(ZERO) + rest % U64(10), rest // U64(10)
    out[U64(at - 1)] = MINUS
    return at - (number < 0)
