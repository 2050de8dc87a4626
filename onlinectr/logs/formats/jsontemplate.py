"""Reads a tile of JSON lines at once by a template of earlier ones, since the lines of a log mostly repeat their keys.

The text between two values, such as `},"site":{"id":`, always takes the parser from one state to the same next state.
A template is a sequence of such steps. The lines go through it side by side, and each takes the steps that fit it, so
optional keys and lists of any length are allowed. A line that reaches its end needs no key to be parsed or hashed.
Any other is walked, and its steps are added. The template never changes a result.
"""

from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import LOWER, as_word
from onlinectr.logs.formats.jsonvalues import (
    BRACKET,
    MINUS,
    POINT,
    QUOTE,
    ZERO,
    E,
    non_digits,
    skip_flat_list,
    skip_scalar,
)
from onlinectr.logs.formats.jsonwalk import ESCAPED, GATHERED, N, cell_of
from onlinectr.native.bytes import byte_at, differences, lowest_bit, matches, scratch, word_at
from onlinectr.native.integers import GROUP, lane_numbers, load_group, repeated, store_group
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.scanning import is_same, low_bits
from onlinectr.native.transposing import transpose
from onlinectr.native.vectors import prefetch

TILE = 64  # lines, one for each bit of a mask
SCALAR, LIST, END = range(3)  # what follows a step's text
START, FINISHED = U64(0), U64(1)  # states
MISSED, READ, SLOW = range(3)  # what became of a line at a step
LONGEST = 56  # a step with so long a text is taken line by line
NULL = U32(as_word(b"null"))

# The step's text is at `start` in the block. `lines` and `escaped` are masks of the last tile.
STEP = np.dtype(
    [
        *((name, "u8") for name in ("before", "after", "lines", "escaped")),
        *((name, "i4") for name in ("start", "size", "kind", "column", "flags", "key", "quoted")),
        *((name, "i4", TILE) for name in ("starts", "ends")),  # of each line's value
    ],
    align=True,
)
Tile = tuple[Array, Array, Array]  # each line's position, its end and its state


class Template(NamedTuple):
    steps: Array  # STEP, in the order in which they were added
    order: Array  # int32: how many steps there are, and then their indices in the template's order
    filled: Array  # uint64 [columns]: the lines of the tile that have a cell
    bounds: Array  # int32 [2, columns, TILE]: the starts and ends of the tile's cells


def empty_template(columns: int) -> Template:
    steps = 256 + 4 * columns
    filled, bounds = np.empty(columns, np.uint64), np.empty((2, columns, TILE), np.int32)
    return Template(np.empty(steps, STEP), np.zeros(1 + steps, np.int32), filled, bounds)


@kernel
def read_tile(
    data: Array, rows: Array, escapes: U64, template: Template, starts: Array, ends: Array
) -> tuple[U64, U64]:
    """Set the cells of the lines whose bounds are in `rows`. `escapes` is a mask of those with a backslash.

    Returns masks of the lines that fit the template, and of those whose cells `place_values` must still set.
    """
    tile = positions, limits, states = scratch(TILE, U32), scratch(TILE, U32), scratch(TILE, U64)
    outcomes, firsts, lines, unusual = scratch(TILE, np.uint8), scratch(TILE, np.uint8), len(rows), U64(0)
    for i in range(TILE):
        positions[i], limits[i], states[i] = (
            (rows[i].start, rows[i].end, START) if i < lines else (np.int32(0), np.int32(0), FINISHED)
        )
    for cell in range(template.bounds.size):
        template.bounds.flat[U64(cell)] = 0
    for cell in range(0, starts.size, 16):
        prefetch(starts, cell)
        prefetch(ends, cell)
    for column in range(len(template.filled)):
        template.filled[column] = 0
    for index in template.order[1 : 1 + template.order[0]]:
        step, waiting = template.steps[index], False
        step.lines = step.escaped = 0
        for i in range(TILE):
            waiting |= states[i] == step.before
        if not waiting:
            continue
        _try_step(data, step, tile, lines, escapes, outcomes, firsts)
        step.lines, slow = matches(outcomes, 0, (READ,)), matches(outcomes, 0, (SLOW,))
        while slow:
            _take_slowly(data, step, tile, U64(lowest_bit(slow)), firsts)
            slow &= slow - U64(1)
        if step.kind != END:
            unusual |= _set_cells(step, firsts, template.filled, template.bounds)
    transpose(template.bounds[0], starts, len(template.filled), lines)
    transpose(template.bounds[1], ends, len(template.filled), lines)
    for i in range(lines):
        outcomes[i] = states[i] == FINISHED
    return matches(outcomes, 0, (1,)) & low_bits(lines), unusual


@inline
def _try_step(data: Array, step: Any, tile: Tile, lines: int, escapes: U64, outcomes: Array, firsts: Array) -> None:
    """Take a step on the lines where it ends at a null, or at a short string or an integer, whichever it last met."""
    (positions, limits, states), text, size = tile, I64(step.start), min(I64(step.size), LONGEST)
    different, words, more, sizes = scratch(TILE, U64), scratch(TILE, U64), scratch(TILE, U64), scratch(TILE, U32)
    if step.quoted:
        for i in range(lines):
            at = I64(positions[i])
            different[i], more[i] = differences(data, at, text), matches(data, at, (QUOTE,))
            words[i] = word_at(data, at + size)
        for i in range(TILE):
            closers = more[i] >> U64(size + 1)
            string = (words[i] & U64(0xFF) == QUOTE) & (closers != 0) & (escapes >> U64(i) & U64(1) == 0)
            sizes[i] = lowest_bit(closers) + 2 if string else 0
    else:
        for i in range(lines):
            at = I64(positions[i])
            different[i], words[i], more[i] = (
                differences(data, at, text),
                word_at(data, at + size),
                word_at(data, at + size + 8),
            )
        for i in range(TILE):
            sizes[i] = _integer_size(words[i], more[i])
    before, after, compared, starts, ends = step.before, step.after, low_bits(size), step.starts, step.ends
    scalar, last = (step.kind == SCALAR) & (size < LONGEST), (step.kind == END) & (size < LONGEST)
    for i in range(TILE):
        start, length = U32(positions[i] + U32(size)), U32(4) if U32(words[i]) == NULL else sizes[i]
        end, fits = start if last else U32(start + length), (states[i] == before) & (different[i] & compared == 0)
        read = fits & (scalar & (length != 0) & (end <= limits[i]) | last & (end == limits[i]))
        outcomes[i], firsts[i], starts[i], ends[i] = READ if read else SLOW if fits else MISSED, words[i], start, end
        positions[i], states[i] = end if read else positions[i], after if read else states[i]


@inline
def _integer_size(low: U64, high: U64) -> U64:
    """The size of the integer that two words start with, or 0 if they don't hold a whole one. It is branch-free."""
    first, second, others = low & U64(0xFF), low >> U64(8) & U64(0xFF), non_digits(low) & ~U64(0xFF)
    bits = U64(lowest_bit(others if others else non_digits(high))) & ~U64(7)
    size, follower = (bits >> U64(3)) + (U64(0) if others else U64(8)), (low if others else high) >> (bits & U64(63))
    whole = (bits < 64) & (follower & U64(0xFF) != POINT) & (follower & U64(0xFF) | U64(LOWER) != E)
    signed = (first == MINUS) & (size > 1) & (second != ZERO)
    return size if whole & (signed | (first - U64(ZERO + 1) < 9) | (first == ZERO) & (size == 1)) else U64(0)


@inline
def _take_slowly(data: Array, step: Any, tile: Tile, i: int, firsts: Array) -> None:
    positions, limits, states = tile
    start, limit = I64(positions[i]) + step.size, I64(limits[i])
    if start > limit or (step.size >= LONGEST and not is_same(data, I64(positions[i]), I64(step.start), step.size)):
        return
    if step.kind == END:
        end, escaped = start if start == limit else -1, False
    else:
        end, escaped = skip_scalar(data, start) if step.kind == SCALAR else skip_flat_list(data, start)
    if 0 <= end <= limit:
        step.starts[i], step.ends[i], firsts[i] = start, end, byte_at(data, start)
        step.lines, step.escaped = step.lines | U64(1) << i, step.escaped | U64(escaped) << i
        positions[i], states[i], step.quoted = end, step.after, firsts[i] == QUOTE


@inline
def _set_cells(step: Any, firsts: Array, filled: Array, bounds: Array) -> U64:
    """As `place_values` does for plain values. Returns a mask of the lines whose value is not one."""
    lines = step.lines & ~matches(firsts, 0, (N,)) if step.column < 0 or step.flags else step.lines
    if step.column < 0 or step.flags & GATHERED:
        return lines
    column = U64(step.column)
    unusual, filled[column] = step.escaped | filled[column] & lines, filled[column] | lines
    own_starts, own_ends = scratch(TILE, np.int32), scratch(TILE, np.int32)
    for i in range(TILE):
        own_starts[i], own_ends[i] = cell_of(firsts[i], step.starts[i], step.ends[i])
    starts, ends = bounds[0, column], bounds[1, column]
    for first in range(0, TILE, GROUP):  # a line's later value lies further on
        taken = repeated(lines >> U64(first)) >> lane_numbers() & 1 == 1
        store_group(starts, first, max(load_group(starts, first), load_group(own_starts, first) & taken))
        store_group(ends, first, max(load_group(ends, first), load_group(own_ends, first) & taken))
    return unusual


@kernel
def values_of(template: Template, line: int, values: Array) -> int:
    """As `walk_object`, for a line of the last tile that fits the template. Returns the count of values."""
    count = 0
    for index in template.order[1 : 1 + template.order[0]]:
        step = template.steps[index]
        if step.lines >> U64(line) & U64(1) and step.kind != END:
            value, count = values[count], count + 1
            value.start, value.end, value.column, value.key = step.starts[line], step.ends[line], step.column, step.key
            value.flags = step.flags | ESCAPED * I64(step.escaped >> U64(line) & U64(1))
    return count


@kernel
def add_steps(data: Array, at: int, end: int, values: Array, template: Template) -> None:
    """Make the template fit a line that `walk_object` has read, as far as there is room."""
    steps, order, state, place = template.steps, template.order, START, 1
    for count in range(len(values) + 1):
        start = end if count == len(values) else I64(values[count].start)
        kind = END if count == len(values) else LIST if byte_at(data, start) == BRACKET else SCALAR
        if order[0] == len(steps):
            return
        for found in range(place, order[0] + 1):
            step = steps[order[found]]
            same = step.before == state and step.kind == kind and step.size == start - at
            if same and is_same(data, at, I64(step.start), start - at):
                place = found
                break
        else:
            for later in range(order[0], place - 1, -1):
                order[later + 1] = order[later]
            order[place], order[0] = order[0], order[0] + 1
            step = steps[order[place]]
            step.start, step.size, step.kind, step.quoted = at, start - at, kind, byte_at(data, start) == QUOTE
            step.before, step.after, step.lines = state, FINISHED, 0
            if kind != END:
                value = values[count]
                step.after, step.column, step.key = value.state, value.column, value.key
                step.flags = value.flags & ~ESCAPED
        if kind != END:
            at, state, place = I64(values[count].end), values[count].state, place + 1
