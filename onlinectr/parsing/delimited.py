"""Locates the cells of CSV and its kin.

A quote opens a cell only at its start, spaces aside; anywhere else it is text. A row may span lines only if it is
well formed. Otherwise its first line alone is a bad row, so that a stray quote never swallows the rows after it.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onlinectr.batch import Array, Cells
from onlinectr.errors import DataError
from onlinectr.native.bytes import PADDING, byte_at, count_bits, lowest_bit, matches, word_at
from onlinectr.native.integers import I64, U64
from onlinectr.native.jit import inline, kernel
from onlinectr.parsing.blocks import CR, LF, QUOTE, Block
from onlinectr.parsing.formats import Format, Located
from onlinectr.parsing.limits import ROW_BYTES, ROW_LINES, too_long
from onlinectr.schema import normalise

SPACE = ord(" ")
OVERSHOOT = 8  # entries that splitting may write past a row's own

# What a split gives in place of a count of cells.
IRREGULAR, UNCLOSED, UNFINISHED, HEADER, TOO_LONG = range(-1, -6, -1)


@dataclass(frozen=True)
class Delimited(Format):
    delimiter: int

    @property
    def decimal_comma(self) -> bool:
        return self.delimiter == ord(";")

    @cached_property
    def sketch(self) -> Array:
        """A table that says at a glance that a cell is not one of the columns' names."""
        table = np.zeros(128 << len(self.titles).bit_length(), np.bool_)
        for title in filter(None, self.titles):
            text = title.encode()
            table[sketch_slot(np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8), 0, len(text), len(table))] = (
                True
            )
        return table

    def whole_rows(self, text: Array) -> int:
        # No well-formed row runs on into a line whose first quote is followed by text, so a row starts there.
        sure_start = re.compile(rb'\n[^"\r\n]*"[^"\r\n %s]' % re.escape(bytes([self.delimiter])))
        size = len(text) - PADDING
        found = sure_start.search(text.data, max(size - 8192, 0), size)
        starts, ends = np.empty((2, len(self.titles) + OVERSHOOT), np.int32)
        return skip_rows(text, found.start() + 1 if found else 0, self.delimiter, len(self.titles), starts, ends)

    def locate(self, block: Block) -> Located:
        width = len(self.titles)
        data = block.text.copy() if block.quoted else block.text  # cells are unquoted in place
        starts, ends = np.empty((2, block.lines * width + OVERSHOOT), np.int32)
        lines, spans = np.empty(block.lines, np.int64), np.empty((block.lines, 3), np.int32)
        rows, odd = locate_cells(data, self.delimiter, width, self.sketch, starts, ends, lines, spans)
        starts, ends = (bounds[: rows * width].reshape(rows, width) for bounds in (starts, ends))
        cells, lines, spans = Cells(self.names, self.titles, data, starts, ends), lines[:rows], spans[:rows]
        lines += block.start.line
        flaws = {}
        if odd:
            kept = np.ones(rows, bool)
            for row in np.flatnonzero(spans[:, 2] == HEADER).tolist():
                kept[row] = not self._is_header(cells, row, lines[row])
            cells, lines, spans = cells[kept], lines[kept], spans[kept]
            for row in np.flatnonzero((spans[:, 2] != width) & (spans[:, 2] != HEADER)).tolist():
                flaws[row] = self._flaw(spans[row, 2], lines[row])

        def written(row: int) -> bytes:
            return block.text[spans[row, 0] : spans[row, 1]].tobytes().rstrip(b"\r\n")

        return Located(cells, lines, block.end, written, flaws)

    def _flaw(self, count: int, line: int) -> str:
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
        if 2 * len(set(names) & set(self.names) - {""}) > len(names):
            raise DataError(
                f"{self.source}, line {line}: here is a second header, with other columns or another order. "
                "Give each file as an argument of its own, and their columns are matched by name"
            )
        return False


@kernel
def locate_cells(
    data: Array, delimiter: int, width: int, sketch: Array, starts: Array, ends: Array, lines: Array, spans: Array
) -> tuple[int, int]:
    """Fills in each row's cells, its line, and its (start, end, count of cells). Counts the rows and the odd ones."""
    size = len(data) - PADDING
    at, line, rows, odd = 0, 1, 0, 0
    while at < size:
        first = rows * width
        count, after, spanned, quoted = split_row(data, at, delimiter, width, starts, ends, first)
        if not _is_blank(data, at, after, delimiter) or count < 0:
            for cell in range(first + max(count, 0), first + width):
                starts[U64(cell)] = ends[U64(cell)] = 0
            if quoted:
                for cell in range(first, first + min(count, width)):
                    starts[U64(cell)], ends[U64(cell)] = _unquote(data, starts[U64(cell)], ends[U64(cell)], spanned)
            if after - at > ROW_BYTES:
                count = TOO_LONG
            elif count == width:
                one, other = U64(first + width // 2), U64(first + min(1, width - 1))
                if (
                    sketch[sketch_slot(data, I64(starts[one]), I64(ends[one]), len(sketch))]
                    and sketch[sketch_slot(data, I64(starts[other]), I64(ends[other]), len(sketch))]
                ):
                    count = HEADER
            lines[U64(rows)] = line
            spans[U64(rows), 0], spans[U64(rows), 1], spans[U64(rows), 2] = at, after, count
            odd += count != width
            rows += 1
        at, line = after, line + max(spanned, 1)
    return rows, odd


@kernel
def skip_rows(data: Array, at: int, delimiter: int, width: int, starts: Array, ends: Array) -> int:
    """Where the last row ends that later text can't change."""
    while at < len(data) - PADDING:
        count, after, _, _ = split_row(data, at, delimiter, width, starts, ends, 0)
        if count == UNFINISHED:
            break
        at = after
    return at


@kernel
def sketch_slot(data: Array, start: int, end: int, slots: int) -> U64:
    """A hash of a cell's first bytes, whatever their case and padding."""
    while start < end and byte_at(data, start) == SPACE:
        start += 1
    while start < end and byte_at(data, end - 1) == SPACE:
        end -= 1
    word = (word_at(data, start) | U64(0x2020202020202020)) & ((U64(1) << U64(8 * min(end - start, 7))) - U64(1))
    return (word * U64(0x9E3779B97F4A7C15)) >> U64(44) & U64(slots - 1)


@inline
def split_row(
    data: Array, at: int, delimiter: int, width: int, starts: Array, ends: Array, first: int
) -> tuple[int, int, int, bool]:
    """The count of cells, where the next row starts, the lines spanned (0 if split by masks), and if it has quotes."""
    count, end, quoted = _split_by_masks(data, at, delimiter, width, starts, ends, first)
    spanned = 0
    if count == IRREGULAR:
        count, end, spanned = _split_by_bytes(data, at, delimiter, width, starts, ends, first)
    crlf = byte_at(data, end) == CR and byte_at(data, end + 1) == LF and end + 1 < len(data) - PADDING
    return count, end + 1 + crlf, spanned, quoted


@inline
def _split_by_masks(
    data: Array, at: int, delimiter: int, width: int, starts: Array, ends: Array, first: int
) -> tuple[int, int, bool]:
    """Split a line, 64 bytes a step, if each of its quotes is at the very start or end of a cell."""
    starts[U64(first)] = at
    cell, quoted = first, False
    inside, may_open = U64(0), U64(1)  # carried from step to step
    while True:
        breaks = matches(data, at, (LF, CR))
        in_line = breaks ^ (breaks - U64(1))
        marks = matches(data, at, (delimiter, LF, CR)) & in_line
        quotes = matches(data, at, (QUOTE,)) & in_line
        if quotes | inside:
            quoted = True
            parity = quotes
            for shift in (1, 2, 4, 8, 16, 32):
                parity ^= parity << U64(shift)
            inside ^= parity
            marks &= ~inside
            may_close = matches(data, at + 1, (delimiter, LF, CR))
            allowed = (inside & (marks << U64(1) | may_open)) | (~inside & may_close)
            if (quotes & ~allowed) | (breaks & in_line & inside):
                return IRREGULAR, 0, True
            inside = U64(0) - (inside >> U64(63))
        may_open = marks >> U64(63)
        after = cell + count_bits(marks)
        if after > first + width:
            return IRREGULAR, 0, True
        while cell < after:  # in fours, since a branch for each cell would often be mispredicted
            for step in range(4):
                end = at + lowest_bit(marks)
                ends[U64(cell + step)], starts[U64(cell + step + 1)] = end, end + 1
                marks &= marks - U64(1)
            cell += 4
        cell = after
        if breaks:
            return cell - first, at + lowest_bit(breaks), quoted
        at += 64


@inline
def _split_by_bytes(
    data: Array, at: int, delimiter: int, width: int, starts: Array, ends: Array, first: int
) -> tuple[int, int, int]:
    """Split any row. Gives the count of cells, where its line end is, and the lines spanned."""
    size, limit = len(data) - PADDING, at + ROW_BYTES
    count, spanned, first_break = 0, 1, 0
    while True:
        start = at
        while byte_at(data, at) == SPACE and delimiter != SPACE:
            at += 1
        closed = -1
        if byte_at(data, at) == QUOTE:
            while closed < 0:
                at += 1
                if first_break and (at >= limit or spanned > ROW_LINES):
                    return UNCLOSED, first_break, 1
                if at == size:
                    return UNFINISHED, first_break, 1
                byte = byte_at(data, at)
                if byte == QUOTE:
                    at += 1
                    closed = at if byte_at(data, at) != QUOTE else -1
                elif byte == CR or (byte == LF and byte_at(data, at - 1) != CR):
                    first_break = first_break or at
                    spanned += 1
        byte = byte_at(data, at)
        while byte != delimiter and byte != LF and byte != CR:
            if first_break and closed >= 0 and byte != SPACE:
                return UNCLOSED, first_break, 1
            at += 1
            byte = byte_at(data, at)
        if count < width:
            starts[U64(first + count)], ends[U64(first + count)] = start, at
        count += 1
        if first_break and (count > width or (byte != delimiter and count < width)):
            return UNCLOSED, first_break, 1
        if byte != delimiter:
            return count, at, spanned
        at += 1


@inline
def _unquote(data: Array, start: int, end: int, irregular: int) -> tuple[int, int]:
    if not irregular:
        quoted = byte_at(data, start) == QUOTE
        return start + quoted, end - quoted
    at = I64(start)
    while at < end and byte_at(data, at) == SPACE:
        at += 1
    if at == end or byte_at(data, at) != QUOTE:
        return start, end
    out, inside = I64(start), True
    at += 1
    while at < end:
        if inside and byte_at(data, at) == QUOTE:
            at += 1
            inside = at < end and byte_at(data, at) == QUOTE
        if at < end:
            data[U64(out)] = byte_at(data, at)
            out, at = out + 1, at + 1
    return start, out


@inline
def _is_blank(data: Array, at: int, end: int, delimiter: int) -> bool:
    """Whether a row has nothing but separators, spaces and empty quotes."""
    while at < end:
        byte = byte_at(data, at)
        if byte == QUOTE and byte_at(data, at + 1) == QUOTE and byte_at(data, at + 2) != QUOTE:
            at += 1
        elif byte > SPACE and byte != delimiter:
            return False
        at += 1
    return True
