"""Headers in the middle of a live log, from a writer that was restarted, perhaps with other columns."""

import functools
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from onlinectr.batch import Batch, Fault, Place
from onlinectr.formats.blocks import BLOCK_LINES
from onlinectr.formats.header import DELIMITERS, NUMBER
from onlinectr.formats.limits import ROW_BYTES, TITLE_LINES
from onlinectr.live.files import FileOffset, LogFile
from onlinectr.schema import normalise
from onlinectr.sources.logs import Log

GLUED = "half a row runs into a header"


def names_in(line: bytes) -> list[str]:
    cells = re.split(f"[{DELIMITERS}]", line.decode(errors="replace"))
    return [normalise(cell.strip('"\0\r\n\ufeff')) for cell in cells]


def is_header(line: bytes, columns: Collection[str]) -> bool:
    """Whether a line names most of the columns, and has no number of its own."""
    names = set(names_in(line))
    return 2 * len(names.intersection(columns)) > len(columns) and not any(map(NUMBER.fullmatch, names - set(columns)))


def is_glued(line: bytes, titles: Sequence[str]) -> bool:
    """Whether it is the same header again, written straight after half a row."""
    header = ",".join(map(normalise, titles))
    return bool(titles and re.search(f"[^,]{re.escape(header)}$", ",".join(names_in(line))))


def header_among(batch: Batch, columns: Collection[str]) -> Fault | None:
    """A header of another width, which a reader takes for a bad row."""
    return next((fault for fault in batch.faults.values() if is_header(fault.text, columns)), None)


def header_after(file: LogFile, mark: FileOffset, columns: Collection[str]) -> Fault | None:
    """A header of the same width, at which a reader has just stopped."""
    for number, line in enumerate(itertools.islice(file.lines(mark.place), 2 * BLOCK_LINES), mark.line + 1):
        if number > 1 and is_header(line, columns):
            return Fault(number, GLUED, line)
    return None


def past_banner(file: LogFile, columns: Collection[str]) -> Place:
    """Where JSON Lines begin, if a writer has put so much above them that they would be taken for delimited text."""
    found = re.match(rb'(?:[^{\n].*\n){2,%d}?(?=\{\s*".*\}\r?\n)' % TITLE_LINES, file.head)
    lines = found[0].splitlines() if found else []
    return Place(found.end(), len(lines)) if found and not any(is_header(line, columns) for line in lines) else Place()


def shifted(batch: Batch, header: Place) -> Batch:
    """A batch of the text from a later header on, with the places that it has in the whole file."""
    if not header.line:
        return batch
    faults = {row: fault._replace(line=fault.line + header.line) for row, fault in batch.faults.items()}
    end = Place(batch.end.offset + header.offset, batch.end.line + header.line)
    return replace(batch, lines=batch.lines + header.line, faults=faults, end=end)


def tidied(sample: Log) -> Iterator[Log]:
    """A copy of a file's first lines, less any that would stop a reader, and cut in two wherever a header comes."""
    lines = [line for line in sample.opener().read().splitlines(True) if len(line) <= ROW_BYTES]
    columns = names_in(b"".join(lines[:1]))
    if any(map(NUMBER.fullmatch, columns)):
        columns = []  # the file has no header
    parts = [lines[:1]]
    for line in lines[1:]:
        if not is_header(line, columns):
            parts[-1].append(line)
        elif not is_glued(line, columns):
            parts.append([line])
    return (replace(sample, opener=functools.partial(io.BytesIO, b"".join(part))) for part in parts)
