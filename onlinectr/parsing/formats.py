"""What every format gives the encoder: where each cell lies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from onlinectr.batch import Array, Cells, Place


@dataclass(frozen=True, slots=True)
class Located:
    """The data rows of one block."""

    cells: Cells
    lines: Array  # int64 [rows]
    end: Place
    written: Callable[[int], bytes]  # a row as the log has it
    flaws: dict[int, str] = field(default_factory=dict)  # why a row's cells can't be trusted
    strangers: dict[str, int] = field(default_factory=dict)  # keys that are no column, each with its first line


class Format(Protocol):
    """How one log is written. It can be pickled, and `locate` depends on nothing else."""

    @property
    def titles(self) -> tuple[str, ...]:
        """The columns' names as the log spells them. An index column has an empty one."""

    @property
    def decimal_comma(self) -> bool: ...

    def locate(self, block: Any) -> Located: ...
