"""Opens a log as a table: tells its format by its content, and reads up to its first data row."""

import codecs
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onlinectr.errors import DataError
from onlinectr.options.reading import Layout
from onlinectr.parsing.blocks import Text
from onlinectr.parsing.formats import Format
from onlinectr.parsing.header import BLANK, Expected, read_header
from onlinectr.sources.logs import Log

UTF16 = "is UTF-16 text. Save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`"
FOREIGN = {
    codecs.BOM_UTF16_LE: UTF16,
    codecs.BOM_UTF16_BE: UTF16,
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Save it as CSV, or pipe it through `unzip -p`",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
}


@dataclass(frozen=True)
class Table:
    source: str
    format: Format
    blocks: Iterator[Any]
    columns: tuple[str, ...] = ()  # the names that stood in for a header


@contextlib.contextmanager
def open_table(log: Log, layout: Layout, expected: Expected) -> Iterator[Table | None]:
    """None for a log with nothing in it."""
    with log.open() as stream:
        text = Text(log.name, stream)
        head = text.peek(4)
        for magic, complaint in FOREIGN.items():
            if head.startswith(magic):
                raise DataError(f"{log.name} {complaint}")
        if head[::2] == b"\0\0" != head[1::2] or head[1::2] == b"\0\0" != head[::2]:
            raise DataError(f"{log.name} {UTF16}")
        if head.startswith(codecs.BOM_UTF8):
            text.take(len(codecs.BOM_UTF8), 0)
        while (line := next(text.lines(), b"")) and BLANK.fullmatch(line):
            text.take(len(line), 1)
        if not line:
            yield None
            return
        delimited, columns = read_header(text, layout, expected)
        text.go_to(log.start)
        yield Table(log.name, delimited, text.blocks(len(delimited.titles), delimited.whole_rows), columns)
