"""What every format gives the encoder: where each cell lies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from onlinectr.batch import Array, Cells, Place
from onlinectr.schema import normalise


@dataclass(frozen=True, slots=True)
class Keys:
    """How the keys in some rows differ from the columns, where each row names its own."""

    strange: dict[str, int] = field(default_factory=dict)  # no column: each with its first line
    absent: frozenset[str] = frozenset()  # columns that none of the rows has


@dataclass(frozen=True, slots=True)
class Located:
    """The data rows of one block."""

    cells: Cells
    lines: Array  # int64 [rows]
    end: Place
    written: Callable[[int], bytes]  # a row as the log has it
    flaws: dict[int, str] = field(default_factory=dict)  # why a row's cells can't be trusted
    keys: Keys = field(default_factory=Keys)


@dataclass(frozen=True)
class Format:
    """How one log is written. It can be pickled, and `locate` depends on nothing else."""

    source: str
    titles: tuple[str, ...]  # the columns' names as the log spells them; an index column's is empty

    keyed: ClassVar[bool] = False  # whether each row names its own columns, so that `titles` may be any that are wanted

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(normalise, self.titles))

    @property
    def decimal_comma(self) -> bool:
        return False

    def surveyed(self, block: Any, rows: int) -> Self:
        """The format with all the columns of a block's first rows."""
        return self

    def locate(self, block: Any) -> Located:
        raise NotImplementedError
