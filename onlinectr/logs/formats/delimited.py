"""CSV, TSV and other delimited text."""

import functools
import re
from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Array, Cells
from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import Block
from onlinectr.logs.formats.format import Format, Located
from onlinectr.logs.formats.limits import too_long
from onlinectr.logs.formats.splitting import HEADER, RUN, SPARE, TOO_LONG, filter_slot, locate_cells, skip_rows
from onlinectr.native.bytes import PADDING
from onlinectr.schema import normalise

FIELDS = re.compile(rb"#Fields:[ \t]+(\S.*)")  # the header of the W3C extended log format
BACKSLASHES = r""" (it has \" where CSV has "": in Spark write with escape='"', and in R use write.csv)"""


@functools.lru_cache(8)
def name_filter(titles: tuple[str, ...]) -> Array:
    """A Bloom filter of the column names, which quickly rules out that a row is a repeated header."""
    table = np.zeros(128 << len(titles).bit_length(), np.bool_)
    for title in filter(None, titles):
        data = np.frombuffer(bytearray(title.encode() + bytes(PADDING)), np.uint8)
        table[filter_slot(data, 0, len(data) - PADDING, len(table))] = True
    return table


@dataclass(frozen=True)
class Delimited(Format):
    delimiter: int
    directives: bool = False  # whether a line that starts with # is a directive, as in the W3C extended log format

    @property
    def decimal_comma(self) -> bool:
        return self.delimiter == ord(";")

    def whole_rows(self, text: Array) -> int:
        # A line whose first quote is followed by text can't continue a well-formed row, so it starts a new one.
        sure_start = re.compile(rb'\n[^"\r\n]*"[^"\r\n %s]' % re.escape(bytes([self.delimiter])))
        size = len(text) - PADDING
        found = sure_start.search(text.data, max(size - 8192, 0), size)
        ends = np.empty(RUN * len(self.titles) + SPARE, np.int32)
        return skip_rows(text, found.start() + 1 if found else 0, self.delimiter, len(self.titles), ends)

    def locate(self, block: Block) -> Located:
        width = len(self.titles)
        data = block.text.copy() if block.quoted else block.text  # cells are unquoted in place
        starts, ends = np.empty((2, block.lines * width + SPARE), np.int32)
        lines, spans = np.empty(block.lines, np.int64), np.empty((block.lines, 3), np.int32)
        rows, unusual = locate_cells(data, self.delimiter, width, name_filter(self.titles), starts, ends, lines, spans)
        starts, ends = (bounds[: rows * width].reshape(rows, width) for bounds in (starts, ends))
        cells, lines, spans = Cells(self.names, self.titles, data, starts, ends), lines[:rows], spans[:rows]
        lines += block.start.line

        def row_text(row: int) -> bytes:
            return block.text[spans[row, 0] : spans[row, 1]].tobytes().rstrip(b"\r\n")

        errors = {}
        if unusual or self.directives:
            kept = block.text[spans[:, 0]] != ord("#") if self.directives else np.ones(rows, bool)
            for row in np.flatnonzero(~kept).tolist():
                self._check_directive(row_text(row), lines[row])
            for row in np.flatnonzero(spans[:, 2] == HEADER).tolist():
                kept[row] &= not self._is_header(cells, row, lines[row])
            cells, lines, spans = cells[kept], lines[kept], spans[kept]
            for row in np.flatnonzero((spans[:, 2] != width) & (spans[:, 2] != HEADER)).tolist():
                errors[row] = self._error(spans[row, 2], lines[row]) + BACKSLASHES * (rb"\"" in row_text(row))
        return Located(cells, lines, block.end, row_text, errors)

    def _error(self, count: int, line: int) -> str:
        if count == TOO_LONG:
            raise too_long(self.source, line)
        if count < 0:
            return "a quote opens a cell and never closes it"
        return f"the row has {count} cell{'s' * int(count != 1)}, not {len(self.titles)}"

    def _is_header(self, cells: Cells, row: int, line: int) -> bool:
        texts = (cells.data[start:end].tobytes() for start, end in zip(cells.starts[row], cells.ends[row], strict=True))
        names = [normalise(text.decode("utf-8-sig", "replace").strip('"')) for text in texts]
        if all(name == own for name, own in zip(names, self.names, strict=True) if own):
            return True
        words = {name for name in self.names if name and not name.isdigit()}  # a row may have the numbers 0, 1, 2...
        if 2 * len(words.intersection(names)) > len(names):
            raise self._second_header(line)
        return False

    def _check_directive(self, text: bytes, line: int) -> None:
        if (found := FIELDS.match(text)) and tuple(found[1].decode(errors="replace").split()) != self.titles:
            raise self._second_header(line)

    def _second_header(self, line: int) -> DataError:
        return DataError(
            f"{self.source}, line {line}: this is a second header, with other columns or another order. "
            "Pass each file as a separate argument, so that their columns are matched by name"
        )
