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
    skip_flat_list,
    skip_scalar,
)
from onlinectr.logs.formats.jsonwalk import ESCAPED, GATHERED, N, cell_of
from onlinectr.native.bytes import byte_at, differences, digit_bytes, lowest_bit, matches, scratch, word_at
from onlinectr.native.integers import GROUP, Integers, choose, lanes_of, lanes_set, load_group, store_group
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.scanning import is_same, low_bits
from onlinectr.native.transposing import transpose
from onlinectr.native.vectors import prefetch

TILE = 64  # lines, one for each bit of a mask
SCALAR, LIST, END = range(3)  # what follows a step's text
START, FINISHED = -1, -2  # states. Any other is the index of the first step that led to it.
LONGEST = 56  # a step with so long a text is taken line by line
NULL = U32(as_word(b"null"))

# The step's text is at `start` in the block. `lines` and `escaped` are masks of the last tile, and `state` is the
# walk's own name for the state `after`.
STEP = np.dtype(
    [
        *((name, "u8") for name in ("state", "lines", "escaped")),
        *((name, "i4") for name in ("before", "after", "start", "size", "kind", "column", "flags", "key", "quoted")),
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
    tile = positions, limits, states = scratch(TILE, np.int32), scratch(TILE, np.int32), scratch(TILE, np.int32)
    firsts, lines, unusual = scratch(TILE, np.int32), len(rows), U64(0)
    for i in range(TILE):
        positions[i], limits[i], states[i] = (
            (I64(rows[i].start), I64(rows[i].end), START) if i < lines else (0, 0, FINISHED)
        )
    for cell in range(template.bounds.size):
        template.bounds.flat[U64(cell)] = 0
    for cell in range(0, starts.size, 16):
        prefetch(starts, cell)
        prefetch(ends, cell)
    for column in range(len(template.filled)):
        template.filled[column] = 0
    for index in template.order[1 : 1 + template.order[0]]:
        step = template.steps[index]
        step.lines = step.escaped = 0
        if not _lines_with(states, step.before):
            continue
        step.lines, slow = _try_step(data, step, tile, lines, escapes, firsts)
        while slow:
            _take_slowly(data, step, tile, U64(lowest_bit(slow)), firsts)
            slow &= slow - U64(1)
        if step.kind != END:
            unusual |= _set_cells(step, firsts, template.filled, template.bounds)
    transpose(template.bounds[0], starts, len(template.filled), lines)
    transpose(template.bounds[1], ends, len(template.filled), lines)
    return _lines_with(states, FINISHED) & low_bits(lines), unusual


@inline
def _lines_with(values: Array, wanted: int) -> U64:
    lines = U64(0)
    for first in range(0, TILE, GROUP):
        lines |= lanes_set(load_group(values, first) ^ wanted) << U64(first)
    return ~lines


@inline
def _try_step(data: Array, step: Any, tile: Tile, lines: int, escapes: U64, firsts: Array) -> tuple[U64, U64]:
    """Take a step on the lines where it ends at a null, or at a short string or an integer, whichever it last met.

    Returns masks of those lines, and of the others that the step's text fits.
    """
    (positions, limits, states), text, size = tile, I64(step.start), min(I64(step.size), LONGEST)
    agreed, heads, spans, followers = scratch(TILE, U32), scratch(TILE, U32), scratch(TILE, U32), scratch(TILE, U32)
    quoted, skipped = step.quoted, U64(size + 1)
    for i in range(lines):  # a span is what follows a value's first byte, up to a quote or to what is no digit
        at = I64(positions[i])
        agreed[i], heads[i] = lowest_bit(differences(data, at, text)), word_at(data, at + size)
        if quoted:
            spans[i] = lowest_bit(matches(data, at, (QUOTE,)) >> skipped)
        else:
            spans[i] = span = lowest_bit(~digit_bytes(data, at) >> skipped)
            followers[i] = byte_at(data, at + size + 1 + span)
    taken = slow = U64(0)
    for first in range(0, lines, GROUP):
        position, limit, state = load_group(positions, first), load_group(limits, first), load_group(states, first)
        head, span, start = load_group(heads, first), load_group(spans, first), position + size
        if step.kind == END:
            end, whole = start, start == limit
        else:
            if quoted:
                length, whole = span + 2, (head & 0xFF == QUOTE) & ~lanes_of(escapes >> U64(first))
            else:
                length, whole = span + 1, _is_integer(head, span, load_group(followers, first))
            end = start + choose(head == NULL, 4, length)
            whole = ((head == NULL) | whole & ~(span == 64)) & ~(end > limit)
        fits = (state == step.before) & (load_group(agreed, first) > size - 1)
        read = fits & whole & -I64((step.kind != LIST) & (size < LONGEST))
        store_group(firsts, first, head & 0xFF)
        store_group(step.starts, first, start)
        store_group(step.ends, first, end)
        store_group(positions, first, choose(read, end, position))
        store_group(states, first, choose(read, step.after, state))
        taken |= lanes_set(read) << U64(first)
        slow |= lanes_set(fits & ~read) << U64(first)
    return taken, slow


@inline
def _is_integer(head: Integers, digits: Integers, follower: Integers) -> Integers:
    """Given a value's first bytes, the number of digits after the very first, and the byte after those."""
    first, second = head & 0xFF, head >> 8 & 0xFF
    negative = (first == MINUS) & (digits > 0) & ~(second == ZERO)
    positive = (first > ZERO) & ~(first > ZERO + 9)
    zero = (first == ZERO) & (digits == 0)
    return (negative | positive | zero) & ~((follower == POINT) | (follower | LOWER == E))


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
    lines = step.lines & ~_lines_with(firsts, N) if step.column < 0 or step.flags else step.lines
    if step.column < 0 or step.flags & GATHERED:
        return lines
    column = U64(step.column)
    unusual, filled[column] = step.escaped | filled[column] & lines, filled[column] | lines
    own_starts, own_ends = scratch(TILE, np.int32), scratch(TILE, np.int32)
    for i in range(TILE):
        own_starts[i], own_ends[i] = cell_of(firsts[i], step.starts[i], step.ends[i])
    starts, ends = bounds[0, column], bounds[1, column]
    for first in range(0, TILE, GROUP):  # a line's later value lies further on
        taken = lanes_of(lines >> U64(first))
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
                step.state, step.column, step.key = value.state, value.column, value.key
                step.flags, step.after = value.flags & ~ESCAPED, 0
                while steps[step.after].kind == END or steps[step.after].state != value.state:
                    step.after += 1
        if kind != END:
            at, state, place = I64(values[count].end), I64(step.after), place + 1
