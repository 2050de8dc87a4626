"""Finds the separator and the columns of delimited text. It reads ahead as little as possible, as a pipe may block."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import Text
from onlinectr.logs.formats.delimited import FIELDS, Delimited
from onlinectr.logs.formats.limits import TITLE_LINES
from onlinectr.options.column_names import CRITEO, LABEL, label_at
from onlinectr.options.reading import Layout
from onlinectr.schema import normalise
from onlinectr.support.wording import listed, quoted

log = logging.getLogger(__name__)

DELIMITERS = ",\t;|"
NUMBER = re.compile(r"\s*-?\d+(\.\d*)?([eE][-+]?\d+)?\s*")
BLANK = re.compile(rb'[\0-\x20,;|"]*')
CHECK_ROWS = 5  # rows that are examined to confirm an uncertain header


@dataclass(frozen=True)
class Expected:
    """What is known of a log's columns before it is read. Names are normalised."""

    label: str | None
    columns: frozenset[str]  # that the header should have
    optional: frozenset[str]  # that a log without a header may leave out


@dataclass(frozen=True)
class Row:
    cells: list[str]
    delimiter: str
    first: int  # lines before it
    last: int  # lines up to its end


def read_header(text: Text, layout: Layout, expected: Expected) -> tuple[Delimited, tuple[str, ...]]:
    """Consume everything before the first data row. Returns the format, and the names assumed if there is no header."""
    delimiters = (layout.delimiter or "") + DELIMITERS
    tables: list[Row] = []
    for line, content in enumerate(itertools.islice(text.lines(), TITLE_LINES + 1)):
        if BLANK.fullmatch(content):
            continue
        if found := FIELDS.match(content):
            return _below_directives(text, line, found[1]), ()
        if found := re.fullmatch(rb'"?sep=([\t -~])"?\s*', content):
            delimiters = found[1].decode() + delimiters
            continue
        rows = [next(_rows(text, line, delimiter)) for delimiter in delimiters if delimiter.encode() in content]
        rows.sort(key=lambda row: (row.delimiter != layout.delimiter, -len(row.cells)))
        rows = rows or [next(_rows(text, line, delimiters[0]))]
        for row in rows:
            if _is_header(text, row, tables, layout, expected):
                return _below_header(text, row, expected, tables), ()
        for row in rows:
            if names := _names_for(row.cells, layout, expected):
                start = _first_data_line(tables, row, names, expected, row.first)
                return _format(text, row, names, start), layout.columns or CRITEO
        tables.append(rows[0])
    return _below_header(text, _first_of_table(text.source, tables, layout), expected, []), ()


def _rows(text: Text, line: int, delimiter: str) -> Iterator[Row]:
    """The rows from a line on. Only the first may be blank."""
    lines = (content.decode(errors="replace") for content in itertools.islice(text.lines(), line, line + TITLE_LINES))
    reader, before = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), 0
    try:
        for cells in reader:
            if not before or any(cell.strip() for cell in cells):
                yield Row(cells, delimiter, line + before, line + reader.line_num)
            before = reader.line_num
    except csv.Error:  # a cell too long for a name
        yield Row([""], delimiter, line + before, line + before + 1)


def _rows_after(text: Text, row: Row) -> Iterator[list[str]]:
    return (later.cells for later in itertools.islice(_rows(text, row.first, row.delimiter), 1, None))


def _is_header(text: Text, row: Row, above: list[Row], layout: Layout, expected: Expected) -> bool:
    names = list(map(normalise, row.cells))
    if known := (expected.columns or set(map(normalise, layout.columns))) - expected.optional:
        return 2 * len(known.intersection(names)) > len(known)
    if (at := label_at(names, expected.label)) is None:
        return False
    # A data row may also contain a conventional label name, as with a flag of Y and N or an event called "click".
    in_table = any(len(other.cells) == len(names) and all(other.cells[1:]) for other in above)
    if not expected.label and (_is_flagged_data(row) or (in_table and (names[at] == "y" or _has_numbers(row)))):
        return False
    # A title line may contain the label's name by chance. If so, the real header comes before any label value.
    widths = []
    for cells in itertools.islice(_rows_after(text, row), CHECK_ROWS):
        if 0 <= len(cells) - len(names) <= 1 and any(
            LABEL.fullmatch(cell) for cell in cells[at : at + 1 + (len(cells) > len(names))]
        ):
            return True
        below = list(map(normalise, cells))
        if below != names and label_at(below, expected.label) is not None and not any(map(NUMBER.fullmatch, cells)):
            return False
        widths.append(len(cells))
    return bool(expected.label) or not widths or (not in_table and min(widths) <= len(names) + 1)


def _has_numbers(row: Row) -> bool:
    """Whether a row has numbers, other than the column names 0, 1, 2... that pandas gives to an array."""
    numbers = [float(cell) for cell in row.cells if NUMBER.fullmatch(cell)]
    counting = list(range(len(numbers) + 1))
    return bool(numbers) and (len(numbers) < 2 or numbers not in (counting[:-1], counting[1:]))


def _is_flagged_data(row: Row) -> bool:
    """Whether a Y, which could name the label, is a value in a row of numbers and other flags."""
    names = list(map(normalise, row.cells))
    at = label_at(names, None)
    return at is not None and names[at] == "y" and (_has_numbers(row) or names.count("y") > 1)


def _names_for(cells: list[str], layout: Layout, expected: Expected) -> tuple[str, ...]:
    """The names of the columns, if this is the first row of a log without a header."""
    names = layout.columns
    counts = cells[-39:-26]
    if not names and len(cells) in (39, 40) and all(not cell or NUMBER.fullmatch(cell) for cell in counts):
        names = CRITEO if all(re.fullmatch(r"([0-9a-f]{8})?", cell) for cell in cells[-26:]) else ()
    fewer = tuple(name for name in names if normalise(name) not in expected.optional)
    return next((option for option in (names, fewer) if len(option) == len(cells)), ())


def _first_of_table(source: str, rows: list[Row], layout: Layout) -> Row:
    """The header of a log in which no name was recognised, so that an error message can list its columns."""
    if not rows:
        raise DataError(f"{source} has no header in its first {TITLE_LINES} lines")
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    row = next(row for row in rows if len(row.cells) >= width - 1 and len(row.cells) >= min(width, 2))
    if width == 1:
        raise DataError(
            f"{source}: no comma, tab, semicolon or | separates the columns of {quoted(row.cells[0])}. "
            "Name the separator with --delimiter"
        )
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in row.cells]
    if 2 * sum(numbers) >= width or numbers[0] or _is_flagged_data(row):
        given = f", but {len(layout.columns)} are named" if layout.columns else ""
        raise DataError(f"{source} has no header. It has {width} columns{given}: name each with --columns")
    return row


def _below_directives(text: Text, line: int, fields: bytes) -> Delimited:
    """The W3C extended log format: a #Fields line names the columns, and tabs or spaces separate the cells."""
    first = next((content for content in itertools.islice(text.lines(), line, None) if content[:1] != b"#"), fields)
    row = Row(fields.decode(errors="replace").split(), "\t" if b"\t" in first else " ", line, line + 1)
    return replace(_format(text, row, tuple(row.cells), row.last), directives=True)


def _below_header(text: Text, header: Row, expected: Expected, above: list[Row]) -> Delimited:
    titles = _fit_to_rows(text, header, expected)
    first = next(_rows_after(text, header), [])
    for number, (title, cell) in enumerate(zip(titles, first, strict=False), 1):
        if number > 1 and not title and cell.strip():
            log.warning("%s: column %d has no name in the header, so it is left out", text.source, number)
            break
    start = _first_data_line(above, header, titles, expected, header.last)
    return _format(text, header, _without_repeats(text.source, titles), start)


def _first_data_line(above: list[Row], known: Row, titles: tuple[str, ...], expected: Expected, default: int) -> int:
    """The lines before the first data row. A line above the `known` one that has the form of a row is no title."""
    at = label_at(list(map(normalise, titles)), expected.label)
    for row in above:
        alike = row.delimiter == known.delimiter and len(row.cells) == len(titles) and any(row.cells[1:])
        if alike and (_has_numbers(row) if at is None else LABEL.fullmatch(row.cells[at])):
            return row.first
    return default


def _without_repeats(source: str, titles: tuple[str, ...]) -> tuple[str, ...]:
    """Of the columns that share a name, all but the first lose it."""
    names = list(map(normalise, titles))
    firsts = {name: at for at, name in reversed(list(enumerate(names)))}
    repeats = {at: titles[at] for at, name in enumerate(names) if name and firsts[name] != at}
    if repeats:
        log.warning("%s has more than one column called %s; only the first is read", source, listed(repeats.values()))
    return tuple("" if at in repeats else title for at, title in enumerate(titles))


def _fit_to_rows(text: Text, header: Row, expected: Expected) -> tuple[str, ...]:
    """The header's names, plus an empty one for an index column or trailing separator that only the rows have."""
    titles = tuple(cell.strip() for cell in header.cells)
    rows = _rows_after(text, header)
    first = next(rows, header.cells)
    if len(first) < len(titles) and not any(titles[len(first) :]):
        return titles[: len(first)]
    if len(first) != len(titles) + 1:
        return titles
    sample = [first, *itertools.islice(rows, CHECK_ROWS - 1)]
    longer = [cells for cells in sample if len(cells) == len(first)]
    if 2 * len(longer) <= len(sample):
        return titles
    indexed = len({cells[0] for cells in longer}) == len(longer)
    if any(cells[-1].strip() for cells in longer):
        if indexed:
            return ("", *titles)
        raise DataError(f"{text.source}: the rows have {len(first)} cells, but the header names only {len(titles)}")
    if indexed and (at := label_at(list(map(normalise, titles)), expected.label)) is not None:
        fits = [all(LABEL.fullmatch(cells[at + shift]) for cells in longer) for shift in (0, 1)]
        if fits == [False, True]:
            return ("", *titles)
    return (*titles, "")


def _format(text: Text, row: Row, titles: tuple[str, ...], lines: int) -> Delimited:
    text.take(sum(map(len, itertools.islice(text.lines(), lines))), lines)
    return Delimited(text.source, titles, ord(row.delimiter))
