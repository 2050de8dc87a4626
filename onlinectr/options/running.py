"""Options that belong to one run. A model doesn't remember them."""

import datetime
import importlib.util
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import FILE, NAMES, Group, NameList, option

MOST_COLUMNS = 32  # of --by


class Day(click.ParamType):
    """A date, or a day's number counting from 1."""

    name = "day"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | datetime.date:
        text = str(value)
        if text.isdecimal() and len(text) <= 5 and int(text) > 0:
            return int(text)
        try:
            return datetime.date.fromisoformat(text)
        except ValueError:
            self.fail(f"{text!r} is neither a day's number, from 1, nor a date such as 2014-10-30")


class TimeRange(NamedTuple):
    """Seconds since 1970. It includes its start, but not its stop."""

    start: float
    stop: float


class TimeRanges(NameList):
    """FROM..TO, in ISO 8601. Either may be left out. A time without a zone is read as the log's are, as UTC."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else super().convert(value, param, ctx)
        return tuple(item if isinstance(item, TimeRange) else self.parse(str(item)) for item in items)

    def parse(self, text: str) -> TimeRange:
        try:
            start, stop = (end.strip() and datetime.datetime.fromisoformat(end.strip()) for end in text.split(".."))
        except ValueError:
            start = stop = ""
        if not (start or stop):
            self.fail(f"{text!r} is not a range of times such as 2024-03-01T05:00..2024-03-01T09:30")
        start, stop = (end and end.replace(tzinfo=end.tzinfo or datetime.UTC) for end in (start, stop))
        if start and stop and start >= stop:
            self.fail(f"{text!r} is empty: a range ends just before its second time, which must be the later")
        return TimeRange(start.timestamp() if start else -math.inf, stop.timestamp() if stop else math.inf)


@dataclass(frozen=True)
class Skipping(Group):
    skip: tuple[TimeRange, ...] = option(
        (), TimeRanges(), "Leave out the rows in this range of the log's time. May be repeated.", "FROM..TO"
    )
    keep_duplicates: bool = option(False, click.BOOL, "Learn a row again although its id and cells have come before.")


@dataclass(frozen=True)
class Validation(Group):
    holdout_day: int | datetime.date | None = option(
        None, Day(), "Hold out this day: a date, or a number that counts the log's earliest day as 1.", "DAY"
    )
    holdout_last: int | None = option(None, click.IntRange(1), "Hold out the last N rows.", "N")
    learn_holdout: bool = option(False, click.BOOL, "Learn the held-out rows too, after scoring them.")
    shuffle: bool = option(False, click.BOOL, "Learn the rows in a random order. [default: if sorted by the label]")
    passes: int = option(1, click.IntRange(1), "Read the log up to N times, while the hold-out improves.", "N")
    backtest: bool = option(False, click.BOOL, "Score each day with the model as it stood at the start of that day.")

    def __post_init__(self) -> None:
        if self.learn_holdout and not self.holds_out:
            raise UsageError("--learn-holdout needs --holdout-day or --holdout-last")
        if self.holdout_day and self.holdout_last:
            raise UsageError("give --holdout-day or --holdout-last, not both")

    @property
    def holds_out(self) -> bool:
        return bool(self.holdout_day or self.holdout_last)


@dataclass(frozen=True)
class Saving(Group):
    model: str | None = option(None, FILE, "Save the model here.", "PATH")
    overwrite: bool = option(False, click.BOOL, "Replace the model if it exists.")
    resume: bool = option(False, click.BOOL, "Continue training the model, with the options that it remembers.")
    export: str | None = option(None, FILE, "Export each saved model here, as .onnx or .json.", "PATH")

    def __post_init__(self) -> None:
        if self.export and not self.model:
            raise UsageError("--export needs --model")
        if self.export and not self.export.lower().endswith((".onnx", ".json")):
            raise UsageError("--export: the path must end in .onnx or .json, which gives the format")
        if self.overwrite and self.resume:
            raise UsageError("give --overwrite or --resume, not both")
        if (self.overwrite or self.resume) and not self.model:
            raise UsageError(f"{'--resume' if self.resume else '--overwrite'} needs --model")


@dataclass(frozen=True)
class Scoring(Group):
    threshold: float = option(0.5, click.FloatRange(0, 1), "Count a probability above P as a predicted click.", "P")
    uncertainty: bool = option(False, click.BOOL, "Add a column with the variance of each score, in logit units.")
    explore: bool = option(False, click.BOOL, "Add a column with a Thompson sample of each probability.")
    seed: int | None = option(None, click.IntRange(0), "Make the samples repeatable.", "N")
    against: str | None = option(None, FILE, "Compare with this other model, on the same rows.", "PATH")
    watch: bool = option(False, click.BOOL, "Load each new checkpoint of the model.")

    def __post_init__(self) -> None:
        if self.seed is not None and not self.explore:
            raise UsageError("--seed needs --explore")


@dataclass(frozen=True)
class Noise(Group):
    noise_threshold: float | None = option(
        None, click.FloatRange(0, 1), "Flag every row whose label had a probability under P.", "P"
    )
    noise_out: str | None = option(None, FILE, "Write the flagged rows here, as CSV.", "PATH")
    denoise: bool = option(False, click.BOOL, "Train a second model without the flagged rows, and keep the better.")
    keep: str | None = option(None, click.Choice(["first", "second"]), "Keep this model, whichever scores better.")

    def __post_init__(self) -> None:
        if self.keep and not self.denoise:
            raise UsageError("--keep needs --denoise")


@dataclass(frozen=True)
class Reporting(Group):
    predictions: str | None = option(None, FILE, "Write each row's prediction, from before it was learned.", "PATH")
    by: tuple[str, ...] = option((), NAMES, "Give the metrics for each value of these columns.", "COLUMNS")
    report: str | None = option(None, FILE, "Write a self-contained HTML report here.", "PATH")

    def __post_init__(self) -> None:
        if len(self.by) > MOST_COLUMNS:
            raise UsageError(f"--by takes at most {MOST_COLUMNS} columns")
        if self.report and not all(map(importlib.util.find_spec, ("matplotlib", "jinja2"))):
            raise UsageError("--report needs the report extra: pip install 'onlinectr[report]'")


@dataclass(frozen=True)
class Inspecting(Group):
    explain: int | None = option(None, click.IntRange(1), "Explain the row on this line; a header is line 1.", "LINE")
    top: int = option(20, click.IntRange(1, 100_000), "How many of the strongest features to name.", "N")
