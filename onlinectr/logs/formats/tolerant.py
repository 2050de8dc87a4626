"""For a service's input: makes bad rows of lines that a format would stop at or skip, so that each gets an answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.logs.formats.blocks import Block
from onlinectr.logs.formats.format import Format, Located
from onlinectr.logs.formats.header import BLANK
from onlinectr.logs.formats.limits import PastLimit
from onlinectr.native.bytes import PADDING


def locate(format: Format, block: Any) -> Located:
    """As `format.locate`, but for what the block's log tolerates."""
    if not (isinstance(block, Block) and block.tolerant):
        return format.locate(block)
    errors: dict[int, str] = {}  # by line
    while True:
        try:
            located = format.locate(block)
            break
        except PastLimit as error:
            if not (lines := lines_of(block)) or error.line in errors:
                raise
            errors[error.line], lines[error.line] = error.reason, b" \n"
            block = replace(block, text=np.frombuffer(bytearray().join([*lines.values(), bytes(PADDING)]), np.uint8))
    if block.keeps_blanks and len(located.lines) < block.lines:
        errors = dict.fromkeys(blank_lines(block, located), "the line is blank") | errors
    return with_bad_rows(located, errors) if errors else located


def lines_of(block: Block) -> dict[int, bytes]:
    """By number. There are none for JSON objects without line ends."""
    lines = block.text[: block.size].tobytes().splitlines(keepends=True)
    return dict(enumerate(lines, block.start.line + 1)) if len(lines) == block.lines else {}


def blank_lines(block: Block, located: Located) -> list[int]:
    """Those that aren't part of a row, nor of a line end written as CR CR LF."""
    lines, blanks = lines_of(block), []
    for number in np.setdiff1d(list(lines), located.lines).astype(int).tolist():
        if BLANK.fullmatch(lines[number]) and lines.get(number - 1, b"")[-1:] + lines[number] != b"\r\r\n":
            row = int(np.searchsorted(located.lines, number)) - 1
            if row < 0 or located.lines[row] + len(located.row_text(row).splitlines()) <= number:
                blanks.append(number)
    return blanks


def with_bad_rows(located: Located, errors: dict[int, str]) -> Located:
    """Insert a row of empty cells at each of these lines."""
    numbers, cells = sorted(errors), located.cells
    places = np.searchsorted(located.lines, numbers)
    lines, old_rows = np.insert(located.lines, places, numbers), np.insert(np.arange(len(located.lines)), places, -1)
    errors = errors | {int(located.lines[row]): reason for row, reason in located.errors.items()}
    return replace(
        located,
        cells=replace(cells, starts=np.insert(cells.starts, places, 0, 0), ends=np.insert(cells.ends, places, 0, 0)),
        lines=lines,
        row_text=lambda row: b"" if old_rows[row] < 0 else located.row_text(old_rows[row]),
        errors={int(np.searchsorted(lines, line)): reason for line, reason in errors.items()},
    )
