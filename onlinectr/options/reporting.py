"""Options for seeing where a model is wrong."""

from dataclasses import dataclass

from onlinectr.options.declare import FILE, NAMES, Group, option


@dataclass(frozen=True)
class Reporting(Group):
    by: tuple[str, ...] = option((), NAMES, "Give the figures for each value of this column.", "COLUMN")
    report: str | None = option(None, FILE, "Write a self-contained HTML report here.", "PATH")
