"""Options for live logs."""

import os
from dataclasses import dataclass

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import DURATION, FILE, NAMES, SPAN, File, Group, Span, option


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


@dataclass(frozen=True)
class Joining(Group):
    clicks: str | None = option(
        None, File(), "Take the labels from this log, folder, table or topic of clicks.", "PATH"
    )
    join_on: str | None = option(None, click.STRING, "The column that names an impression in both logs.", "COLUMN")
    wait: float = option(900, DURATION, "How long after its impression a click counts, as in 15m.", "DURATION")
    click_time: str | None = option(None, click.STRING, "The column with each click's time.", "COLUMN")
    click_columns: tuple[str, ...] = option((), NAMES, "The columns of a click log without a header.", "COLUMNS")

    def __post_init__(self) -> None:
        self.require("clicks")
        if self.clicks and not self.join_on:
            raise UsageError("--clicks needs --join-on, the column that names an impression in both logs")
        path = self.clicks or ""
        if path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
            raise UsageError(f"--clicks needs a regular file or a folder, and {path} is neither")
        if not self.wait:
            raise UsageError("--wait must be longer than 0")
