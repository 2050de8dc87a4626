"""JSON Lines: one object per line, with nested keys as dotted names.

A kernel finds the cells. orjson is used only to list the keys, and to explain why the kernel rejected a line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson

from onlinectr.batch import Array, Cells
from onlinectr.encoding.values import SPACE
from onlinectr.formats.base import Format, Keys, Located
from onlinectr.formats.blocks import CR, LF, Block
from onlinectr.formats.jsonwalk import MALFORMED, VALID, key_table, walk_object
from onlinectr.formats.limits import JSON_DEPTH, ROW_BYTES, PastLimit, check_width, too_long
from onlinectr.native.bytes import PADDING, byte_at, lowest_bit, matches
from onlinectr.native.jit import U64, kernel
from onlinectr.schema import normalise

ROW = np.dtype([("line", "i8"), ("start", "i8"), ("end", "i8"), ("status", "i8"), ("unknown", "u8")])
# A string, or else a number that orjson may reject although the kernel accepts it.
UNUSUAL = re.compile(r'("(?:[^"\\]|\\.)*+")|-?(?:NaN|Infinity|\d[-+.\deE]*)')
MAX_UNKNOWN = 20  # sets of unknown keys that are reported for each block


@dataclass(frozen=True)
class JsonLines(Format):
    keyed = True

    @cached_property
    def keys(self) -> Array:
        return key_table([(name, at) for names in (self.names, self.titles) for at, name in enumerate(names)])

    def with_columns_of(self, block: Block, rows: int) -> Self:
        titles: dict[str, str] = {}
        located = self.locate(block)
        for row in range(min(rows, len(located.lines))):
            if row not in located.errors:
                for title, _ in _leaves(located.row_text(row)):
                    titles.setdefault(normalise(title), title)
                check_width(self.source, len(titles))
        return replace(self, titles=tuple(titles.values()))

    def locate(self, block: Block) -> Located:
        data, rows = block.text.copy(), np.empty(block.lines, ROW)  # strings are unescaped in place
        starts, ends = np.empty((2, block.lines, len(self.titles)), np.int32)
        count = locate_objects(data, self.keys, starts, ends, rows)
        cells, rows = Cells(self.names, self.titles, data, starts[:count], ends[:count]), rows[:count]
        lines = rows["line"] + block.start.line
        for row in np.flatnonzero(rows["end"] - rows["start"] >= ROW_BYTES):
            raise too_long(self.source, lines[row])

        def row_text(row: int) -> bytes:
            return block.text[rows[row]["start"] : rows[row]["end"]].tobytes()

        bad_rows = np.flatnonzero(rows["status"] != VALID).tolist()
        errors = {row: self._error(rows[row]["status"], row_text(row), lines[row]) for row in bad_rows}
        unknown: dict[str, int] = {}
        suspects = np.flatnonzero(rows["unknown"])
        firsts = np.sort(suspects[np.unique(rows["unknown"][suspects], return_index=True)[1]])
        for row in firsts[:MAX_UNKNOWN] if self.titles else ():
            for title, value in _leaves(row_text(row)):
                if value is not None and title not in self.titles:
                    unknown.setdefault(title, int(lines[row]))
        unseen = np.flatnonzero(~cells.ends[:8].any(axis=0))
        absent = frozenset(self.names[at] for at in unseen[~cells.ends[:, unseen].any(axis=0)])
        return Located(cells, lines, block.end, row_text, errors, Keys(unknown, absent))

    def _error(self, status: int, text: bytes, line: int) -> str:
        if status != MALFORMED:
            raise PastLimit(self.source, line, f"the JSON is nested deeper than the limit of {JSON_DEPTH}")
        try:
            orjson.loads(text)
        except orjson.JSONDecodeError as error:
            return f"the line is not JSON: {error.msg}, at character {error.pos + 1}"
        return "the line is not a JSON object"


def _leaves(line: bytes) -> Iterator[tuple[str, Any]]:
    """The dotted names and the values in a line that the kernel accepted."""
    try:
        return _flatten(orjson.loads(line), "")
    except orjson.JSONDecodeError:
        text = re.sub(r"(?i)\\ud[89a-f]..|[\0-\x1f]", " ", line.decode(errors="replace"))
        try:
            return _flatten(orjson.loads(UNUSUAL.sub(lambda found: found[1] or "0", text)), "")
        except orjson.JSONDecodeError:
            return iter(())


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), value


@kernel
def locate_objects(data: Array, keys: Array, starts: Array, ends: Array, rows: Array) -> int:
    """Fill in the cells and a ROW for each non-blank line, and return their count. An absent cell ends at 0."""
    size = len(data) - PADDING
    at, line, count = 0, 1, 0
    while at < size:
        end, step = at, 64
        while step == 64:
            step = lowest_bit(matches(data, end, (LF, CR)))
            end += step
        first = at
        while first < end and byte_at(data, first) <= SPACE:
            first += 1
        if first < end:
            for column in range(starts.shape[1]):
                starts[count, column] = ends[count, column] = 0
            row = rows[count]
            row.line, row.start, row.end = line, first, end
            row.status, unknown = walk_object(data, first, end, keys, starts[count], ends[count])
            row.unknown = unknown if row.status == VALID else U64(0)
            count += 1
        at, line = end + 1 + (byte_at(data, end) == CR and byte_at(data, end + 1) == LF), line + 1
    return count
