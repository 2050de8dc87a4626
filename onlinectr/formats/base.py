"""The base class of the input formats, and the cell positions that each passes to the encoder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from onlinectr.batch import Array, Cells, Place
from onlinectr.schema import normalise


@dataclass(frozen=True, slots=True)
class Keys:
    """How the keys of some JSON rows differ from the expected columns."""

    unknown: dict[str, int] = field(default_factory=dict)  # keys that aren't columns, each with its first line
    absent: frozenset[str] = frozenset()  # columns that none of the rows has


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

    keyed: ClassVar[bool] = False  # whether each row names its columns, as in JSON; `titles` then selects the keys

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(normalise, self.titles))

    @property
    def decimal_comma(self) -> bool:
        return False

    def with_columns_of(self, block: Any, rows: int) -> Self:
        """A copy whose `titles` are all the columns found in a block's first rows."""
        return self

    def locate(self, block: Any) -> Located:
        raise NotImplementedError
