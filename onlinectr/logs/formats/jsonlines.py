"""JSON Lines: one object per line, with nested keys as dotted names."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

from onlinectr.batch import Array
from onlinectr.logs.formats.blocks import AFTER_STRING, Block
from onlinectr.logs.formats.format import KeyCounts, Keys
from onlinectr.logs.formats.jsontemplate import TILE, Template, add_steps, empty_template, read_tile, values_of
from onlinectr.logs.formats.jsonvalues import BACKSLASH, BRACE, CLOSER, CR, LF, MALFORMED, QUOTE, SPACE, skip_spaces
from onlinectr.logs.formats.jsonwalk import GATHERED, TOO_DEEP, VALUE, hash_key, place_values, walk_object
from onlinectr.logs.formats.keytable import key_table
from onlinectr.logs.formats.limits import JSON_DEPTH, ROW_BYTES, PastLimit, check_width
from onlinectr.logs.formats.lines import KeyedLines
from onlinectr.native.bytes import byte_at, lowest_bit, matches
from onlinectr.native.jit import I64, U64, Compiled, inline, kernel
from onlinectr.native.scanning import find, low_bits
from onlinectr.schema import normalise


@dataclass(frozen=True)
class JsonLines(KeyedLines):
    joined: bool = False  # whether objects may follow each other on a line, as Amazon Data Firehose writes them

    @cached_property
    def keys(self) -> Array:
        kinds = [GATHERED * (name in self.lists) for name in self.names]
        keys = [(key, at, kinds[at]) for keys in (self.names, self.titles) for at, key in enumerate(keys)]
        return key_table(keys, hash_key)

    def count_keys(self, block: Block, rows: int, counts: KeyCounts) -> None:
        located = self.locate(block)
        seen: Counter[tuple[str, int]] = Counter()  # rows, by a key and how many values they have for it in lists
        for row in range(min(rows, len(located.lines))):
            if row not in located.errors:
                listed: dict[str, int] = {}
                for title, value, in_list in _leaves(located.row_text(row), counts.named, counts.parents):
                    listed[title] = listed.get(title, 0) + (in_list and value is not None)
                seen.update(listed.items())
        for (title, values), having in seen.items():
            counts.add(title, having * (values > 0), having * (values > 1))
        check_width(self.source, len(counts.columns))

    def parser(self, block: Block) -> tuple[Compiled, tuple[Any, ...]]:
        values = np.empty(min(block.size, ROW_BYTES) // 2, VALUE)
        return locate_objects, (self.keys, values, empty_template(len(self.titles)), self.joined)

    def note_left_out(self, text: bytes, line: int, keys: Keys) -> None:
        names, filled = set(self.names), set()
        for title, value, in_list in _leaves(text, names, set()):
            if (name := normalise(title)) not in names:
                if value not in (None, []):
                    keys.unknown.setdefault(title, line)
            elif not in_list or (value is not None and name not in self.lists):
                if name in filled:
                    keys.repeated.setdefault(title, line)
                filled.add(name)

    def error(self, code: int, text: bytes, line: int) -> str:
        if code == TOO_DEEP:
            raise PastLimit(self.source, line, f"the JSON is nested deeper than the limit of {JSON_DEPTH}")
        try:
            orjson.loads(text)
        except orjson.JSONDecodeError as cause:
            return f"the line is not JSON: {cause.msg}, at character {cause.pos + 1}"
        return "the line is not a JSON object"


class JsonLeaf(NamedTuple):
    title: str  # dotted
    value: Any  # a scalar, or a list that is one cell
    in_list: bool


# An object becomes a tuple of pairs, so that a repeated key shows. Like the kernel, it takes numbers of any size.
DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, strict=False)


def _leaves(line: bytes, whole: Collection[str], parents: set[str]) -> Iterator[JsonLeaf]:
    """The values of a line that the kernel accepted. Lists of objects are added to `parents`, unless kept `whole`."""

    def visit(title: str, value: Any, in_list: bool) -> Iterator[JsonLeaf]:
        if isinstance(value, tuple):
            yield from members(f"{title}.", value, in_list)
        elif isinstance(value, list) and _has_objects(value) and normalise(title) not in whole:
            parents.add(normalise(title))
            for item in value:
                yield from visit(title, item, True)
        else:
            yield JsonLeaf(title, value, in_list)

    def members(prefix: str, pairs: tuple[tuple[str, Any], ...], in_list: bool) -> Iterator[JsonLeaf]:
        for key, value in pairs:
            yield from visit(prefix + key.strip().encode(errors="replace").decode(), value, in_list)

    return members("", DECODER.decode(line.decode(errors="replace")), False)


def _has_objects(items: list[Any]) -> bool:
    return any(isinstance(item, tuple) or (isinstance(item, list) and _has_objects(item)) for item in items)


@kernel
def locate_objects(
    data: Array,
    size: int,
    free: int,
    progress: tuple[int, int, int],
    parser: tuple[Array, Array, Template, bool],
    out: tuple[Array, Array, Array],
) -> tuple[int, int, int]:
    """The kernel that `KeyedLines` describes."""
    (at, line, count), (keys, values, template, joined), (starts, ends, rows) = progress, parser, out
    most = 1  # lines in a tile. The first tiles are small, since few of their lines fit the template.
    while at < size:
        top, escapes, most = count, U64(0), min(2 * most, TILE)
        while at < size and count < top + most:
            while byte_at(data, at) <= SPACE and not _is_line_end(data, at):
                at += 1
            limit = object_end(data, at, size) if joined else size
            end = find(data, at, limit, (LF, CR, BACKSLASH))
            if end < limit and byte_at(data, end) == BACKSLASH:
                end, escapes = find(data, end, limit, (LF, CR)), escapes | U64(1) << U64(count - top)
            if end > at:
                row, count = rows[count], count + 1
                row.line, row.start, row.end, row.error, row.left_out = line, at, end, 0, 0
            at, line = _past_line_end(data, end, size), line + 1
        fitting, unusual = read_tile(data, rows[top:count], escapes, template, starts[top:count], ends[top:count])
        rest = (~fitting | unusual) & low_bits(count - top)
        while rest:
            i, rest = lowest_bit(rest), rest & (rest - U64(1))
            row = rows[top + i]
            found = (
                values_of(template, i, values)
                if fitting >> U64(i) & U64(1)
                else _walk(data, row, keys, values, template)
            )
            row.left_out, free = place_values(data, values[:found], starts[top + i], ends[top + i], free)
            if free < 0:
                return I64(row.start), row.line, top + i
    return at, line, count


@inline
def _walk(data: Array, row: Any, keys: Array, values: Array, template: Template) -> int:
    """Walk a line that doesn't fit the template. Returns the count of its values, or sets its error and returns 0."""
    after, found = walk_object(data, I64(row.start), keys, values)
    if after < 0 or skip_spaces(data, after) != row.end:
        row.error = min(after, MALFORMED)
        return 0
    add_steps(data, I64(row.start), I64(row.end), values[:found], template)
    return found


@kernel
def count_objects(text: Array, size: int, limit: int) -> tuple[int, int, bool]:
    """As `count_lines`, where objects may follow each other on a line."""
    at, rows = 0, 0
    while rows < limit:
        end = object_end(text, at, size)
        if end == size:
            break
        at, rows = _past_line_end(text, end, size), rows + 1
    return at, rows, False


@kernel
def object_end(data: Array, at: int, size: int) -> int:
    """The position of the next line end, or of an object that follows another. `size` if there is none."""
    while at < size:
        marks = matches(data, at, (LF, CR, BRACE + CLOSER))
        at += lowest_bit(marks)
        if marks and at < size:
            if _is_line_end(data, at):
                return at
            at += 1
            while at < size and (byte_at(data, at) == SPACE or byte_at(data, at) == ord("\t")):
                at += 1
            opens = byte_at(data, at) == BRACE and byte_at(data, at + 1) == QUOTE
            if opens and at + 2 < size and byte_at(data, at + 2) not in AFTER_STRING:
                return at
    return size


@inline
def _is_line_end(data: Array, at: int) -> bool:
    return (byte_at(data, at) == LF) | (byte_at(data, at) == CR)


@inline
def _past_line_end(data: Array, at: int, size: int) -> int:
    crlf = byte_at(data, at) == CR and byte_at(data, at + 1) == LF and at + 1 < size
    return at + _is_line_end(data, at) + crlf
