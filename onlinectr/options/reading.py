"""Options that say how a log is laid out and what its columns mean."""

from dataclasses import dataclass

import click

from onlinectr.options.declare import NAMES, Group, option


@dataclass(frozen=True)
class Layout(Group):
    """How a file is written. The model remembers these, and a later run may state others for its own files."""

    delimiter: str | None = option(None, click.STRING, "The separator, where it isn't found unaided.", "CHAR")
    columns: tuple[str, ...] = option((), NAMES, "Names for the columns of a log without a header.", "NAMES")
    time_format: str | None = option(None, click.STRING, "How times are written, as for strptime.", "FORMAT")


@dataclass(frozen=True)
class Roles(Group):
    """What the columns mean. Fixed for the life of a model."""

    label: str | None = option(None, click.STRING, "The column that says whether a row was clicked.", "COLUMN")
    time: str | None = option(None, click.STRING, "The column with each row's time.", "COLUMN")
    id: str | None = option(None, click.STRING, "The column that names a row: echoed, never learned.", "COLUMN")
    ignore: tuple[str, ...] = option((), NAMES, "Columns to leave out.", "COLUMNS")
    numeric: tuple[str, ...] = option((), NAMES, "Columns that hold quantities.", "COLUMNS")
    categorical: tuple[str, ...] = option((), NAMES, "Columns that hold categories.", "COLUMNS")
    multi: tuple[str, ...] = option((), NAMES, "Columns that hold lists, such as tags.", "COLUMNS")
    weight: str | None = option(None, click.STRING, "The column with each row's weight.", "COLUMN")
    impressions: str | None = option(
        None, click.STRING, "The column that counts a row's impressions; the label then counts its clicks.", "COLUMN"
    )
    negative_rate: float = option(
        1.0, click.FloatRange(1e-6, 1), "The share of non-clicks that the log kept, if it was sampled.", "R"
    )
