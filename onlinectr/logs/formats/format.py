"""The base class of the input formats, and the cell positions that each passes to the encoder."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from onlinectr.batch import Array, Cells, Place
from onlinectr.logs.encoding.list_cells import LIST_OR_FEATURES, PLAIN_LIST
from onlinectr.schema import Schema, normalise

LIST_SHARE = 0.1  # of the first rows with a key: if more have several values for it, its column is multi-valued


@dataclass(frozen=True, slots=True)
class Keys:
    """How the keys of some rows differ from the expected columns."""

    unknown: dict[str, int] = field(default_factory=dict)  # keys that aren't columns, each with its first line
    absent: frozenset[str] = frozenset()  # columns that none of the rows has
    repeated: dict[str, int] = field(default_factory=dict)  # columns of one value that a row gives several

    def followed_by(self, later: "Keys") -> "Keys":
        return Keys(later.unknown | self.unknown, self.absent & later.absent, later.repeated | self.repeated)


@dataclass
class KeyCounts:
    """The keys of a log's first rows, from which its columns are chosen. Names are normalised."""

    named: Collection[str] = ()  # the columns that options name
    titles: dict[str, str] = field(default_factory=dict)
    rows: Counter[str] = field(default_factory=Counter)  # how many rows have each key
    several: Counter[str] = field(default_factory=Counter)  # how many of those have more than one plain value for it
    parents: set[str] = field(default_factory=set)  # lists of objects, whose own keys are the columns

    def add(self, title: str, rows: int, several: int) -> None:
        self.titles.setdefault(name := normalise(title), title)
        self.rows[name] += rows
        self.several[name] += several

    @property
    def columns(self) -> dict[str, str]:
        return {name: title for name, title in self.titles.items() if name not in self.parents}

    @property
    def lists(self) -> frozenset[str]:
        return frozenset(name for name, rows in self.rows.items() if self.several[name] > LIST_SHARE * rows)


@dataclass(frozen=True, slots=True)
class Located:
    """The data rows of one block."""

    cells: Cells
    lines: Array  # int64 [rows]
    end: Place
    row_text: Callable[[int], bytes]  # a row's raw text
    errors: dict[int, str] = field(default_factory=dict)  # by row: why it is malformed
    keys: Keys = field(default_factory=Keys)


@dataclass(frozen=True)
class Format:
    """The parser for one log. It can be pickled, and `locate` uses no other state."""

    source: str
    titles: tuple[str, ...]  # the columns' names as the log writes them; an index column's is empty

    lists: frozenset[str] = field(default=frozenset(), kw_only=True)  # the keys whose cells hold all of a row's values

    @property
    def keyed(self) -> bool:
        """Whether each row names its columns, as in JSON. `titles` then selects the keys."""
        return False

    @property
    def sparse(self) -> bool:
        """Whether the rows are lines of `name:value` features, whose format gives the columns' roles."""
        return False

    @property
    def weight(self) -> str | None:
        """A column that the format itself defines as the row's weight, which is 1 where it is empty."""
        return None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(normalise, self.titles))

    @property
    def decimal_comma(self) -> bool:
        return False

    def list_syntax(self, sparse: bool) -> int:
        """How a multi-valued cell is written, given whether the model's column is sparse."""
        return LIST_OR_FEATURES if sparse else PLAIN_LIST

    def count_keys(self, block: Any, rows: int, counts: KeyCounts) -> None:
        """Add the keys of a block's first rows, if the format is keyed."""

    def for_keys(self, counts: KeyCounts) -> Self:
        """A copy that locates the keys that were counted."""
        return replace(self, titles=tuple(counts.columns.values()), lists=counts.lists) if self.keyed else self

    def for_schema(self, schema: Schema) -> Self:
        """A copy that locates a model's columns."""
        titles = tuple(map(schema.title, schema.columns))
        return replace(self, titles=titles, lists=frozenset(schema.multi)) if self.keyed else self

    def needing(self, names: Collection[str]) -> Self:
        """A copy that may leave the cells of other columns empty."""
        return self

    def refine_times(self, times: Array) -> None:
        """Add to the rows' times whatever else is known of them."""

    def locate(self, block: Any) -> Located:
        raise NotImplementedError


def absent_from(cells: Cells) -> frozenset[str]:
    """The columns of a keyed format that no row has. An absent cell ends at 0."""
    unseen = np.flatnonzero(~cells.ends[:8].any(axis=0))
    return frozenset(cells.names[at] for at in unseen[~cells.ends[:, unseen].any(axis=0)])
