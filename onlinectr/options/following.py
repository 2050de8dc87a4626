"""Options for live logs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import DURATION, FILE, NAMES, SPAN, File, Group, Span, flag, option


@dataclass(frozen=True)
class Following(Group):
    follow: bool = option(False, click.BOOL, "Keep reading a log as it grows: a file, folder, table, topic or pipe.")
    checkpoint_every: float = option(60, DURATION, "Save the model this often.", "DURATION")
    keep_checkpoints: int | None = option(
        None, click.IntRange(1), "Keep the last N checkpoints in the folder MODEL.checkpoints.", "N"
    )
    idle_exit: float | None = option(None, DURATION, "End once the log has been quiet this long.", "DURATION")
    status_every: float = option(10, DURATION, "Give the metrics this often, and at each checkpoint.", "DURATION")
    recent_rows: int = option(100_000, click.IntRange(1, 10_000_000), "The rolling metrics cover N rows.", "N")
    metrics_file: str | None = option(None, FILE, "Keep the metrics here, in Prometheus' text format.", "PATH")
    kafka_config: str | None = option(None, FILE, "librdkafka's properties, as for TLS and SASL.", "FILE")

    def __post_init__(self) -> None:
        self.require("follow")


@dataclass(frozen=True)
class Guarding(Group):
    guard: bool | None = option(None, click.BOOL, "Skip rows while the click feed is dead. [default: with --follow]")
    longest_pause: Span | None = option(
        None, SPAN, "Learn again after this many rows, or this much of the log's time (6h).", "SPAN"
    )

    def __post_init__(self) -> None:
        if self.guard is False and self.longest_pause:
            raise UsageError("--longest-pause can't be used with --no-guard")


CLICK_WAIT, CONVERSION_WAIT = 900.0, 7 * 86400.0
OUTCOMES = "clicks", "conversions", "converted_at"  # the options that say where the labels come from


class GivenLogs(str):
    """In place of a path: the name of a log that Python was given as several files or in memory, with that log."""

    logs: Sequence[Any]


@dataclass(frozen=True)
class Joining(Group):
    clicks: str | None = option(
        None, File(), "Take the labels from this log, folder, table or topic of clicks.", "PATH"
    )
    conversions: str | None = option(None, File(), "The same for conversions, which may take days to come.", "PATH")
    converted_at: str | None = option(
        None, click.STRING, "The column with the time of each row's conversion, if it has had one.", "COLUMN"
    )
    join_on: str | None = option(None, click.STRING, "The column that names an impression in both logs.", "COLUMN")
    wait: float | None = option(
        None, DURATION, "How long after its row a click or a conversion counts.  [default: 15m or 7d]", "DURATION"
    )
    click_time: str | None = option(None, click.STRING, "The column with each click's or conversion's time.", "COLUMN")
    click_columns: tuple[str, ...] = option((), NAMES, "The columns of such a log, if it has no header.", "COLUMNS")

    def __post_init__(self) -> None:
        stated = self.stated()
        if len(given := [flag(name) for name in OUTCOMES if name in stated]) > 1:
            raise UsageError(f"give {given[0]} or {given[1]}, not both")
        for name in () if self.outcome_log else stated.keys() - ({"converted_at", "wait"} if self.late else set()):
            raise UsageError(f"{flag(name)} needs --clicks or --conversions")
        if self.outcome_log and not self.join_on:
            raise UsageError(f"{self.flag} needs --join-on, the column that names an impression in both logs")
        path = self.outcome_log or ""
        if path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
            raise UsageError(f"{self.flag} needs a regular file or a folder, and {path} is neither")
        if self.wait == 0:
            raise UsageError("--wait must be longer than 0")

    @property
    def flag(self) -> str:
        """The option that the labels come from, or an empty string if the log has its own."""
        return next((flag(name) for name in OUTCOMES if getattr(self, name)), "")

    @property
    def outcome_log(self) -> str | None:
        return self.clicks or self.conversions

    @property
    def late(self) -> bool:
        """Whether rows are learned before their labels are final."""
        return bool(self.conversions or self.converted_at)

    @property
    def key(self) -> str | None:
        """The column of the impressions that stands in for their label."""
        return self.join_on or self.converted_at
