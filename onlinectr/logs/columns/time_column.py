"""Finds the time column and its format, from the columns' names and first values."""

import re

from onlinectr.errors import DataError
from onlinectr.logs.columns.first_rows import Column
from onlinectr.logs.encoding.durations import is_duration, is_time_of_day
from onlinectr.logs.encoding.time_formats import styles_that_read
from onlinectr.logs.encoding.times import DAY_FIRST, EPOCH, PLAIN, SPREADSHEET, YYMMDDHH
from onlinectr.options.column_names import TIME_LIKE, TIMES, find_names

DATE_LIKE = re.compile(rb"(?!\d\d?:\d\d:[\d.,]+$)\D*\d+(\D+\d+){2}.*")  # but not a time of day alone
TIME_WORD = re.compile(r".*((?<![a-z])(time|date|at|ts)|timestamp)")  # unlike the end of "lifetime" or "candidate"


def find_time(stated: list[str], free: set[str], columns: dict[str, Column], formatted: bool) -> tuple[str | None, int]:
    """The column and its style. If no column has shown a time, one that has shown nothing is chosen by its name."""
    for name in stated or find_names(TIMES, free) + sorted(filter(TIME_LIKE.fullmatch, free)):
        column = columns[name]
        values = list(column.values)
        if not stated and any(map(is_duration, values)):
            continue
        dated = 2 * sum(bool(DATE_LIKE.fullmatch(value)) for value in values) > len(values)
        styles = styles_that_read(values, name) if values else []
        if not stated and _is_plain_number(styles, name, values):
            styles = []
        sure = bool(stated) or (bool(find_names(TIMES, [name])) and dated and any(len(value) > 8 for value in values))
        if formatted and (sure or styles or any(len(value) > 4 for value in values)):
            return name, PLAIN
        if styles == [YYMMDDHH] and name != "hour" and all(re.fullmatch(rb"\d{3,4}20\d\d", v) for v in values):
            styles = [YYMMDDHH, DAY_FIRST]  # 21102014 is also a day, a month and a year
        if len(styles) == 1 or (stated and not values):
            return name, next(iter(styles), PLAIN)
        if styles:
            formats = "%y%m%d%H, %Y%m%d or %d%m%Y" if YYMMDDHH in styles else "'%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
            raise DataError(
                f"{column.example(values)}, which can be read as more than one date. "
                f"Say which with --time-format, such as {formats}"
            )
        if sure:
            raise DataError(
                f"{column.example(values)}, which can't be read as a time. Say how with --time-format, "
                "or leave the column out with --ignore"
            )
    empty = {name for name in free if not columns[name].values}
    named = find_names(TIMES, empty) + sorted(filter(TIME_WORD.fullmatch, filter(TIME_LIKE.fullmatch, empty)))
    return next(iter(named), None), PLAIN


def find_time_of_day(date: str | None, free: set[str], columns: dict[str, Column]) -> str | None:
    """The column that completes one of dates: `time` beside `date` or `day`, or `event_time` beside `event_date`."""
    if not date or not columns[date].values or any(b":" in value for value in columns[date].values):
        return None
    names = [name for name in free if name == date.replace("date", "time")] + find_names(("time", "timeofday"), free)
    for name in names:
        values = columns[name].values
        if 2 * sum(map(is_time_of_day, values)) > len(values):
            return name
    return None


def _is_plain_number(styles: list[int], name: str, values: list[bytes]) -> bool:
    """Whether a column that parses as times is more likely an hour, a weekday or a duration."""
    if styles == [SPREADSHEET]:
        named = "date" in name or bool(find_names(TIMES, [name]))
        return not named or not all(re.fullmatch(rb"[345]\d{4}([.,]\d*)?", value) for value in values)
    return styles == [EPOCH] and not all(re.match(rb"\d{9}|\d\.\d*[eE]", value) for value in values)
