"""Splits delimited text into rows and cells.

A quote opens a cell only at its start, spaces aside; anywhere else it is text. A row may span lines only if it is
well formed. Otherwise its first line alone is a bad row, so that a stray quote never absorbs the rows after it.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import SPACE
from onlinectr.logs.formats.blocks import CR, LF, QUOTE
from onlinectr.logs.formats.limits import ROW_BYTES, ROW_LINES
from onlinectr.native.bytes import PADDING, byte_at, count_bits, lowest_bit, matches, scratch, word_at
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.scanning import write_positions

STRIDE = 32  # rows whose cell ends are found before their starts are filled in
MIN_QUOTED_SEPARATORS = 8  # separators inside quotes before the quoted text can be taken for whole rows

# Status codes, returned in place of a count of cells.
UNCLOSED, UNFINISHED, HEADER, TOO_LONG = range(-1, -5, -1)
UNQUOTED, WRAPPED, IRREGULAR = range(3)  # how a row is quoted


@kernel
def locate_cells(
    data: Array, delimiter: int, width: int, name_filter: Array, starts: Array, ends: Array, lines: Array, spans: Array
) -> tuple[int, int]:
    """Fill in each row's cells, line and span (start, end, cell count). Returns counts of all and unusual rows."""
    size = len(data) - PADDING
    at, line, rows, unusual = I64(0), 1, 0, 0
    quoting = scratch(STRIDE, np.int64)
    while at < size:
        top = rows
        while at < size and rows < top + STRIDE:
            at = _skip_nuls(data, at)
            count, after, spanned, quoting[U64(rows - top)] = split_row(data, at, delimiter, width, ends, rows * width)
            if not _is_blank(data, at, after, delimiter) or count < 0:
                lines[U64(rows)] = line
                spans[U64(rows), 0], spans[U64(rows), 1], spans[U64(rows), 2] = at, after, count
                rows += 1
            at, line = after, line + spanned
        # Deferred until the stores to `ends` reach the cache: a vector load can't be forwarded from several stores.
        for cell in range(top * width + 1, rows * width):
            starts[U64(cell)] = ends[U64(cell - 1)] + 1
        for row in range(top, rows):
            first, span = row * width, spans[U64(row)]
            starts[U64(first)] = span[0]
            if (span[2] != width) | (quoting[U64(row - top)] != UNQUOTED):
                for cell in range(first + max(span[2], 0), first + width):
                    starts[U64(cell)] = ends[U64(cell)] = 0
                _unquote(data, starts, ends, first, first + min(span[2], width), quoting[U64(row - top)])
            if span[1] - span[0] > ROW_BYTES:
                span[2] = TOO_LONG
            elif (
                span[2] == width
                and _may_be_name(data, starts, ends, first + width // 2, name_filter)
                and _may_be_name(data, starts, ends, first + min(1, width - 1), name_filter)
            ):
                span[2] = HEADER
            unusual += span[2] != width
    return rows, unusual


@kernel
def skip_rows(data: Array, at: int, delimiter: int, width: int, ends: Array) -> int:
    """The end of the last complete row."""
    while at < len(data) - PADDING:
        count, after, _, _ = split_row(data, _skip_nuls(data, at), delimiter, width, ends, I64(0))
        if count == UNFINISHED:
            break
        at = after
    return at


@inline
def _skip_nuls(data: Array, at: int) -> int:
    """Skip the NUL bytes that a writer leaves when its open file is truncated."""
    while not byte_at(data, at):
        at += 1
    return at


@inline
def _may_be_name(data: Array, starts: Array, ends: Array, cell: int, name_filter: Array) -> bool:
    return name_filter[filter_slot(data, I64(starts[U64(cell)]), I64(ends[U64(cell)]), len(name_filter))]


@kernel
def filter_slot(data: Array, start: int, end: int, slots: int) -> U64:
    """A hash of a cell's first bytes, ignoring case and padding."""
    while start < end and byte_at(data, start) == SPACE:
        start += 1
    while start < end and byte_at(data, end - 1) == SPACE:
        end -= 1
    word = (word_at(data, start) | U64(0x2020202020202020)) & ((U64(1) << U64(8 * min(end - start, 7))) - U64(1))
    return (word * U64(0x9E3779B97F4A7C15)) >> U64(44) & U64(slots - 1)


@inline
def split_row(data: Array, at: int, delimiter: int, width: int, ends: Array, first: int) -> tuple[int, int, int, int]:
    """Set the cells' ends from `first` on. Returns their count, the next row's start, the lines and the quoting."""
    count, end, quoting = _split_by_masks(data, at, delimiter, width, ends, first)
    spanned = 1
    if quoting == IRREGULAR:
        count, end, spanned = _split_by_bytes(data, at, delimiter, width, ends, first)
    crlf = byte_at(data, end) == CR and byte_at(data, end + 1) == LF and end + 1 < len(data) - PADDING
    return count, end + 1 + crlf, spanned, quoting


@inline
def _split_by_masks(data: Array, at: int, delimiter: int, width: int, ends: Array, first: int) -> tuple[int, int, int]:
    """Split a line, 64 bytes a step, if each of its quotes is at the very start or end of a cell."""
    cell, quoting = first, UNQUOTED
    inside, may_open = U64(0), U64(1)  # carried from step to step
    while True:
        breaks = matches(data, at, (LF, CR))
        in_line = breaks ^ (breaks - U64(1))
        marks = matches(data, at, (delimiter, LF, CR)) & in_line
        quotes = matches(data, at, (QUOTE,)) & in_line
        if quotes | inside:
            quoting = WRAPPED
            parity = quotes
            for shift in (1, 2, 4, 8, 16, 32):
                parity ^= parity << U64(shift)
            inside ^= parity
            marks &= ~inside
            may_close = matches(data, at + 1, (delimiter, LF, CR))
            allowed = (inside & (marks << U64(1) | may_open)) | (~inside & may_close)
            if (quotes & ~allowed) | (breaks & in_line & inside):
                return 0, 0, IRREGULAR
            inside = U64(0) - (inside >> U64(63))
        may_open = marks >> U64(63)
        if cell + count_bits(marks) > first + width:
            return 0, 0, IRREGULAR
        cell = write_positions(marks, at, ends, cell)
        if breaks:
            return cell - first, at + lowest_bit(breaks), quoting
        at += 64


@inline
def _split_by_bytes(data: Array, at: int, delimiter: int, width: int, ends: Array, first: int) -> tuple[int, int, int]:
    """Split any row, a byte at a time. Returns the count of cells, its line end's position and the lines spanned."""
    size, limit = len(data) - PADDING, at + ROW_BYTES
    count, spanned, first_break, enclosed = 0, 1, 0, 0
    while True:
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
                enclosed += byte == delimiter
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
            ends[U64(first + count)] = at
        count += 1
        if first_break and (count > width or (byte != delimiter and count < width)):
            return UNCLOSED, first_break, 1
        if byte != delimiter:
            # Two stray quotes in the same column enclose exactly the separators of a whole number of rows.
            stray = enclosed >= MIN_QUOTED_SEPARATORS and enclosed == (spanned - 1) * (width - 1)
            return (UNCLOSED, first_break, 1) if stray else (count, at, spanned)
        at += 1


@inline
def _unquote(data: Array, starts: Array, ends: Array, first: int, last: int, quoting: int) -> None:
    for cell in range(first, last if quoting == WRAPPED else first):
        start = starts[U64(cell)]
        wrapped = byte_at(data, start) == QUOTE
        starts[U64(cell)], ends[U64(cell)] = start + wrapped, ends[U64(cell)] - wrapped
    for cell in range(first, last if quoting == IRREGULAR else first):
        ends[U64(cell)] = _unescape(data, I64(starts[U64(cell)]), I64(ends[U64(cell)]))


@inline
def _unescape(data: Array, start: int, end: int) -> int:
    """Unquote a cell in place, and return its new end."""
    at = start
    while at < end and byte_at(data, at) == SPACE:
        at += 1
    if at == end or byte_at(data, at) != QUOTE:
        return end
    out, inside = start, True
    at += 1
    while at < end:
        if inside and byte_at(data, at) == QUOTE:
            at += 1
            inside = at < end and byte_at(data, at) == QUOTE
        if at < end:
            data[U64(out)] = byte_at(data, at)
            out, at = out + 1, at + 1
    return out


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
