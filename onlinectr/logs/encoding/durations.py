"""Reads a time of day, or a duration as pandas and Python write one, as seconds."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import (
    INVALID,
    LOWER,
    MINUS,
    PLUS,
    POINT,
    SPACE,
    as_word,
    parse_number,
    short_word,
    skip_digits,
    trim,
)
from onlinectr.native.bytes import PADDING, byte_at
from onlinectr.native.jit import I64, inline, kernel

COLON, COMMA, A, P, M, S = b":,apms"
DAY = as_word(b" day")


@kernel
def read_time_of_day(data: Array, start: int, end: int) -> float:
    """The seconds since midnight of 9:30, 13:05:09.25 or 1:05 PM. Anything else is INVALID."""
    start, end = trim(data, start, end)
    half = byte_at(data, end - 2) | LOWER if end - start > 2 and byte_at(data, end - 1) | LOWER == M else 0
    if half:
        start, end = trim(data, start, end - 2)
    colon = skip_digits(data, start, end)
    after = skip_digits(data, colon + 1, end)
    if colon == start or after != colon + 3 or byte_at(data, colon) != COLON:
        return INVALID
    if after < end and byte_at(data, after) != COLON:
        return INVALID
    hours = _number(data, start, colon)
    minutes = _number(data, colon + 1, after)
    seconds = _number(data, after + 1, end) if after < end else 0.0
    if half and not (half in (A, P) and 1 <= hours <= 12):
        return INVALID
    if half:
        hours = hours % 12 + 12 * (half == P)
    return 3600 * hours + 60 * minutes + seconds if hours < 24 and minutes < 60 and 0 <= seconds < 61 else INVALID


@kernel
def read_duration(data: Array, start: int, end: int) -> float:
    """The seconds in "3 days", "-1 days +23:59:10" or "1 day, 0:01:30". Anything else is INVALID."""
    start, end = trim(data, start, end)
    first = start + (byte_at(data, start) == MINUS)
    after = skip_digits(data, first, end)
    if after == first or after + 4 > end or short_word(data, after, after + 4) != DAY:
        return INVALID
    days, at = _number(data, start, after), after + 4
    for optional in (S, COMMA, SPACE, PLUS):
        at += at < end and byte_at(data, at) == optional
    return 86400 * days + (read_time_of_day(data, at, end) if at < end else 0.0)


@inline
def _number(data: Array, start: int, end: int) -> float:
    return parse_number(data, start, end, I64(POINT))


def is_duration(cell: bytes) -> bool:
    return b" day" in cell and duration_of(cell) != INVALID


def duration_of(cell: bytes) -> float:
    return read_duration(_padded(cell), 0, len(cell))


def is_time_of_day(cell: bytes) -> bool:
    return b":" in cell and read_time_of_day(_padded(cell), 0, len(cell)) != INVALID


def _padded(cell: bytes) -> Array:
    return np.frombuffer(bytearray(cell + bytes(PADDING)), np.uint8)
