"""Headers in the middle of a live log, from a writer that was restarted, perhaps with other columns."""

import functools
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from onlinectr.batch import Batch, Fault, Place
from onlinectr.logs.formats.blocks import BLOCK_LINES
from onlinectr.logs.formats.header import DELIMITERS, NUMBER
from onlinectr.logs.formats.limits import ROW_BYTES, TITLE_LINES
from onlinectr.logs.sources.content import PARQUET
from onlinectr.logs.sources.logs import Log
from onlinectr.schema import normalise
from onlinectr.training.live.log_files import LogFile

HEADER_BYTES = 1 << 15
AFTER_PARTIAL_ROW = "half a row runs into a header"


def names_in(line: bytes) -> list[str]:
    cells = re.split(f"[{DELIMITERS}]", line.decode(errors="replace"))
    return [normalise(cell.strip('"\0\r\n\ufeff')) for cell in cells]


def is_header(line: bytes, columns: Collection[str]) -> bool:
    """Whether a line names most of the columns, and has no number of its own."""
    names = set(names_in(line))
    return 2 * len(names.intersection(columns)) > len(columns) and not any(map(NUMBER.fullmatch, names - set(columns)))


def has_rows(head: bytes) -> bool:
    """Whether a file is text with more than a header."""
    first, end, rest = head.partition(b"\n")
    is_row = first.startswith(b"{") or any(map(NUMBER.fullmatch, names_in(first)))
    return b"\0" not in first and bool(end) and (is_row or bool(rest.strip()))


def resembles(head: bytes, columns: Collection[str]) -> bool:
    """Whether a file's first bytes name most of the columns, in a header or as keys, or its rows have as many cells."""
    words = set(re.findall(r"\w+", head[:HEADER_BYTES].decode(errors="replace").lower()))
    named = sum(words.issuperset(re.findall(r"\w+", column.lower())) for column in columns)
    cells = names_in(head.partition(b"\n")[0])
    return 2 * named > len(columns) or (len(cells) == len(columns) and any(map(NUMBER.fullmatch, cells)))


def follows_partial_row(line: bytes, titles: Sequence[str]) -> bool:
    """Whether it is the same header again, written straight after half a row."""
    header = ",".join(map(normalise, titles))
    return bool(titles and re.search(f"[^,]{re.escape(header)}$", ",".join(names_in(line))))


def header_among(batch: Batch, columns: Collection[str]) -> Fault | None:
    """Find a header with another number of columns, which the reader reports as a bad row."""
    return next((fault for fault in batch.faults.values() if is_header(fault.text, columns)), None)


def header_after(file: LogFile, place: Place, columns: Collection[str]) -> Fault | None:
    """Find a header with the same number of columns, at which the reader has just raised an error."""
    for number, line in enumerate(itertools.islice(file.lines(place), 2 * BLOCK_LINES), place.line + 1):
        if number > 1 and is_header(line, columns):
            return Fault(number, AFTER_PARTIAL_ROW, line)
    return None


def past_banner(file: LogFile, columns: Collection[str]) -> Place:
    """Where JSON Lines begin, if they follow a banner of several lines that would be taken for delimited text."""
    found = re.match(rb'(?:[^{\n].*\n){2,%d}?(?=\{\s*".*\}\r?\n)' % TITLE_LINES, file.head)
    lines = found[0].splitlines() if found else []
    return Place(found.end(), len(lines)) if found and not any(is_header(line, columns) for line in lines) else Place()


def shifted(batch: Batch, header: Place) -> Batch:
    """Make the lines and offsets of a batch that was read from a mid-file header relative to the whole file."""
    if not header.line:
        return batch
    faults = {row: fault._replace(line=fault.line + header.line) for row, fault in batch.faults.items()}
    end = Place(batch.end.offset + header.offset, batch.end.line + header.line)
    return replace(batch, lines=batch.lines + header.line, faults=faults, end=end)


def split_at_headers(sample: Log) -> Iterator[Log]:
    """Split a sample of a file into one log for each header in it, dropping lines that would stop a reader."""
    if re.match(PARQUET, text := sample.opener().read()):
        return iter([sample])
    lines = [line for line in text.splitlines(True) if len(line) <= ROW_BYTES]
    columns = names_in(b"".join(lines[:1]))
    if any(map(NUMBER.fullmatch, columns)):
        columns = []  # the file has no header
    parts = [lines[:1]]
    for line in lines[1:]:
        if not is_header(line, columns):
            parts[-1].append(line)
        elif not follows_partial_row(line, columns):
            parts.append([line])
    return (replace(sample, opener=functools.partial(io.BytesIO, b"".join(part))) for part in parts)
