"""Reads one column that is no feature, such as a baseline or a column of `--by`, as the encoder would."""

import math

import numpy as np

from onlinectr.batch import Array, Cells
from onlinectr.logs.encoding.formatted import PLAIN_SIZE, write_plain
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.encoding.times import read_time
from onlinectr.logs.encoding.values import INVALID, POINT, SPACE, hash_value, parse_number, trim
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import I64, U32, kernel
from onlinectr.schema import NORMALISATION

COLON = ord(":")


def bounds(cells: Cells, column: str) -> tuple[Array, Array, Array]:
    at = cells.names.index(column)
    return cells.data, cells.starts[:, at].astype(np.int64), cells.ends[:, at].astype(np.int64)


def numbers_in(cells: Cells, column: str, point: int, named: bool = False) -> Array:
    """NaN for a missing value, and INVALID for text. If `named`, a number may be written as name:value."""
    numbers, (data, starts, ends) = np.empty(len(cells.starts)), bounds(cells, column)
    if named:
        skip_names(data, starts, ends)
    parse_numbers(data, starts, ends, point, numbers)
    return numbers


def times_in(cells: Cells, column: str, time_format: TimeFormat) -> Array:
    """NaN for a missing value, and INVALID for text."""
    times = np.full(len(cells.starts), math.nan)
    if time_format.format:
        times[:] = time_format.by_format(cells.column(column))
    parse_times(*bounds(cells, column), time_format.style, times)
    return times


def keys_in(cells: Cells, column: str) -> Array:
    """The hash of each value, or 0 for a missing one."""
    keys = np.empty(len(cells.starts), np.uint32)
    hash_values(*bounds(cells, column), keys)
    return keys


@kernel
def skip_names(data: Array, starts: Array, ends: Array) -> None:
    for row in range(len(starts)):
        at, end = trim(data, starts[row], ends[row])
        while at < end and data[at] > SPACE and data[at] != COLON:
            at += 1
        if at < end and data[at] == COLON:
            starts[row] = at + 1


@kernel
def parse_numbers(data: Array, starts: Array, ends: Array, point: int, numbers: Array) -> None:
    plain = scratch(PLAIN_SIZE, np.uint8)
    for row in range(len(numbers)):
        numbers[row] = parse_number(data, starts[row], ends[row], point)
        size = write_plain(data, starts[row], ends[row], point, plain) if numbers[row] == INVALID else -1
        if size >= 0:
            numbers[row] = parse_number(plain, I64(0), size, I64(POINT))


@kernel
def parse_times(data: Array, starts: Array, ends: Array, style: int, times: Array) -> None:
    for row in range(len(times)):
        if times[row] != times[row]:
            times[row] = read_time(data, starts[row], ends[row], style, True)


@kernel
def hash_values(data: Array, starts: Array, ends: Array, keys: Array) -> None:
    for row in range(len(keys)):
        start, end = trim(data, starts[row], ends[row])
        key = hash_value(data, start, end, U32(0), I64(POINT), I64(NORMALISATION))
        keys[row] = max(key, U32(1)) if start < end else U32(0)
