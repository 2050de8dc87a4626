"""The first rows of a stream of logs, from which roles are guessed."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onlinectr.options.reading import Roles
from onlinectr.parsing.formats import Format
from onlinectr.parsing.messages import shown
from onlinectr.parsing.names import IDS, INDEX, LABEL, LABELS, label_at, usual
from onlinectr.parsing.values import MISSING_WORDS

log = logging.getLogger(__name__)

SAMPLE_ROWS = 1000
PADDING = bytes(range(33))


@dataclass
class Column:
    title: str
    # Its distinct values, each with where it was first seen: a place in the sample, a log and a line.
    values: dict[bytes, tuple[int, str, int]] = field(default_factory=dict)

    def example(self, values: list[bytes]) -> str:
        value = min(values, key=self.values.__getitem__)
        _, source, line = self.values[value]
        return f"{source}, line {line}: {self.title} has {shown(value)}"


class Sample:
    """Its columns are those of the first log, or every key in the rows where each names its own."""

    def __init__(self, first: Format, roles: Roles, labelled: bool) -> None:
        self.source, self.keyed, self.roles, self.labelled = first.source, first.keyed, roles, labelled
        self.columns = {name: Column(title) for name, title in zip(first.names, first.titles, strict=True)}
        self.decimal_comma = False
        self.rows, self.wanted = 0, SAMPLE_ROWS

    @property
    def full(self) -> bool:
        return self.rows >= self.wanted

    def add(self, format: Format, block: Any) -> None:
        if not self.rows and self._is_all_stated(format.surveyed(block, 1).names):
            self.wanted = 1
        format = format.surveyed(block, self.wanted - self.rows)
        located = format.locate(block)
        taken = min(self.wanted - self.rows, len(located.lines))
        rows = np.array([row for row in range(taken) if row not in located.flaws], np.int64)[::-1]
        if (
            self.labelled
            and not self.roles.impressions
            and (at := label_at(format.names, self.roles.label)) is not None
        ):
            labels = located.cells[rows].column(format.names[at])  # a row of units or of totals has no say
            rows = rows[np.array([bool(LABEL.fullmatch(label.decode("latin-1"))) for label in labels], bool)]
        places = [(self.rows + row, format.source, int(located.lines[row])) for row in rows.tolist()]
        cells = located.cells[rows]
        for name, title in zip(format.names, format.titles, strict=True):
            if self.keyed or name in self.columns:
                values = self.columns.setdefault(name, Column(title)).values
                for cell, place in dict(zip(cells.column(name), places, strict=True)).items():
                    if (value := cell.strip(PADDING)) and value not in MISSING_WORDS:
                        values[value] = min(place, values.get(value, place))
        self.rows += taken
        self.decimal_comma |= bool(taken and format.decimal_comma)

    def finish(self) -> dict[str, Column]:
        """The columns by their normalised names."""
        if not self.keyed:
            return self.columns
        # A null where other rows have an object is no column, and a key that was named may turn up later.
        parents = {name[:at] for name in self.columns for at, mark in enumerate(name) if mark == "."}
        columns = {name: column for name, column in self.columns.items() if column.values or name not in parents}
        for name, options in self.roles.by_column().items():
            if name not in columns and options[0] in ("categorical", "numeric", "multi", "ignore"):
                log.warning("%s: no key %s in the first rows, though it may come later", self.source, shown(name))
                columns[name] = Column(name)
        return columns

    def _is_all_stated(self, names: tuple[str, ...]) -> bool:
        """Whether no role depends on more than the names and a first row."""
        unstated = {name for name in names if not INDEX.fullmatch(name)} - set(self.roles.by_column())
        for stated, candidates in ((self.roles.label, LABELS), (self.roles.id, IDS)):
            unstated -= set(() if stated else usual(candidates, unstated)[:1])
        return bool(names) and not unstated and not self.roles.multi
