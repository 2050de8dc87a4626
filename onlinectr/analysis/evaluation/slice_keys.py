"""Which slice each row is in: by a column's value, by its bin, or by the hour or the day of its time."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from onlinectr.analysis.evaluation.holdout import date_of
from onlinectr.batch import Array, Batch, cells_of
from onlinectr.errors import UsageError
from onlinectr.logs.columns.keys import MISSING, ValueKeys, bin_name, bins, field_named, hours
from onlinectr.logs.columns.numbers import shift_for
from onlinectr.logs.encoding.one_column import keys_in, numbers_in, times_in
from onlinectr.logs.encoding.time_formats import TimeFormat, styles_that_read
from onlinectr.options.column_names import CODE
from onlinectr.schema import Field, Schema
from onlinectr.support.wording import quoted

FEW_VALUES = 40


class SliceKeys(Protocol):
    def keys(self, batch: Batch) -> Array:
        """uint32 [rows]"""

    def name(self, key: int, cell: bytes) -> str:
        """A slice's name, given a cell that is in it. A missing value is the empty text."""


class Bins:
    """The bins of a column that the model doesn't read as numbers. Text counts as missing."""

    def __init__(self, column: str, point: int, numbers: Array) -> None:
        self.column, self.point, self.shift = column, point, shift_for(list(dict.fromkeys(numbers.tolist())))
        self.integers = True

    def keys(self, batch: Batch) -> Array:
        numbers = numbers_in(cells_of(batch), self.column, self.point)
        numbers[np.isinf(numbers)] = np.nan
        self.integers = self.integers and not (np.floor(numbers) < numbers).any()
        return bins(numbers[:, None], 0, self.shift)

    def name(self, key: int, cell: bytes) -> str:
        return "" if key == MISSING else bin_name(key, self.shift, self.integers)


class Periods:
    """The days, or the hours of the day, of the model's time or, given a format, of another column."""

    def __init__(self, column: str, daily: bool, time_format: TimeFormat | None) -> None:
        self.column, self.daily, self.time_format = column, daily, time_format

    def keys(self, batch: Batch) -> Array:
        times = times_in(cells_of(batch), self.column, self.time_format) if self.time_format else batch.times
        times = np.where(np.isinf(times), np.nan, times)
        return hours(np.floor(times / 86_400) * 3600, MISSING) if self.daily else hours(times, 24)

    def name(self, key: int, cell: bytes) -> str:
        if key == MISSING:
            return ""
        return date_of(key - MISSING * (key > MISSING // 2)) if self.daily else f"{key:02}:00"


def is_time(values: SliceKeys) -> bool:
    return isinstance(values, Periods) or (isinstance(values, ValueKeys) and values.field.kind == "hour")


def column_and_kind(name: str, columns: Sequence[str]) -> tuple[str, str | None]:
    found = None if name in columns else re.fullmatch(r"(.*?)\s*#(value|bin|hour|day)", name)
    return (found[1], found[2]) if found else (name, None)


def slice_keys(
    schema: Schema, column: str, kind: str | None, first_rows: Sequence[Batch], time_format: str | None
) -> SliceKeys:
    """A feature is sliced as the model reads it, unless a `kind` is given. For other columns the first rows decide."""
    field = field_named(schema, f"{column}#{kind}" if kind else column)
    if field in schema.fields:
        return ValueKeys(schema, field)
    if kind == "value" or (not kind and column in schema.features):
        return ValueKeys(schema, Field(column, "value"))
    if kind == "day" and column == schema.time:
        return Periods(column, True, None)
    filled = [cells[keys_in(cells, column) != 0] for cells in map(cells_of, first_rows)]
    asked, title = f"--by {schema.title(column)}#{kind}", quoted(schema.title(column))
    if kind in ("hour", "day"):
        values = list({value.strip(): None for cells in filled for value in cells.column(column)})
        styles = styles_that_read(values, column) if values else [0]
        if len(styles) == 1:
            return Periods(column, kind == "day", TimeFormat(styles[0]))
        if time_format and np.isfinite(times_in(filled[0], column, TimeFormat.of(time_format))).any():
            return Periods(column, kind == "day", TimeFormat.of(time_format))
        raise UsageError(f"{asked}: {title} has no times in a known format; give theirs with --time-format")
    readings = {point: np.concatenate([numbers_in(cells, column, point) for cells in filled]) for point in b".,"}
    point, parsed = max(readings.items(), key=lambda reading: np.isfinite(reading[1]).sum())
    numbers = parsed[np.isfinite(parsed)]
    if len(numbers) < 0.9 * len(parsed):
        if kind:
            raise UsageError(f"{asked}: {title} is not numeric, so it has no bins")
    elif kind or are_quantities(column, numbers):
        return Bins(column, point, numbers)
    return ValueKeys(schema, Field(column, "value"))


def are_quantities(column: str, numbers: Array) -> bool:
    """Whether they are too many to list one by one, or have fractions, and aren't named as codes are."""
    return not CODE.fullmatch(column) and bool((numbers % 1).any() or len(np.unique(numbers)) > FEW_VALUES)
