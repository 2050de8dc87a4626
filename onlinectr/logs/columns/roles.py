"""Infers each column's role from the options, the conventional names and the first rows."""

import logging
import re

from onlinectr.errors import DataError, UsageError
from onlinectr.logs.columns.compound import is_list, is_text, list_separator, stop_words
from onlinectr.logs.columns.first_rows import Column, FirstRows
from onlinectr.logs.columns.labels import mixed_labels
from onlinectr.logs.columns.numbers import (
    CATEGORICAL,
    NUMBER,
    Numbers,
    refuse_doubtful_counts,
    refuse_thousands_points,
    shift_for,
)
from onlinectr.logs.columns.time_column import find_time, find_time_of_day
from onlinectr.logs.encoding.times import STYLES
from onlinectr.options.column_names import IDS, IMPRESSIONS, INDEX, LABEL, LABELS, TYPED, WEIGHTS, find_names
from onlinectr.options.declare import flag
from onlinectr.schema import BIN_SHIFT, Schema, normalise
from onlinectr.support.wording import listed, quoted

log = logging.getLogger(__name__)

OBJECTS = re.compile(rb"\[\s*\{")
MINUS_ONE = re.compile(rb"-1([.,]0*)?(e[-+]0+)?", re.IGNORECASE)
ZERO = re.compile(rb"[-+]?0([.,]0*)?(e[-+]0+)?|false|no|f|n", re.IGNORECASE)
TYPES = {"token": CATEGORICAL, "token_seq": ("multi",)}  # the roles that RecBole's types give


def infer_schema(sample: FirstRows, *, time_format: bool) -> Schema:
    source, columns, decimal_comma = sample.source, sample.columns(), sample.decimal_comma
    roles = sample.roles
    stated, titles = roles.by_column(), listed(column.title for column in columns.values())
    for name, options in stated.items():
        if name not in columns:
            raise DataError(f"{source} has no column {quoted(name)} for {flag(options[0])}. Its columns are {titles}")

    def named(option: str) -> list[str]:
        return [name for name, options in stated.items() if option in options]

    free = {name for name in columns if name not in stated and not INDEX.fullmatch(name)}
    positive = tuple(sorted(set(map(normalise, roles.positive))))
    label = next(iter(named("label") or find_names(LABELS, free) or _only_one_with(positive, free, columns)), None)
    if label is None:
        raise DataError(
            f"{source}: which column says whether a row was clicked? Name it with --label. There are {titles}. "
            "If it doesn't hold 0 and 1, name its values for a click with --positive"
        )
    if roles.impressions:
        for name in (label, *named("impressions")):
            refuse_doubtful_counts(Numbers(columns[name], decimal_comma))
    else:
        _refuse_unnamed_counts(label, [columns[name] for name in find_names(IMPRESSIONS, free)])
    weight = next(iter(named("weight") or find_names(WEIGHTS, free) * sample.labelled), None)
    if "weight" in free and not weight:
        log.warning("'weight' is read as a feature. If it says how much a row counts, name it with --weight")
    row_id = next(iter(named("id") or find_names(IDS, free)), None)
    free -= {label, row_id, weight}
    time, style = find_time(named("time"), free, columns, time_format)
    time_of_day = find_time_of_day(time, free, columns)
    free -= {time_of_day}
    if decimal_comma:
        refuse_thousands_points([columns[name] for name in sorted(free.union(named("numeric")))])
    numbers = {name: Numbers(columns[name], decimal_comma) for name in free.union(named("numeric")) - {time}}
    guesses = {name: _guess(name, numbers[name]) for name in sorted(free - {time})}

    def having(*options: str) -> tuple[str, ...]:
        guessed = (name for name, guess in guesses.items() if options[0] in guess)
        return tuple(sorted({*guessed, *(name for option in options for name in named(option))}))

    only_measured = (name for name, options in stated.items() if options[0] in ("baseline", "group"))
    if not (time or having("categorical", "text") or having("numeric") or having("multi")):
        raise UsageError(f"{source} has no column left to learn from")
    shifts = {name: shift_for(numbers[name].amounts) for name in having("numeric")}
    return Schema(
        label=label,
        time=time,
        time_of_day=time_of_day,
        id=row_id,
        weight=weight,
        impressions=next(iter(named("impressions")), None),
        categorical=having("categorical", "text"),
        numeric=having("numeric"),
        multi=having("multi"),
        text=having("text"),
        ignored=tuple(sorted({*having("ignore"), *only_measured})),
        positive=positive,
        non_click=_non_click(columns[label]) if sample.has_plain_labels else None,
        negative_rate=roles.constant_rate,
        rate_column=next(iter(named("negative_rate")), None),
        titles={name: column.title for name, column in sorted(columns.items()) if name},
        time_style=STYLES[style],
        loose_time=time in free and not columns[time].values,
        separators={name: mark for name in having("multi") if (mark := list_separator(columns[name].values))},
        stop_words={name: stop_words(columns[name].values) for name in having("text")},
        shifts={name: shift for name, shift in shifts.items() if shift != BIN_SHIFT},
        guessed=tuple(sorted(free)),
        crosses_lists=True,
    )


def _only_one_with(positive: tuple[str, ...], free: set[str], columns: dict[str, Column]) -> list[str]:
    """The column that has a value of --positive, if no other has one."""
    wanted = {value.encode() for value in positive if not LABEL.fullmatch(value)}
    found = [name for name in free if wanted and not wanted.isdisjoint(map(bytes.lower, columns[name].values))]
    return found if len(found) == 1 else []


def _non_click(column: Column) -> int | None:
    """How the first rows write a non-click: as 0 or as -1."""
    zero, minus = (
        sorted(filter(form.fullmatch, column.values), key=column.values.__getitem__) for form in (ZERO, MINUS_ONE)
    )
    if not (zero and minus):
        return 0 if zero else -1 if minus else None
    (_, source, _), (_, other, line) = column.values[zero[0]], column.values[minus[0]]
    if source == other:
        raise DataError(f"{source}, line {line}: {mixed_labels(column.title, 0)}")
    return None


def _refuse_unnamed_counts(label: str, impressions: list[Column]) -> None:
    """Refuse an aggregated log without --impressions: most click counts are 0 or 1, and would pass for labels."""
    for column in impressions if label == "click" or "clicks" in label else ():
        if many := [value for value in column.values if NUMBER.fullmatch(value) and float(value) > 1]:
            raise DataError(
                f"{column.example(many)}, so each row may stand for many impressions. If so, name the column with "
                "--impressions; if the column is a feature, with --numeric"
            )


def warn_of_prediction(title: str, role: str) -> None:
    log.warning(
        f"{quoted(title)} looks like another model's prediction, so it is not learned. Name it with --baseline to "
        f"compare with it, or with {role} to learn from it"
    )


def _guess(name: str, numbers: Numbers) -> tuple[str, ...]:
    column = numbers.column
    if (typed := TYPED.search(name)) and typed[1] in TYPES:
        return TYPES[typed[1]]
    if numbers.are_predictions(name):
        warn_of_prediction(column.title, "--numeric")
        return ("ignore",)
    if is_list(column.values):
        if nested := [value for value in column.values if OBJECTS.match(value)]:
            log.warning(
                "%s, a list of objects, whose pieces are read as items. For a column for each key, save the log as "
                "JSON Lines or Parquet",
                column.example(nested),
            )
        return ("multi",)
    roles = numbers.roles(name)
    return (*roles, "text") if roles == CATEGORICAL and is_text(column.values) else roles
