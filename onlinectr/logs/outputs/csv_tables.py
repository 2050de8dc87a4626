"""CSV outputs that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from math import isnan
from typing import BinaryIO

from onlinectr.batch import Array, Batch

# Spreadsheets run a cell that starts with one of these, unless it is a plain number.
FORMULA = re.compile(r"(?![-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\Z)(\s*[-+=@]|[\t\r])")


def as_text(cell: object) -> str:
    text = cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)
    return "'" + text if FORMULA.match(text) else text


def write_rows(file: BinaryIO, rows: Iterable[Iterable[object]]) -> None:
    """Append rows, keeping each cell's bytes, with an apostrophe before any that would be taken for a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    file.write(text.getvalue().encode(errors="surrogateescape"))


class NoiseFile:
    """Writes --noise-out. The first batch sets the columns; when appending, pass them as `names`."""

    def __init__(self, file: BinaryIO, names: Sequence[str] | None = None) -> None:
        self.file = file
        self.names = names

    def write(self, rows: Batch, reasons: Sequence[str], probabilities: Array) -> None:
        cells = rows.cells
        assert cells, "the reader must keep cells"
        if self.names is None:
            self.names = cells.names
            write_rows(self.file, [("file", "line", "reason", "probability", *cells.titles)])
        if not len(rows):
            return
        text = cells.data.tobytes()
        places = [cells.names.index(name) if name in cells.names else None for name in self.names]
        spans = zip(cells.starts.tolist(), cells.ends.tolist(), strict=True)
        own = ([b"" if at is None else text[starts[at] : ends[at]] for at in places] for starts, ends in spans)
        heads = zip(rows.lines.tolist(), reasons, probabilities.tolist(), own, strict=True)
        write_rows(
            self.file,
            ((rows.source, line, reason, "" if isnan(p) else f"{p:.9f}", *rest) for line, reason, p, rest in heads),
        )
        self.file.flush()
