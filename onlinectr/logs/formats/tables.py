"""Opens a log as a table: detects its format from its content, and reads up to its first data row."""

import codecs
import contextlib
import functools
import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import LINE_END, OBJECT_END, Text
from onlinectr.logs.formats.format import Format, KeyCounts
from onlinectr.logs.formats.header import BLANK, Expected, read_header
from onlinectr.logs.formats.limits import COLUMNS, SAMPLE_ROWS, check_width
from onlinectr.logs.formats.sparse_detection import sparse_format
from onlinectr.logs.sources.compression import MAGIC_SIZE
from onlinectr.logs.sources.content import PARQUET
from onlinectr.logs.sources.logs import Log, ReadError
from onlinectr.logs.sources.side_files import is_document
from onlinectr.options.column_names import label_at
from onlinectr.options.reading import Layout
from onlinectr.schema import normalise
from onlinectr.support.wording import listed

logger = logging.getLogger(__name__)

UTF16 = "is UTF-16 text. Save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`"
UNSUPPORTED = {
    rb"\xff\xfe|\xfe\xff|\0[^\0]\0[^\0]|[^\0]\0[^\0]\0": UTF16,
    rb"PK\x03\x04": "is a zip archive or a spreadsheet. Save it as CSV, or pipe it through `unzip -p`",
    rb"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
    rb"ARROW1|FEA1\0|Obj\x01|ORC[\0-\x08\x0b-\x1f]": "is Feather, Avro or ORC. Save it as Parquet, JSON Lines or CSV",
}
TAR = rb".{257}ustar(  )?\0"
WHOLE_TABLE = rb'\{("columns":\[|"schema":\{"fields":|"0":\{|"[^"]*":\{"0":)'  # pandas' other ways to write JSON
AS_LINES = "write it with pandas' to_json(orient='records', lines=True)"


@dataclass(frozen=True)
class Table:
    format: Format
    next_block: Callable[[int], Any]  # takes the number of columns, which bounds a block's rows; None at the end
    columns: tuple[str, ...] = ()  # the names assumed for a log without a header
    narrow: Callable[[Any], None] = lambda _: None  # takes the format by which alone later blocks will be read


class MemoryLog(Log):
    """Rows that are already in memory: `opener` returns their Table."""


class DecodedLog(Log):
    """A file whose format and columns are known from elsewhere, as those of a Delta or Iceberg table's are."""

    def decode(self, stack: contextlib.ExitStack) -> Table:
        raise NotImplementedError


@contextlib.contextmanager
def open_table(log: Log, layout: Layout, expected: Expected) -> Iterator[Table | None]:
    """Yields None for an empty log, and for a folder's side file."""
    if log.main and (log.passed_over or is_side_file(log, log.main, layout, expected.label)):
        log.passed_over = True
        yield None
        return
    with contextlib.ExitStack() as stack:
        table = log.opener() if isinstance(log, MemoryLog) else _read(log, layout, expected, stack)
        if table:
            check_width(log.name, len(table.format.names))
            if twice := [name for name, count in Counter(table.format.names).items() if name and count > 1]:
                raise DataError(f"{log.name} has more than one column called {listed(twice)}")
        yield table


def _read(log: Log, layout: Layout, expected: Expected, stack: contextlib.ExitStack) -> Table | None:
    if isinstance(log, DecodedLog):
        return log.decode(stack)
    text = Text(log.name, stack.enter_context(log.open()))
    head = text.peek(MAGIC_SIZE)
    for magic, message in UNSUPPORTED.items():
        if re.match(magic, head):
            raise DataError(f"{log.name} {message}")
    return _parquet(log, text, stack) if re.match(PARQUET, head) else _textual(log, text, layout, expected)


def _parquet(log: Log, text: Text, stack: contextlib.ExitStack) -> Table:
    try:
        from onlinectr.logs.formats.parquet import open_parquet
    except ImportError:
        raise DataError(f"{log.name} is Parquet, which needs pyarrow: install onlinectr[parquet]") from None
    if text.stream.seekable_file() and log.size:  # its rows aren't read through the stream, but its end must be seen
        text.stream.skip(log.size - log.consumed + 1)
    file = stack.enter_context(open_parquet(log, text))
    return Table(file.format, lambda _: file.next_block(), narrow=file.narrow)


def _textual(log: Log, text: Text, layout: Layout, expected: Expected) -> Table | None:
    if text.peek(3) == codecs.BOM_UTF8:
        text.take(3, 0)
    while text.peek(1) != b"[" and (line := next(text.lines(OBJECT_END), b"")) and BLANK.fullmatch(line):
        text.take(len(line), 1)
    if not text.peek(1):
        return None
    if text.peek(1) != b"[" and re.match(TAR, line):
        raise DataError(f"{log.name} is a tar archive. Unpack it, or pipe its log in with `tar -xOf ARCHIVE [MEMBER]`")
    if _is_json(text):
        from onlinectr.logs.formats.jsonlines import JsonLines, count_objects

        joined = not LINE_END.search(next(text.lines(OBJECT_END)))
        _go_to_rows(log, text)
        count = count_objects if joined else None
        return Table(JsonLines(log.name, (), joined), functools.partial(text.next_block, count=count))
    if sparse := sparse_format(text, layout, expected):
        _go_to_rows(log, text)
        return Table(sparse, text.next_block)
    delimited, columns = read_header(text, layout, expected)
    _go_to_rows(log, text)
    width = len(delimited.titles)
    return Table(delimited, lambda _: text.next_block(width, delimited.whole_rows), columns)


def _go_to_rows(log: Log, text: Text) -> None:
    text.stream.excerpt.first_line = text.place.line + 1
    text.go_to(log.start)


def _is_json(text: Text) -> bool:
    if text.peek(1) == b"[" and re.match(rb"\[[\s{\]]", text.peek(2)):
        raise DataError(
            f"{text.source} is one JSON array, not one object per line. Pipe it through `jq -c '.[]'`, or {AS_LINES}"
        )
    line = next(text.lines(OBJECT_END)).strip()
    if line == b"{":
        raise DataError(f"{text.source} is multi-line JSON, not one object per line. Pipe it through `jq -c .`")
    if re.match(WHOLE_TABLE, line) and not any(map(bytes.strip, itertools.islice(text.lines(OBJECT_END), 1, 2))):
        raise DataError(f"{text.source} is a whole table in one JSON object. For one object per line, {AS_LINES}")
    if line.startswith((b"//", b"#", b"```")) or (line.endswith(b"}") and not line.startswith(b"{")):
        line = next(itertools.islice(text.lines(), 1, None), b"").strip()  # after a comment or half a row
    return bool(re.match(rb'\{\s*["}]', line))


class Probe(NamedTuple):
    titles: tuple[str, ...]
    assumed_columns: tuple[str, ...]  # the names assumed for a log without a header


def probe(logs: Iterable[Log], layout: Layout, known: str | None) -> Probe | None:
    """The columns of the first log with a row. Its header is found by `known`, or else by a usual label name."""
    expected = Expected(known and normalise(known), frozenset(), frozenset())
    for log in logs:
        with open_table(log, layout, expected) as table:
            if table and (block := table.next_block(COLUMNS)) is not None:
                table.format.count_keys(block, SAMPLE_ROWS, counts := KeyCounts())
                return Probe(table.format.for_keys(counts).titles, table.columns)
    return None


def is_side_file(log: Log, main: Log, layout: Layout, label: str | None) -> bool:
    """Whether a file has neither the label nor most of the columns of its folder's main file. If so, it is named."""
    if is_document(main.name) or not (usual := probe([replace(main)], layout, label)):
        return False
    try:
        if not is_document(log.name):
            own = probe([replace(log, main=None)], layout, label)
            names = [normalise(title) for title in (own or usual).titles]
            shared = set(map(normalise, usual.titles)).intersection(names)
            if label_at(names, label) is not None or 2 * len(shared) > len(usual.titles):
                return False
    except ReadError:
        raise
    except DataError:
        pass
    logger.warning("%s is passed over, since it is no log like %s", log.name, main.name)
    return True
