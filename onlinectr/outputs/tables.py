"""CSV that people open, often in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable
from typing import BinaryIO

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
