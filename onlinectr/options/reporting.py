"""Options for seeing where a model is wrong."""

import importlib.util
from dataclasses import dataclass

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import FILE, NAMES, Group, option

MOST_COLUMNS = 32


@dataclass(frozen=True)
class Reporting(Group):
    by: tuple[str, ...] = option((), NAMES, "Give the figures for each value of these columns.", "COLUMNS")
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
