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
from onlinectr.native.scanning import OVERSHOOT, low_bits, write_positions

RUN = 64  # rows that are split at a time, at most
SPARE = 64 + OVERSHOOT  # entries that a step of 64 bytes may write past those that are wanted
LINE_ENDS = RUN + SPARE
MIN_QUOTED_SEPARATORS = 8  # separators inside quotes before the quoted text can be taken for whole rows

# Status codes, returned in place of a count of cells.
UNCLOSED, UNFINISHED, HEADER, TOO_LONG = range(-1, -5, -1)
UNQUOTED, WRAPPED, IRREGULAR = range(3)  # how some rows are quoted


@kernel
def locate_cells(
    data: Array, delimiter: int, width: int, name_filter: Array, starts: Array, ends: Array, lines: Array, spans: Array
) -> tuple[int, int]:
    """Fill in each row's cells, line and span (start, end, cell count). Returns counts of all and unusual rows."""
    at, line, rows, unusual = I64(0), 1, 0, 0
    line_ends, wanted = scratch(LINE_ENDS, np.int32), 1
    while at < len(data) - PADDING:
        at, top, wanted = _skip_nuls(data, at), rows, min(wanted, len(lines) - rows)
        found, count, spanned, quoting = split_rows(data, at, delimiter, width, wanted, ends[top * width :], line_ends)
        for index in range(found):
            start, at = at, _next_line(data, I64(line_ends[U64(index)]))
            line += spanned
            if count >= 0 and _is_blank(data, start, at, delimiter):
                break  # the next row's cells belong in its place
            lines[U64(rows)] = line - spanned
            spans[U64(rows), 0], spans[U64(rows), 1], spans[U64(rows), 2] = start, at, count
            rows += 1
        wanted = min(2 * (rows - top) + 1, RUN)  # whatever was split past an unusual row is split again
        for cell in range(top * width + 1, rows * width):
            starts[U64(cell)] = ends[U64(cell - 1)] + 1
        for row in range(top, rows):
            first, span = row * width, spans[U64(row)]
            starts[U64(first)] = span[0]
            if quoting != UNQUOTED:
                for cell in range(first + max(count, 0), first + width):
                    starts[U64(cell)] = ends[U64(cell)] = 0
                _unquote(data, starts, ends, first, first + min(count, width), quoting)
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
    """The end of the last complete row. `ends` has room for the cells of a RUN, and SPARE entries."""
    line_ends, wanted = scratch(LINE_ENDS, np.int32), 1
    while at < len(data) - PADDING:
        found, count, _, _ = split_rows(data, _skip_nuls(data, at), delimiter, width, wanted, ends, line_ends)
        if count == UNFINISHED:
            break
        at, wanted = _next_line(data, I64(line_ends[found - 1])), min(2 * found, RUN)
    return at


@inline
def _next_line(data: Array, end: int) -> int:
    return end + 1 + (byte_at(data, end) == CR and byte_at(data, end + 1) == LF and end + 1 < len(data) - PADDING)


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
def split_rows(
    data: Array, at: int, delimiter: int, width: int, wanted: int, ends: Array, line_ends: Array
) -> tuple[int, int, int, int]:
    """Find the ends of the cells and the lines of some regular rows, or else of one other row.

    Returns the number of rows, how many cells each has and how many lines it spans, and their quoting.
    """
    lines, cells, quoting = _split_by_masks(data, at, delimiter, wanted, wanted * width, ends, line_ends)
    rows, most = 0, min(lines, cells // width, wanted)
    while rows < most and ends[U64((rows + 1) * width - 1)] == line_ends[U64(rows)]:
        rows += 1
        if not byte_at(data, _next_line(data, I64(line_ends[U64(rows - 1)]))):
            break  # for `_skip_nuls`
    if rows:
        return rows, width, 1, quoting
    count, line_ends[0], spanned = _split_by_bytes(data, at, delimiter, width, ends)
    return 1, count, spanned, IRREGULAR


@inline
def _split_by_masks(
    data: Array, at: int, delimiter: int, most_lines: int, most_cells: int, ends: Array, line_ends: Array
) -> tuple[int, int, int]:
    """Split text, 64 bytes a step, for as long as each quote is at the very start or end of a cell within one line.

    Returns the numbers of lines and of cells, and the quoting. No step waits for the last to find where a row ends.
    """
    size, lines, cells, quoting = len(data) - PADDING, 0, 0, UNQUOTED
    inside, after_return, may_open = U64(0), U64(0), U64(1)  # carried from step to step
    while (at < size) & (lines < most_lines) & (cells < most_cells):
        breaks, marks = matches(data, at, (LF,)), matches(data, at, (delimiter, LF))
        left_out = U64(0)
        if matches(data, at, (CR, QUOTE)) | inside | after_return | U64(at + 64 > size):
            returns, quotes = matches(data, at, (CR,)), matches(data, at, (QUOTE,))
            second_halves = breaks & (returns << U64(1) | after_return)  # of CRLF
            breaks, marks, after_return = breaks | returns, marks | returns, returns >> U64(63)
            if quotes | inside:
                quoting = WRAPPED
                parity = quotes
                for shift in (1, 2, 4, 8, 16, 32):
                    parity ^= parity << U64(shift)
                inside ^= parity
                marks &= ~inside
                may_close = matches(data, at + 1, (delimiter, LF, CR))
                allowed = (inside & (marks << U64(1) | may_open)) | (~inside & may_close)
                irregular = (quotes & ~allowed) | (breaks & inside)
                if irregular:
                    size = min(size, at + lowest_bit(irregular))
                inside = U64(0) - (inside >> U64(63))
            left_out = second_halves | ~low_bits(size - at)
        may_open = marks >> U64(63)
        marks, breaks = marks & ~left_out, breaks & ~left_out
        cells = write_positions(marks, at, ends, cells)
        line_ends[U64(lines)] = at + lowest_bit(breaks)  # junk if there is none: a branch would be mispredicted
        write_positions(breaks & (breaks - U64(1)), at, line_ends, lines + 1)
        lines += count_bits(breaks)
        at += 64
    return lines, cells, quoting


@inline
def _split_by_bytes(data: Array, at: int, delimiter: int, width: int, ends: Array) -> tuple[int, int, int]:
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
            ends[U64(count)] = at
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
