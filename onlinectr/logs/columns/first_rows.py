"""The first rows of a stream of logs, from which roles are guessed."""

import bisect
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onlinectr.batch import Cells
from onlinectr.logs.columns.totals import HEADING, NAMED_TOTAL
from onlinectr.logs.encoding.values import MISSING_WORDS
from onlinectr.logs.formats.format import Format, KeyCounts
from onlinectr.logs.formats.limits import SAMPLE_ROWS, check_width
from onlinectr.options.column_names import IDS, INDEX, LABEL, LABELS, find_names, label_at
from onlinectr.options.reading import COLUMN_LISTS, Roles
from onlinectr.schema import normalise
from onlinectr.support.wording import quoted

log = logging.getLogger(__name__)

PADDING = bytes(range(33))

Where = tuple[int, str, int]  # a row of the sample, with its log and line


@dataclass
class Column:
    title: str
    values: dict[bytes, Where] = field(default_factory=dict)  # each distinct one, with where it was first seen

    def add(self, cells: list[bytes], places: list[Where]) -> None:
        for cell, place in dict(zip(reversed(cells), reversed(places), strict=True)).items():
            if (value := cell.strip(PADDING)) and value not in MISSING_WORDS:
                self.values[value] = min(place, self.values.get(value, place))

    def example(self, values: list[bytes]) -> str:
        value = min(values, key=self.values.__getitem__)
        _, source, line = self.values[value]
        return f"{source}, line {line}: {self.title} has {quoted(value)}"


class FirstRows:
    """A sample of the first rows. Its columns are those of the first log or, for JSON, every key in the sample."""

    def __init__(self, first: Format, roles: Roles, labelled: bool, full_sample: bool = False) -> None:
        self.source, self.keyed, self.roles, self.labelled = first.source, first.keyed, roles, labelled
        self.first, self.titles = first, dict(zip(first.names, first.titles, strict=True))
        self.decimal_comma = False
        self.rows, self.wanted, self.full_sample = 0, SAMPLE_ROWS, full_sample
        self.keys = KeyCounts(set(roles.by_column()))
        self._parts: list[tuple[Callable[[], Cells], list[Where]]] = []

    @property
    def full(self) -> bool:
        return self.rows >= self.wanted

    @property
    def has_plain_labels(self) -> bool:
        return self.labelled and not (self.roles.impressions or self.roles.positive)

    def add(self, format: Format, block: Any) -> None:
        if not (self.rows or self.full_sample):
            format.count_keys(block, 1, first := KeyCounts(self.keys.named))
            self.wanted = 1 if self._is_all_stated(format.for_keys(first).names) else self.wanted
        format.count_keys(block, self.wanted - self.rows, self.keys)
        located = format.locate(block)
        taken = min(self.wanted - self.rows, len(located.lines))
        rows = [row for row in range(taken) if row not in located.errors]
        places = [(self.rows + row, format.source, int(located.lines[row])) for row in rows]

        def cells() -> Cells:  # a keyed format's columns are known only once all the rows have been seen
            found = format.for_keys(self.keys).locate(block) if format.keyed else located
            return found.cells[np.array(rows, np.int64)]

        self._parts.append((cells, places))
        if self.keyed:
            found = dict(zip(format.names, format.titles, strict=True)) | self.keys.columns | self.titles
            self.titles = {name: title for name, title in found.items() if name not in self.keys.parents}
            check_width(format.source, len(self.titles))
        self.rows += taken
        self.decimal_comma |= bool(taken and format.decimal_comma)

    def lacking(self) -> set[str]:
        """The columns that options name as features or ignore, and that the first log's header lacks."""
        named = self.roles.among(self.titles).by_column()
        absent = (name for name, options in named.items() if name not in self.titles and options[0] in COLUMN_LISTS)
        return set() if self.keyed else set(absent)

    def cells(self, name: str) -> dict[Where, bytes]:
        """One column's cell in each row."""
        parts = ((locate(), places) for locate, places in self._parts)
        found = (zip(places, cells.column(name), strict=True) for cells, places in parts if name in cells.names)
        return dict(itertools.chain.from_iterable(found))

    def columns(self) -> dict[str, Column]:
        """Each column's distinct values, by its normalised name."""
        names = sorted(self.titles) if self.keyed else list(self.titles)
        columns = {name: Column(self.titles[name]) for name in names}
        self.roles = self.roles.among(names)
        at = label_at(names, self.roles.label) if self.has_plain_labels else None
        for cells, places in ((locate(), places) for locate, places in self._parts):
            rows = self._data_rows(cells, None if at is None else names[at])
            cells, places = cells[np.array(rows, np.int64)], [places[row] for row in rows]
            for name in columns.keys() & cells.names:
                columns[name].add(cells.column(name), places)
        return self._with_late_keys(columns) if self.keyed else columns

    def _data_rows(self, cells: Cells, label: str | None) -> list[int]:
        """Rows of units or totals, and a report's footer, have no say in the roles."""
        if label is not None:
            labels = cells.column(label) if label in cells.names else []
            return [row for row, cell in enumerate(labels) if LABEL.fullmatch(cell.decode("latin-1"))]
        if (counts := normalise(self.roles.impressions or "")) and counts in cells.names:
            rows = enumerate(zip(*map(cells.column, (counts, *cells.names)), strict=True))
            return [row for row, (count, *texts) in rows if count and not _is_named_total(texts)]
        return list(range(len(cells.starts)))

    def _with_late_keys(self, columns: dict[str, Column]) -> dict[str, Column]:
        """Drop keys that are only ever null or an object, and add those that options name but the sample lacks."""
        names = sorted(columns)

        def is_object(name: str) -> bool:
            at = bisect.bisect_left(names, f"{name}.")
            return at < len(names) and names[at].startswith(f"{name}.")

        columns = {name: column for name, column in columns.items() if column.values or not is_object(name)}
        for name, options in self.roles.by_column().items():
            if name not in columns and options[0] in COLUMN_LISTS:
                columns[name] = Column(self.titles.get(name, name))
                if not is_object(name):
                    log.warning("%s: no key %s in the first rows, though it may come later", self.source, quoted(name))
        return columns

    def _is_all_stated(self, names: tuple[str, ...]) -> bool:
        """Whether the options and column names fix every role, so that one row is enough."""
        unstated = {name for name in names if not INDEX.fullmatch(name)} - set(self.roles.by_column())
        for stated, candidates in ((self.roles.label, LABELS), (self.roles.id, IDS)):
            unstated -= set(() if stated else find_names(candidates, unstated)[:1])
        return bool(names) and not unstated and not (self.roles.multi or self.roles.text)


def _is_named_total(cells: list[bytes]) -> bool:
    return bool(cells[0] and NAMED_TOTAL.match(cells[0])) or any(cell.startswith(HEADING) for cell in cells)
