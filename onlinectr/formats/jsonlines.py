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
from onlinectr.formats.base import KeyCounts, Keys
from onlinectr.formats.blocks import AFTER_STRING, Block
from onlinectr.formats.jsoncache import Cache, cache_transitions, empty_cache, follow_transitions
from onlinectr.formats.jsonvalues import BRACE, CLOSER, CR, LF, MALFORMED, QUOTE, SPACE, skip_spaces
from onlinectr.formats.jsonwalk import GATHERED, TOO_DEEP, VALUE, hash_key, place_values, walk_object
from onlinectr.formats.keytable import key_table
from onlinectr.formats.limits import JSON_DEPTH, ROW_BYTES, PastLimit, check_width
from onlinectr.formats.lines import KeyedLines
from onlinectr.native.bytes import byte_at, lowest_bit, matches
from onlinectr.native.jit import Compiled, inline, kernel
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
                for title, value, in_list in _leaves(located.row_text(row), counts.stated, counts.parents):
                    listed[title] = listed.get(title, 0) + (in_list and value is not None)
                seen.update(listed.items())
        for (title, values), having in seen.items():
            counts.add(title, having * (values > 0), having * (values > 1))
        check_width(self.source, len(counts.columns))

    def parser(self, block: Block) -> tuple[Compiled, tuple[Any, ...]]:
        values = np.empty(min(block.size, ROW_BYTES) // 2, VALUE)
        return locate_objects, (self.keys, values, empty_cache(len(self.titles)), self.joined)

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


class Leaf(NamedTuple):
    title: str  # dotted
    value: Any  # a scalar, or a list that is one cell
    in_list: bool


# An object becomes a tuple of pairs, so that a repeated key shows. Like the kernel, it takes numbers of any size.
DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, strict=False)


def _leaves(line: bytes, whole: Collection[str], parents: set[str]) -> Iterator[Leaf]:
    """The values of a line that the kernel accepted. Lists of objects are added to `parents`, unless kept `whole`."""

    def visit(title: str, value: Any, in_list: bool) -> Iterator[Leaf]:
        if isinstance(value, tuple):
            yield from members(f"{title}.", value, in_list)
        elif isinstance(value, list) and _has_objects(value) and normalise(title) not in whole:
            parents.add(normalise(title))
            for item in value:
                yield from visit(title, item, True)
        else:
            yield Leaf(title, value, in_list)

    def members(prefix: str, pairs: tuple[tuple[str, Any], ...], in_list: bool) -> Iterator[Leaf]:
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
    parser: tuple[Array, Array, Cache, bool],
    out: tuple[Array, Array, Array],
) -> tuple[int, int, int]:
    """The kernel that `KeyedLines` describes."""
    (at, line, count), (keys, values, cache, joined), (starts, ends, rows) = progress, parser, out
    while at < size:
        first = at
        while byte_at(data, first) <= SPACE and not _is_line_end(data, first):
            first += 1
        end = first
        if not _is_line_end(data, first):
            after, found = follow_transitions(data, first, size, cache[1], values)
            end = after
            if after < 0 or not _is_line_end(data, after):
                end = row_end(data, max(first, after - 1), size, joined)
            if after < 0 and end - first < ROW_BYTES:
                after, found = walk_object(data, first, keys, values)
                if after >= 0:
                    cache_transitions(data, first, after, values[:found], cache)
            row = rows[count]
            row.error = min(after, 0) if after < 0 or skip_spaces(data, after) == end else MALFORMED
            row.line, row.start, row.end = line, first, end
            found = 0 if row.error else found
            row.left_out, free = place_values(data, values[:found], starts[count], ends[count], free)
            if free < 0:
                break
            count += 1
        at, line = _past_line_end(data, end, size), line + 1
    return at, line, count


@kernel
def count_objects(text: Array, size: int, limit: int) -> tuple[int, int, bool]:
    """As `count_lines`, where objects may follow each other on a line."""
    at, rows = 0, 0
    while rows < limit:
        end = row_end(text, at, size, True)
        if end == size:
            break
        at, rows = _past_line_end(text, end, size), rows + 1
    return at, rows, False


@kernel
def row_end(data: Array, at: int, size: int, joined: bool) -> int:
    """The position of the next line end or, if `joined`, of an object that follows another. `size` if there is none."""
    while at < size:
        marks = matches(data, at, (LF, CR, BRACE + CLOSER if joined else LF))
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
