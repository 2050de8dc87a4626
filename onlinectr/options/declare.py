"""How options are declared, and the types of value that they take."""

import csv
import dataclasses
import math
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import click

from onlinectr.errors import UsageError

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class NameList(click.ParamType):
    """Names, as a line of CSV or in a list. On the command line the option may also be repeated."""

    name = "names"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, ...]:
        if isinstance(value, str):
            names = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True))
            return tuple(name.strip() for name in names if name.strip())
        if not isinstance(value, list | tuple):
            self.fail(f"{value!r} is neither a name nor a list of names")
        return tuple(map(str, value))


class Assignments(NameList):
    """Entries such as position=1: comma-separated, in a list or in a mapping."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, ...]:
        if isinstance(value, Mapping):
            value = [f"{name}={item}" for name, item in value.items()]
        entries = super().convert(re.split(r",(?=[^,=]+=)", value) if isinstance(value, str) else value, param, ctx)
        for entry in entries:
            if not re.fullmatch(r"(?s)\s*[^=\s][^=]*=\s*\S.*", entry):
                self.fail(f"{entry!r} is not a column with its value, such as position=1")
        return entries


class RateOrColumn(click.ParamType):
    """A share, or else the name of a column."""

    name = "rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        if isinstance(value, str) and not re.fullmatch(r"(?i)\s*[-+]?([\d.,/%]*(e[-+]?\d+)?|nan|inf)\s*", value):
            return value
        return click.FloatRange(1e-6, 1).convert(value, param, ctx)


class File(click.Path):
    """A path. An empty one, as from a shell variable that isn't set, is an error and not the default."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (value and isinstance(value, str | os.PathLike)):
            self.fail(f"{value!r} is not a path")
        return super().convert(value, param, ctx)


class Span(NamedTuple):
    """A length of log, in rows or in seconds of its own time. The other is infinite."""

    rows: float
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """A bare number counts rows, and one with a unit is a duration."""
        if not (match := re.fullmatch(r"((?:\d{1,15}\.?\d*|\.\d+)(?:e-?\d\d?)?) ?([smhdw]?)", text.replace("_", ""))):
            return None
        return cls(math.inf, float(match[1]) * SECONDS[match[2]]) if match[2] else cls(float(match[1]), math.inf)


class RowsOrDuration(click.ParamType):
    name = "span"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Span:
        span = value if isinstance(value, Span) else Span.parse(str(value))
        return span or self.fail(f"{value!r} is neither a number of rows nor a duration such as 90s, 15m, 6h or 2d")


class Duration(click.ParamType):
    """Seconds, or a number with a unit."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not (span := Span.parse(str(value))):
            self.fail(f"{value!r} is neither a number of seconds nor a duration such as 90s, 15m, 6h or 2d")
        return min(span)


NAMES, FILE, SPAN, DURATION = NameList(), File(dir_okay=False), RowsOrDuration(), Duration()


def option(default: Any, kind: click.ParamType, help: str, metavar: str | None = None) -> Any:
    """A field of a Group. With `click.BOOL` it is a flag, which also has a --no- form unless its default is False."""
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "metavar": metavar})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def convert(field: dataclasses.Field, value: Any) -> Any:
    """What a user gave for an option, as the option's type."""
    name, kind = flag(field.name), field.metadata["kind"]
    try:
        converted = kind.convert(value, None, None)
    except click.BadParameter as error:
        raise UsageError(f"{name}: {error.message}") from None
    except (TypeError, AttributeError, OverflowError):
        raise UsageError(f"{name} can't be {value!r}") from None
    if converted != converted:  # click's ranges let NaN through
        raise UsageError(f"{name}: {value} is not a number")
    if (isinstance(value, bool) and kind is not click.BOOL) or (
        isinstance(value, float) and isinstance(converted, int) and converted != value
    ):
        raise UsageError(f"{name} can't be {value!r}")
    return converted


@dataclasses.dataclass(frozen=True)
class Group:
    """Options that belong together. A subclass checks their combinations in `__post_init__`."""

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """The group with those of the options that belong to it, converted and checked."""
        fields = (field for field in dataclasses.fields(cls) if options.get(field.name) is not None)
        return cls(**{field.name: convert(field, options[field.name]) for field in fields})

    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults: `pick` makes the same group of them."""
        fields = dataclasses.fields(self)
        return {field.name: value for field in fields if (value := getattr(self, field.name)) != field.default}

    def require(self, needed: str) -> None:
        """Refuse the group's other options without the one that they qualify."""
        if not getattr(self, needed) and (stated := self.stated()):
            raise UsageError(f"{flag(next(iter(stated)))} needs {flag(needed)}")
