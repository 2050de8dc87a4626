"""Infers each column's role from the options, the conventional names and the first rows."""

import logging
import math
import re
from collections import Counter

import numpy as np

from onlinectr.column_names import CODE, COUNT, IDS, IMPRESSIONS, INDEX, LABELS, TIME_LIKE, TIMES, WEIGHTS, find_names
from onlinectr.columns.first_rows import Column, FirstRows
from onlinectr.encoding.time_formats import styles_that_read
from onlinectr.encoding.times import DAY_FIRST, EPOCH, PLAIN, SPREADSHEET, STYLES, YYMMDDHH
from onlinectr.errors import DataError, UsageError
from onlinectr.options.declare import flag
from onlinectr.schema import BIN_SHIFT, Schema
from onlinectr.wording import listed, quoted

log = logging.getLogger(__name__)

MOSTLY = 0.9
FEW = 20  # so few distinct numbers lose little by being read as categories
MIN_VALUES = 5  # distinct numbers needed to choose a column's bin resolution
BINS = 8  # across the middle 80% of a column's distinct values
MIN_SHIFT = 32  # a bin is hashed as the remaining 32 bits

NUMBER = re.compile(rb"[-+]?(\d+|(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]\d+|(?i:inf|infinity))")
DECIMAL_COMMA = re.compile(rb"[-+]?\d+,\d+([eE][-+]?\d+)?")
THOUSANDS_POINT = re.compile(rb"-?[1-9]\d{0,2}\.\d{3}")
# Numbers formatted for display: with thousands separators, a decimal comma, a currency, a unit or an unusual sign.
FORMATTED = re.compile(
    r"[-+]?\d{1,3}([,'\s]\d{3})+([.,]\d+)?|[-+]?\d{1,3}(\.\d{3})+,\d+|[-+]?\d+,\d{1,2}|[-+]?0,\d+"
    r"|-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]|\([\d.,]+\)|[\d.,]+-|\u2212[\d.,]+|-?\d+[.,]\d+\s[^\W\d]{1,4}"
)
DATE_LIKE = re.compile(rb"(?!\d\d?:\d\d:[\d.,]+$)\D*\d+(\D+\d+){2}.*")  # but not a time of day alone
JSON_LIST = re.compile(rb"\[.*\]", re.DOTALL)
OBJECTS = re.compile(rb"\[\s*\{")


def infer_schema(sample: FirstRows, *, time_format: bool) -> Schema:
    source, roles, columns, decimal_comma = sample.source, sample.roles, sample.columns(), sample.decimal_comma
    stated, titles = roles.by_column(), listed(column.title for column in columns.values())
    for name, options in stated.items():
        if name not in columns:
            raise DataError(f"{source} has no column {quoted(name)} for {flag(options[0])}. Its columns are {titles}")

    def named(option: str) -> list[str]:
        return [name for name, options in stated.items() if option in options]

    free = {name for name in columns if name not in stated and not INDEX.fullmatch(name)}
    label = next(iter(named("label") or find_names(LABELS, free)), None)
    if label is None:
        raise DataError(
            f"{source}: which column says whether a row was clicked? Name it with --label. There are {titles}"
        )
    if not roles.impressions:
        _refuse_three_labels(columns[label])
        _refuse_unnamed_counts(label, [columns[name] for name in find_names(IMPRESSIONS, free)])
    if not roles.weight:
        for name in find_names(WEIGHTS, free)[:1]:
            log.warning(
                "%s is read as a feature. If it says how much a row counts, name it with --weight",
                quoted(columns[name].title),
            )
    row_id = next(iter(named("id") or find_names(IDS, free)), None)
    free -= {label, row_id}
    time, style = _find_time(named("time"), free, columns, time_format)
    if decimal_comma:
        _refuse_thousands_points([columns[name] for name in sorted(free.union(named("numeric")))])
    guesses = {name: _guess(name, columns[name], decimal_comma) for name in sorted(free - {time})}

    def having(role: str) -> tuple[str, ...]:
        return tuple(sorted(named(role) + [name for name, guess in guesses.items() if role in guess]))

    if not (time or having("categorical") or having("numeric") or having("multi")):
        raise UsageError(f"{source} has no column left to learn from")
    shifts = {name: shift_for(_numbers(columns[name], decimal_comma)) for name in having("numeric")}
    return Schema(
        label=label,
        time=time,
        id=row_id,
        weight=next(iter(named("weight")), None),
        impressions=next(iter(named("impressions")), None),
        categorical=having("categorical"),
        numeric=having("numeric"),
        multi=having("multi"),
        ignored=having("ignore"),
        negative_rate=roles.negative_rate,
        titles={name: column.title for name, column in sorted(columns.items()) if name},
        time_style=STYLES[style],
        spaced=tuple(name for name in having("multi") if _is_spaced(columns[name])),
        shifts={name: shift for name, shift in shifts.items() if shift != BIN_SHIFT},
        guessed=tuple(sorted(free)),
    )


def _find_time(
    stated: list[str], free: set[str], columns: dict[str, Column], formatted: bool
) -> tuple[str | None, int]:
    for name in stated or find_names(TIMES, free) + sorted(filter(TIME_LIKE.fullmatch, free)):
        column = columns[name]
        values = list(column.values)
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
    return None, PLAIN


def _is_plain_number(styles: list[int], name: str, values: list[bytes]) -> bool:
    """Whether a column that parses as times is more likely an hour, a weekday or a duration."""
    if styles == [SPREADSHEET]:
        named = "date" in name or bool(find_names(TIMES, [name]))
        return not named or not all(re.fullmatch(rb"[345]\d{4}([.,]\d*)?", value) for value in values)
    return styles == [EPOCH] and not all(re.match(rb"\d{9}|\d\.\d*[eE]", value) for value in values)


def _refuse_three_labels(column: Column) -> None:
    zero, minus = (
        [value for value in column.values if re.fullmatch(pattern, value)] for pattern in (rb"0(\.0*)?", rb"-1(\.0*)?")
    )
    if zero and minus and column.values[zero[0]][1] == column.values[minus[0]][1]:
        raise DataError(
            f"{column.example(minus)}, and other rows have 0, so -1 may mean a non-click or an unknown. "
            "Write every non-click the same way, and leave out the rows without a label"
        )


def _refuse_unnamed_counts(label: str, impressions: list[Column]) -> None:
    """Refuse an aggregated log without --impressions: most click counts are 0 or 1, and would pass for labels."""
    for column in impressions if label in ("click", "clicks") else ():
        if many := [value for value in column.values if NUMBER.fullmatch(value) and float(value) > 1]:
            raise DataError(
                f"{column.example(many)}, so each row may stand for many impressions. If so, name the column with "
                "--impressions; if the column is a feature, with --numeric"
            )


def _guess(name: str, column: Column, decimal_comma: bool) -> tuple[str, ...]:
    both = ("categorical", "numeric")
    values = list(column.values)
    if values and all(map(JSON_LIST.fullmatch, values)):
        if nested := [value for value in values if OBJECTS.match(value)]:
            log.warning(
                "%s, a list of objects, whose keys are not read as columns. To learn from each, first replace the "
                "list with its object, as jq -c '.KEY |= .[0]' does",
                column.example(nested),
            )
        return ("multi",)
    code, count = CODE.fullmatch(name), COUNT.fullmatch(name)
    plain = _with_points(column, decimal_comma)
    numbers = [text for text in plain.values() if NUMBER.fullmatch(text)]
    others = [value for value, text in plain.items() if not NUMBER.fullmatch(text)]
    if others and not code and all(FORMATTED.fullmatch(value.decode(errors="replace")) for value in others):
        problem = f"{column.example(others)}, which is not a plain number"
        if numbers or len(others) > FEW:
            raise DataError(f"{problem}. Write numbers as in -1234.5, or name the column with --categorical or --multi")
        log.warning("%s, so the column is read as categories", problem)
    if len(numbers) < MOSTLY * len(values) or any(re.match(rb"0\d", text) for text in numbers):
        return ("categorical",)
    amounts = set(map(float, numbers))
    fractions = any(amount % 1 > 0 for amount in amounts)
    if code:
        return both if fractions or count else ("categorical",)
    if others and fractions:
        log.warning("%s, which is not a number, so the column is read as categories too", column.example(others))
    if others:
        return both
    if fractions or count or amounts == {0}:
        return ("numeric",)
    return ("categorical",) if amounts and (amounts <= {0, 1} or min(map(abs, amounts)) > 1e15) else both


def _with_points(column: Column, decimal_comma: bool) -> dict[bytes, bytes]:
    """Map each value, in order of first appearance, to its text with a point as the decimal mark."""
    values = sorted(column.values, key=column.values.__getitem__)
    return {value: value.replace(b",", b".") if decimal_comma else value for value in values}


def _numbers(column: Column, decimal_comma: bool) -> list[float]:
    """The distinct numbers, in order of first appearance."""
    texts = _with_points(column, decimal_comma).values()
    return list(dict.fromkeys(float(text) + 0.0 for text in texts if NUMBER.fullmatch(text)))


def _refuse_thousands_points(columns: list[Column]) -> None:
    """In a log with decimal commas, 1.234 probably means 1234."""
    if any(DECIMAL_COMMA.fullmatch(value) for column in columns for value in column.values):
        for column in columns:
            pointed = [value for value in column.values if b"." in value and NUMBER.fullmatch(value)]
            if pointed and all(map(THOUSANDS_POINT.fullmatch, pointed)):
                raise DataError(
                    f"{column.example(pointed)} in a log with decimal commas, so its point may separate thousands. "
                    "Write numbers without thousands separators, or name the column with --categorical"
                )


def _is_spaced(column: Column) -> bool:
    """Whether a list's items are separated only by spaces."""
    marks = Counter(b"".join(column.values))
    return marks[ord(" ")] > 0 and not any(marks[mark] for mark in b",;|[")


def shift_for(amounts: list[float]) -> int:
    """The bin resolution, as the number of low float64 bits to drop. `amounts` are distinct, in order of appearance."""
    ordered = sorted(amounts)
    if len(amounts) < MIN_VALUES or amounts in (ordered, ordered[::-1]):  # a monotonic sample hides the range
        return BIN_SHIFT
    trimmed = len(amounts) // 10
    low, high = np.array([ordered[trimmed], ordered[-1 - trimmed]]).view(np.uint64).tolist()
    return max(MIN_SHIFT, min(math.floor(math.log2(abs(high - low) / BINS)), BIN_SHIFT))
