"""Options that say how a log is laid out, what its columns mean and how it is read."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import click

from onlinectr.errors import UsageError
from onlinectr.options.column_names import rejoined
from onlinectr.options.declare import FILE, NAMES, Assignments, Group, RateOrColumn, flag, option
from onlinectr.schema import normalise

COLUMN_LISTS = "ignore", "numeric", "categorical", "multi", "text"  # the roles that several columns may have
COMPATIBLE = ["numeric", "categorical"], ["categorical", "text"], ["ignore", "baseline"]


@dataclass(frozen=True)
class Layout(Group):
    """How a file is written. The model remembers these, and a later run may state others for its own files."""

    delimiter: str | None = option(None, click.STRING, "The separator, where it isn't detected.", "CHAR")
    columns: tuple[str, ...] = option((), NAMES, "Names for the columns of a log without a header.", "NAMES")
    time_format: str | None = option(None, click.STRING, "How times are written, as for strptime.", "FORMAT")

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0'):
            raise UsageError(
                f"--delimiter: {mark!r} can't separate cells. Give one ASCII character, such as ';' or '\\t'"
            )


@dataclass(frozen=True)
class Roles(Group):
    """What the columns mean."""

    label: str | None = option(None, click.STRING, "The column that says whether a row was clicked.", "COLUMN")
    positive: tuple[str, ...] = option(
        (), NAMES, "The label's values for a click, or '*' for any that isn't empty. The rest are non-clicks.", "VALUES"
    )
    time: str | None = option(None, click.STRING, "The column with each row's time.", "COLUMN")
    id: str | None = option(None, click.STRING, "The column that names a row: echoed, never learned.", "COLUMN")
    ignore: tuple[str, ...] = option((), NAMES, "Columns to leave out.", "COLUMNS")
    numeric: tuple[str, ...] = option((), NAMES, "Columns that hold quantities.", "COLUMNS")
    categorical: tuple[str, ...] = option((), NAMES, "Columns that hold categories.", "COLUMNS")
    multi: tuple[str, ...] = option((), NAMES, "Columns that hold lists, such as tags.", "COLUMNS")
    text: tuple[str, ...] = option((), NAMES, "Columns such as URLs, whose tokens are features too.", "COLUMNS")
    weight: str | None = option(None, click.STRING, "The column with each row's weight.", "COLUMN")
    impressions: str | None = option(
        None, click.STRING, "The column that counts a row's impressions; the label then counts its clicks.", "COLUMN"
    )
    keep_leaks: bool = option(False, click.BOOL, "Keep even a column that gives the label away.")
    negative_rate: float | str = option(
        1.0, RateOrColumn(), "The share of non-clicks that the log kept, or the column with each row's.", "R|COLUMN"
    )
    baseline: str | None = option(
        None, click.STRING, "The column with another model's predictions: compared with, never learned.", "COLUMN"
    )
    group: str | None = option(
        None, click.STRING, "The column that names a request, to measure the ranking within each.", "COLUMN"
    )
    serve_as: tuple[str, ...] = option(
        (), Assignments(), "The value to score with where a row lacks this column, as in position=1.", "COLUMN=VALUE"
    )

    def __post_init__(self) -> None:
        for name, options in self.by_column().items():
            options = [role for role in options if role != "group" or "label" in options]
            if len(options) > 1 and options not in COMPATIBLE:
                raise UsageError(f"the column {name!r} can't be both {flag(options[0])} and {flag(options[1])}")
        if self.positive and self.impressions:
            raise UsageError("--positive can't be used with --impressions, where the label counts clicks")

    @property
    def constant_rate(self) -> float:
        """The negative rate of a row that has none of its own."""
        return 1.0 if isinstance(self.negative_rate, str) else self.negative_rate

    def among(self, names: Collection[str]) -> Self:
        """The same roles, for a log with these columns, whose names may have commas in them."""
        lists: dict[str, Any] = {role: rejoined(getattr(self, role), names) for role in COLUMN_LISTS}
        return replace(self, **lists)

    def by_column(self) -> dict[str, list[str]]:
        """The options that name each column, by its normalised name."""
        options: dict[str, list[str]] = {}
        for role, value in self.stated().items():
            names = (value,) if isinstance(value, str) else value if role in COLUMN_LISTS else ()
            for name in dict.fromkeys(map(normalise, names)):
                options.setdefault(name, []).append(role)
        return options

    def serving_values(self) -> dict[str, str]:
        entries = (entry.split("=", 1) for entry in self.serve_as)
        return dict(sorted({normalise(name): value.strip() for name, value in entries}.items()))


@dataclass(frozen=True)
class BadRows(Group):
    strict: bool = option(False, click.BOOL, "Fail at the first bad row.")
    rejects: str | None = option(None, FILE, "Write the bad rows here, with their reasons.", "PATH")


@dataclass(frozen=True)
class Parallel(Group):
    """Neither option changes any result."""

    threads: int | None = option(
        None, click.IntRange(1, 256), "Threads that read and parse. [default: up to 5, by the number of cores]", "N"
    )
    cluster: str | None = option(
        None, click.STRING, "Spread the work over the Dask cluster at this address; `local` starts one.", "ADDRESS"
    )
