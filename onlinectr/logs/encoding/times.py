"""Reads one cell as a time, in seconds since 1970: UTC where it has a zone, else as written.

Most formats are unambiguous. The column's `style` decides the others, such as 01/02/2014.
"""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import (
    INVALID,
    LOWER,
    MINUS,
    PLUS,
    POINT,
    ZERO,
    as_word,
    is_digit,
    parse_number,
    trim,
)
from onlinectr.native.bytes import byte_at, scratch, word_at
from onlinectr.native.jit import I64, U64, inline, kernel

COLON, COMMA, UNDERSCORE, A, Z = b":,_az"

STYLES = ("plain", "YYMMDDHH", "YYYYMMDD", "day first", "month first", "year first", "spreadsheet", "epoch")
PLAIN, YYMMDDHH, YYYYMMDD, DAY_FIRST, MONTH_FIRST, YEAR_FIRST, SPREADSHEET, EPOCH = range(len(STYLES))

# Words are recognised by their first three letters. Months come first, so that a month's index is its number.
WORD_LIST = (
    b"? jan feb mar apr may jun jul aug sep oct nov dec am pm t z utc gmt mon tue wed thu fri sat sun st nd rd th at"
)
WORDS = np.array([as_word(word) for word in WORD_LIST.split()])
AM, PM = 13, 14
DAYS_BEFORE = np.cumsum([0, 0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
SPREADSHEET_EPOCH = 25569  # the day number that spreadsheets give to 1970-01-01
DATE, DATE_SLACK = as_word(b"0000-00-"), as_word(b"\x76\x76\x76\x76\x7f\x76\x76\x7f")
DAY, DAY_SLACK = as_word(b"00\x0000:00"), as_word(b"\x76\x76\x00\x76\x76\x7f\x76\x76")


@kernel
def read_time(data: Array, start: int, end: int, style: int, dashes: bool) -> float:
    """Seconds, NaN or INVALID. With `dashes`, 13-05-09 is a time of day, and not an hour followed by a zone."""
    start, end = trim(data, start, end)
    if start == end:
        return math.nan
    if end - start > 64:
        return INVALID
    number = parse_number(data, start, end, COMMA) if byte_at(data, start + 4) != MINUS or end < start + 5 else INVALID
    if number == INVALID:
        return _from_words(data, start, end, style, dashes)
    if style == SPREADSHEET and 20000 < number < 80000:
        return math.floor((number - SPREADSHEET_EPOCH) * 86400 + 0.5)
    if style != EPOCH and number < 1e8:
        return _from_eight_digits(int(number), style) if number == math.floor(number) and number > 0 else INVALID
    if style != EPOCH:
        for scale in (1e0, 1e2, 1e4, 1e7):  # YYYYMMDDHH, and with minutes, seconds and milliseconds
            if 20e8 * scale <= number < 21e8 * scale:
                digits = int(number * (1e4 / scale)) if scale < 1e7 else int(number) // 1000
                date, clock = divmod(digits, 10**6)
                seconds = _clock(clock // 10**4, clock // 100 % 100, clock % 100)
                return _midnight(date // 10**4, date // 100 % 100, date % 100) + seconds
    for per_second in (1e0, 1e3, 1e6, 1e9):
        if 0 <= number < 1e10 * per_second:
            return number / per_second
    return INVALID


@inline
def _from_eight_digits(digits: int, style: int) -> float:
    first, second, third, fourth = digits // 10**6, digits // 10**4 % 100, digits // 100 % 100, digits % 100
    hourly = _midnight(2000 + first, second, third) + _clock(fourth, 0, 0) if first else INVALID
    daily = _midnight(100 * first + second, third, fourth)
    if style == YYMMDDHH or (style != YYYYMMDD and daily == INVALID):
        return hourly
    return daily if style == YYYYMMDD or hourly == INVALID else INVALID


@inline
def _midnight(year: int, month: int, day: int) -> float:
    if not (1900 < year < 2100 and 1 <= month <= 12):  # in which every fourth year is a leap year
        return INVALID
    leap, before = year & 3 == 0, DAYS_BEFORE[U64(month)]
    if not 1 <= day <= DAYS_BEFORE[U64(month + 1)] - before + (leap and month == 2):
        return INVALID
    return 86400.0 * (365 * (year - 1970) + ((year - 1969) >> 2) + before + (leap and month > 2) + day - 1)


@inline
def _clock(hour: int, minute: int, second: int) -> float:
    return 3600.0 * hour + 60 * minute + second if hour < 24 and minute < 60 and second <= 60 else INVALID


@inline
def _digits(data: Array, at: int, end: int) -> tuple[int, int]:
    """A run of digits, and where it ends. Of a long run, the first nine."""
    number, end = 0, min(end, at + 9)
    while at < end and is_digit(byte_at(data, at)):
        number, at = number * 10 + byte_at(data, at) - ZERO, at + 1
    return number, at


@inline
def _pair(word: U64, at: int) -> int:
    return I64((word >> U64(8 * at) & U64(15)) * U64(10) + (word >> U64(8 * at + 8) & U64(15)))


@inline
def _fits(word: U64, pattern: U64, slack: U64) -> bool:
    """Whether each byte, XORed with the pattern's, is at most 0x7F minus the slack's byte."""
    return not ((word ^ pattern) | ((word ^ pattern) + slack)) & U64(0x8080808080808080)


@inline
def _from_words(data: Array, at: int, end: int, style: int, dashes: bool) -> float:
    """A date and a time of day in any order, with a month's name, AM or PM, and a zone."""
    date, clock = scratch(3, np.int64), scratch(3, np.int64)
    date[0] = date[1] = date[2] = clock[0] = clock[1] = clock[2] = 0
    dates, clocks, month, half, fraction, zone = 0, 0, 0, 0, 0.0, 0.0
    dashed = False  # whether dashes separate the time of day, as they do in file names
    one, two = word_at(data, at), word_at(data, at + 8)
    if end - at >= 16 and _fits(one, DATE, DATE_SLACK) and _fits(two, DAY, DAY_SLACK):  # fast path for ISO 8601
        date[0], date[1], date[2] = 100 * _pair(one, 0) + _pair(one, 2), _pair(one, 5), _pair(two, 0)
        clock[0], clock[1] = _pair(two, 3), _pair(two, 6)
        dates, clocks, at = 3, 2, at + 16
    while at < end:
        byte = byte_at(data, at)
        number, after = _digits(data, at + (not is_digit(byte)), end)
        if is_digit(byte):
            size, complete = after - at, dates + (month > 0) == 3
            if not clocks and size <= 2 and (complete or (after < end and byte_at(data, after) == COLON)):
                clock[0], clocks = number, 1
            elif not clocks and complete and ((size == 4) | (size == 6)):
                number *= 100 if size == 4 else 1
                clock[0], clock[1], clock[2], clocks = number // 10**4, number // 100 % 100, number % 100, 3
            elif not dates and size == 8:
                date[0], date[1], date[2], dates = number // 10**4, number // 100 % 100, number % 100, 3
            elif complete or dates == 3:
                return INVALID
            else:
                date[U64(dates)], dates = number, dates + 1
        elif A <= byte | LOWER <= Z:
            word, after = U64(0), at
            while after < end and A <= byte_at(data, after) | LOWER <= Z:
                word |= U64(byte_at(data, after) | LOWER) << U64(8 * (after - at)) if after < at + 3 else U64(0)
                after += 1
            index = len(WORDS) - 1
            while index and WORDS[U64(index)] != word:
                index -= 1
            if not index:
                return INVALID
            month, half = index if index < AM else month, index if AM <= index <= PM else half
        elif after == at + 1 or not clocks:
            after = at + 1
        elif dashes and _continues_clock(data, at, after, end, clocks, dashed):
            if clocks == 3:
                fraction = number / 10.0 ** (after - at - 1)
            else:
                clock[U64(clocks)], clocks, dashed = number, clocks + 1, True
        elif ((byte == COLON) | (byte == POINT)) and clocks < 3:
            clock[U64(clocks)], clocks = number, clocks + 1
        elif (byte == POINT) | (byte == COMMA):
            fraction = number / 10.0 ** (after - at - 1)
        elif (byte == PLUS) | (byte == MINUS):
            hours, minutes = divmod(number, 100) if after - at > 3 else (number, 0)
            if after < end and byte_at(data, after) == COLON:
                minutes, after = _digits(data, after + 1, end)
            if hours > 14 or minutes > 59:
                return INVALID
            zone = (3600.0 * hours + 60 * minutes) * (1 if byte == PLUS else -1)
        else:
            after = at + 1
        at = after
    if dates + (month > 0) != 3 or (half and not 1 <= clock[0] <= 12):
        return INVALID
    hour = clock[0] % 12 + 12 * (half == PM) if half else clock[0]
    return _date(date[0], date[1], date[2], month, style) + _clock(hour, clock[1], clock[2]) + fraction - zone


@inline
def _continues_clock(data: Array, at: int, after: int, end: int, clocks: int, dashed: bool) -> bool:
    """Whether a dash and the digits up to `after` are the minutes, the seconds or their fraction, and no zone."""
    dash, digits = (byte_at(data, at) == MINUS) | (byte_at(data, at) == UNDERSCORE), after - at - 1
    if not dash or (after < end and byte_at(data, after) == COLON):
        return False
    return dashed & (digits % 3 == 0) if clocks == 3 else (dashed | (clocks == 1)) & (digits == 2)


@inline
def _date(first: int, second: int, third: int, named_month: int, style: int) -> float:
    """The start of the day given by three numbers, or by two and a month's name."""
    year_first = first > 99 or style == YEAR_FIRST
    if named_month:
        year, month, day = (first, named_month, second) if year_first else (second, named_month, first)
    elif year_first:
        year, month, day = first, second, third
    elif style == DAY_FIRST or (style != MONTH_FIRST and third > 99 and (first > 12 or first == second)):
        year, month, day = third, second, first
    elif style == MONTH_FIRST or (third > 99 and second > 12):
        year, month, day = third, first, second
    else:
        return INVALID
    return _midnight(year if year > 99 else year + (2000 if year < 69 else 1900), month, day)
