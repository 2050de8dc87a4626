"""Options for live logs."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import FILE, Group, flag, option
from onlinectr.options.learning import SECONDS


class Duration(click.ParamType):
    """Seconds, or a number with a unit."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not (match := re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+) ?([smhdw]?)", str(value))):
            self.fail(f"{value!r} is neither a number of seconds nor a duration such as 90s, 15m, 6h or 2d")
        return float(match[1]) * SECONDS.get(match[2], 1)


class Length(NamedTuple):
    rows: float
    seconds: float


class RowsOrDuration(click.ParamType):
    name = "span"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Length:
        if isinstance(value, Length):
            return value
        if (text := str(value).replace("_", "")).isdecimal():
            return Length(float(text), float("inf"))
        return Length(float("inf"), DURATION.convert(value, param, ctx))


DURATION = Duration()


def check_needs(group: Group, needed: str) -> None:
    """Refuse the options of a group without the one that they qualify."""
    if not getattr(group, needed) and (stated := group.stated()):
        raise UsageError(f"{flag(next(iter(stated)))} needs {flag(needed)}")


@dataclass(frozen=True)
class Following(Group):
    follow: bool = option(False, click.BOOL, "Keep reading the log as it grows and is rotated.")
    checkpoint_every: float = option(60, DURATION, "Save the model this often.", "SECONDS")
    idle_exit: float | None = option(None, DURATION, "End once the log has been quiet this long.", "SECONDS")
    status_every: float = option(10, DURATION, "Give the metrics this often, and at each checkpoint.", "SECONDS")
    recent_rows: int = option(100_000, click.IntRange(1, 10_000_000), "The rolling metrics cover N rows.", "N")
    metrics_file: str | None = option(None, FILE, "Keep the metrics here, in Prometheus' text format.", "PATH")

    def __post_init__(self) -> None:
        check_needs(self, "follow")


@dataclass(frozen=True)
class Guarding(Group):
    guard: bool | None = option(None, click.BOOL, "Skip rows while the click feed is dead. [default: with --follow]")
    longest_pause: Length | None = option(
        None, RowsOrDuration(), "Learn again after this many rows, or this much of the log's time (6h).", "SPAN"
    )


@dataclass(frozen=True)
class Joining(Group):
    clicks: str | None = option(None, FILE, "Take the labels from this log of clicks.", "PATH")
    join_on: str | None = option(None, click.STRING, "The column that names an impression in both logs.", "COLUMN")
    wait: float = option(900, DURATION, "How long after its impression a click counts, as in 15m.", "DURATION")
    click_time: str | None = option(None, click.STRING, "The column with each click's time.", "COLUMN")

    def __post_init__(self) -> None:
        check_needs(self, "clicks")
        if self.clicks and not self.join_on:
            raise UsageError("--clicks needs --join-on, the column that names an impression in both logs")
        if not self.wait:
            raise UsageError("--wait must be longer than 0")


@dataclass(frozen=True)
class Watching(Group):
    watch: bool = option(False, click.BOOL, "Take up each new checkpoint of the model.")


LIVE: tuple[type[Group], ...] = (Following, Guarding, Joining)
