"""The base class of the formats in which each line names its own columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onlinectr.batch import Cells
from onlinectr.logs.formats.blocks import Block
from onlinectr.logs.formats.format import Format, Keys, Located, absent_from
from onlinectr.logs.formats.limits import ROW_BYTES, too_long
from onlinectr.native.jit import Compiled

# `error` is 0 for a valid row, and `left_out` a digest of its keys that have no cell.
ROW = np.dtype([("line", "i8"), ("start", "i4"), ("end", "i4"), ("error", "i8"), ("left_out", "u8")])
MAX_UNKNOWN = 20  # sets of unknown keys that are reported for each block


@dataclass(frozen=True)
class KeyedLines(Format):
    """A kernel finds the cells. Python parses a line only to list its keys, or to explain why the kernel rejected it.

    The kernel takes the text, its size, `free`, `progress`, its own `parser` tuple, and the cells' starts and ends with
    a ROW for each non-blank line. `progress` is a position, its line and the rows before it, and is returned updated.
    From `free` on there is room to write. At first that is 0: the text is then only read, up to a row that needs more.
    """

    @property
    def keyed(self) -> bool:
        return True

    def parser(self, block: Block) -> tuple[Compiled, tuple[Any, ...]]:
        """The kernel, and its tables and scratch arrays."""
        raise NotImplementedError

    def error(self, code: int, text: bytes, line: int) -> str:
        raise NotImplementedError

    def note_left_out(self, text: bytes, line: int, keys: Keys) -> None:
        raise NotImplementedError

    def locate(self, block: Block) -> Located:
        (kernel, parser), data, rows = self.parser(block), block.text, np.empty(block.lines, ROW)
        starts, ends = np.empty((2, block.lines, len(self.titles)), np.int32)
        at, line, count = kernel(data, block.size, 0, (0, block.start.line + 1, 0), parser, (starts, ends, rows))
        if at < block.size:
            data = block.with_room()
            *_, count = kernel(data, block.size, len(block.text), (at, line, count), parser, (starts, ends, rows))
        cells, rows = Cells(self.names, self.titles, data, starts[:count], ends[:count]), rows[:count]
        lines = rows["line"].copy()
        for row in np.flatnonzero(rows["end"] - rows["start"] >= ROW_BYTES):
            raise too_long(self.source, lines[row])

        def row_text(row: int) -> bytes:
            return block.text[rows[row]["start"] : rows[row]["end"]].tobytes()

        bad_rows = np.flatnonzero(rows["error"]).tolist()
        errors = {row: self.error(int(rows[row]["error"]), row_text(row), lines[row]) for row in bad_rows}
        keys, suspects = Keys(absent=absent_from(cells)), np.flatnonzero(rows["left_out"])
        if len(suspects) and self.titles:
            _, firsts = np.unique(rows["left_out"][suspects], return_index=True)
            for row in np.sort(suspects[firsts])[:MAX_UNKNOWN]:
                self.note_left_out(row_text(row), int(lines[row]), keys)
        return Located(cells, lines, block.end, row_text, errors, keys)
