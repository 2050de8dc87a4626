"""Parses one cell as a number, a label or a category. Equivalent forms, such as 260 and 260.0, give one result."""

import math
import sys

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.hashing import hash_text
from onlinectr.native.bytes import byte_at, lowest_bit, scratch, word_at
from onlinectr.native.integers import Integers
from onlinectr.native.jit import U32, U64, inline, kernel

SPACE, PLUS, MINUS, POINT, ZERO, E = b" +-.0e"
LOWER = 0x20  # the bit that makes a letter lower case

MISSING_WORDS = (b"null", b"NULL", b"NA", b"N/A", b"n/a", b"#N/A", b"<NA>", b"NaN", b"nan", b"NaT", b"None", b"\\N")
INVALID = math.inf  # the result for a cell that can't be parsed; a missing one gives NaN
LONGEST_NUMBER = 32  # a longer category is never normalised as a number
BUFFER_SIZE = 160  # bytes for a normalised number, with the largest exponent written out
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
TOP_BITS = 0x80808080  # of four bytes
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
    """A cell without its padding. A word for "missing", such as NULL, gives an empty cell."""
    while start < end and byte_at(data, start) <= SPACE:
        start += 1
    while start < end and byte_at(data, end - 1) <= SPACE:
        end -= 1
    if end - start <= 4 and _is_among(short_word(data, start, end), MISSING):
        return start, start
    return start, end


@inline
def short_number(low: Integers, high: Integers, size: Integers) -> tuple[Integers, Integers]:
    """The number in a cell of up to eight digits, given its first bytes, and anything but 0 for any other cell."""
    low, high = low ^ 0x30303030, high ^ 0x30303030
    spare = (size - 8) * -8  # bits, by which both halves shift as one, so that the last digit is in the last byte
    high = high << spare | low >> (size * 8 - 32) | low << (spare - 32)
    low = low << spare
    faults = (low | (low + 0x76767676) | high | (high + 0x76767676)) & TOP_BITS
    return _from_four_digits(low) * 10000 + _from_four_digits(high), faults | (size > 8)


@inline
def _from_four_digits(digits: Integers) -> Integers:
    """Neighbouring digits are joined into pairs, and then the pairs."""
    pairs = digits * (10 << 8 | 1) >> 8 & 0x00FF00FF
    return pairs * (100 << 16 | 1) >> 16


@kernel
def parse_number(data: Array, start: int, end: int, point: int) -> float:
    """A finite number, NaN or INVALID. `point` is a decimal mark that is allowed beside the full stop."""
    at, end = trim(data, start, end)
    if at == end:
        return math.nan
    sign = byte_at(data, at)
    at += (sign == MINUS) | (sign == PLUS)
    mantissa, power, digits, past_point = 0, 0, 0, False
    while at < end:
        byte = byte_at(data, at)
        if is_digit(byte):
            if mantissa < 10**17:
                mantissa, power = mantissa * 10 + byte - ZERO, power - past_point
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
        return math.nan if end - at <= 8 and ((word == INF) | (word == INFINITY)) else INVALID
    if at + 1 < end and byte_at(data, at) | LOWER == E:
        negative = byte_at(data, at + 1) == MINUS
        at += 1 + (at + 2 < end and (negative or byte_at(data, at + 1) == PLUS))
        exponent = 0
        while at < end and is_digit(byte_at(data, at)):
            exponent, at = min(exponent * 10 + byte_at(data, at) - ZERO, 10**7), at + 1
        power += -exponent if negative else exponent
    if at < end:
        return INVALID
    while mantissa > 2**53 and mantissa % 10 == 0:  # a float holds fewer digits exactly
        mantissa, power = mantissa // 10, power + 1
    scale = POWERS[U64(min(abs(power), 308))]
    number = (
        min(mantissa * scale, LARGEST) if power >= 0 else mantissa / scale / POWERS[U64(min(max(-power - 308, 0), 308))]
    )
    return -number if sign == MINUS else number


@inline
def parse_label(data: Array, start: int, end: int, point: int) -> float:
    """1, 0, -1 or INVALID."""
    number = parse_number(data, start, end, point)
    if abs(number) == 1 or number == 0:
        return number + 0.0
    start, end = trim(data, start, end)
    word = (word_at(data, start) | LOWER_WORD) & MASKS[min(U64(end - start), U64(8))]
    return 1.0 if _is_among(word, YES) else 0.0 if _is_among(word, NO) else INVALID


@inline
def marks_in(block: Integers, is_first: bool) -> Integers:
    """Sets the top bit of some byte if four bytes, padded with ones, may be of a text that `hash_value` would rewrite.

    Spaces, points and signs have lower codes than digits. A leading "-" needs no normalising, so one bit of a text's
    first byte is flipped to move it out of that range.
    """
    return ((block ^ 2 * is_first) - 0x2F2F2F2F) & ~block


@inline
def may_be_keyword(block: Integers) -> Integers:
    """Sets the top bit if a text that starts with these four bytes may be a word for "missing", or True or False.

    LLVM would narrow the results of comparisons, only to widen them again.
    """
    capitals = block & 0x5FDFDFFF
    from_boolean = min(capitals ^ TRUE, capitals ^ FALS)
    from_missing = min((block & 0xDF) ^ N, (block & 0xFF00) ^ (N << 8))
    return (min(from_boolean, from_missing) - 1) & 0x80000000


@inline
def is_long_and_normal(data: Array, start: int, end: int, point: int) -> bool:
    """True only if a cell is over eight bytes and `hash_value` would hash it as it is. It is branch-free."""
    size, end = end - start, max(end, start + 3)
    padded = (byte_at(data, start) <= SPACE) | (byte_at(data, end - 1) <= SPACE)
    return (size > 8) & ~padded & ((size > LONGEST_NUMBER) | ~_may_be_rewritten(data, start, end, point))


@kernel
def hash_value(data: Array, start: int, end: int, seed: U32, point: int, version: int) -> U32:
    """The hash of a category, normalised by that version of the rules in docs/hashing.md."""
    start, end = trim(data, start, end)
    buffer, size = scratch(BUFFER_SIZE, np.uint8), 0
    if end - start <= 5 and _is_among(short_word(data, start, end), BOOLEANS):
        size = end - start
        for index in range(size):
            buffer[index] = byte_at(data, start + index) | LOWER
    elif 2 < end - start <= LONGEST_NUMBER and _may_be_rewritten(data, start, end, point):
        size = _rewrite_number(data, start, end, point, version, buffer)
    return hash_text(buffer if size else data, 0 if size else start, size or end, seed)


@inline
def _may_be_rewritten(data: Array, start: int, end: int, point: int) -> bool:
    """A branch-free filter that rules out most text: a cell must end in 0 or in what could be an exponent."""
    near, far = byte_at(data, end - 2), byte_at(data, end - 3)
    signed = (near == PLUS) | (near == MINUS) | (far == PLUS) | (far == MINUS)
    pointed = (byte_at(data, start + 1) == POINT) | (byte_at(data, start + 2) == POINT)
    unsigned = pointed & ((near | LOWER == E) | (far | LOWER == E))
    return (byte_at(data, end - 1) == ZERO) | signed | unsigned | (point != POINT)


@inline
def skip_digits(data: Array, at: int, end: int) -> int:
    while at < end:
        digits = word_at(data, at) ^ U64(0x3030303030303030)
        run = lowest_bit((digits | (digits + U64(0x7676767676767676))) & U64(0x8080808080808080)) >> 3
        at += run
        if run < 8:
            break
    return min(at, end)


@inline
def _rewrite_number(data: Array, start: int, end: int, point: int, version: int, out: Array) -> int:
    """Write a number in its canonical form and return the size, or 0 if the cell needs no change."""
    first = start + (byte_at(data, start) == MINUS)
    mark = skip_digits(data, first, end)
    if (mark == first) | (mark == end):
        return 0
    pointed = (byte_at(data, mark) == POINT) | (byte_at(data, mark) == point)
    stop = skip_digits(data, mark + 1, end) if pointed else mark
    # Digits are counted from the first, without the mark. Those from `low` to `high` are written.
    digits, units = stop - first - pointed, mark - first
    low, high = 0, digits
    while high and byte_at(data, first + high - 1 + (high > units)) == ZERO:
        high -= 1
    if stop == end:
        high = units if high <= units < digits else digits
        if high == digits and (digits == units or byte_at(data, mark) == POINT):
            return 0
    else:
        sign = byte_at(data, stop + 1)
        signed = (sign == PLUS) | (sign == MINUS)
        as_in_java = (version >= 3) & (units == 1) & (digits > 1)  # 2.5E7, unlike the hexadecimal id 12e45
        size = end - stop - 1 - signed  # of the exponent
        if byte_at(data, stop) | LOWER != E or not (signed | as_in_java) or not 1 <= size <= 2:
            return 0
        if skip_digits(data, end - size, end) < end:
            return 0
        while low < high and byte_at(data, first + low + (low >= units)) == ZERO:
            low += 1
        exponent = byte_at(data, end - 1) - ZERO + 10 * (size - 1) * (byte_at(data, end - 2) - ZERO)
        units = units + (-exponent if sign == MINUS else exponent) if high else 1
        low, high = min(low, units - 1), max(high, units)
    out[0], size = MINUS, first - start
    for index in range(low, high):
        out[U64(size)] = POINT
        size += index == units
        out[U64(size)] = byte_at(data, first + index + (first + index >= mark)) if 0 <= index < digits else ZERO
        size += 1
    return size
