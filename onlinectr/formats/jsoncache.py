"""Reads a JSON object by comparing it with earlier ones, since the lines of a log mostly repeat their keys.

The text between two values, such as `},"site":{"id":`, always takes the parser from one state to the same next state.
These transitions are cached as they are seen. An object made only of cached ones needs no key to be parsed or hashed,
even if its optional keys and the lengths of its lists are new. The cache never changes a result.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.formats.jsonvalues import BRACKET, MALFORMED, skip_flat_list, skip_scalar
from onlinectr.formats.jsonwalk import ESCAPED
from onlinectr.native.bytes import byte_at, differences, lowest_bit
from onlinectr.native.jit import I64, U64, inline, kernel

WAYS = 8  # transitions from each state
PROBES = 16  # slots in which a state is looked for
UNUSED, SCALAR, LIST, END = range(4)  # what follows a transition's text

# The text is at `start` in the block. `to` is the first transition of the next state.
TRANSITION = np.dtype([(name, "i4") for name in ("start", "size", "kind", "to", "column", "flags", "key")])
Cache = tuple[Array, Array]  # a hash table of states, whose slot 0 is an object's start, and WAYS transitions for each


def empty_cache(columns: int) -> Cache:
    slots = 4 << max(columns, 32).bit_length()
    return np.zeros(slots + PROBES, np.uint64), np.zeros((slots + PROBES) * WAYS, TRANSITION)


@inline
def follow_transitions(data: Array, at: int, size: int, transitions: Array, values: Array) -> tuple[int, int]:
    """As `walk_object`, but for the values' states. It gives MALFORMED too where a transition isn't cached."""
    index, count = U64(0), 0
    while count < len(values):
        transition = transitions[index]
        kind, start = transition.kind, at + transition.size
        if start < size and _same_text(data, at, transition.start, transition.size):
            if kind == SCALAR:
                end, escaped = skip_scalar(data, start)
            elif kind == LIST:
                end, escaped = skip_flat_list(data, start)
            else:
                return start if kind == END else MALFORMED, count
            if end >= 0:
                value = values[U64(count)]
                value.start, value.end, value.column, value.key = start, end, transition.column, transition.key
                value.flags = transition.flags | ESCAPED * escaped
                at, index, count = end, U64(transition.to), count + 1
                continue
        index += U64(1)
        if not index % U64(WAYS):
            break
    return MALFORMED, 0


@kernel
def cache_transitions(data: Array, at: int, end: int, values: Array, cache: Cache) -> None:
    """Add the transitions of an object that `walk_object` has read, as far as there is room."""
    (states, transitions), source = cache, 0
    for count in range(len(values) + 1):
        start, kind, target = end, END, 0
        if count < len(values):
            value = values[count]
            start, target = I64(value.start), _slot(states, value.state)
            kind = LIST if byte_at(data, start) == BRACKET else SCALAR
            if not target:
                return
        for new in transitions[source * WAYS : (source + 1) * WAYS]:
            if new.kind == UNUSED:
                new.start, new.size, new.kind, new.to = at, start - at, kind, target * WAYS
                if kind != END:
                    new.key, new.column, new.flags = value.key, value.column, value.flags & ~ESCAPED
            if new.kind == kind and new.size == start - at and _same_text(data, at, new.start, new.size):
                break
        if kind != END:
            at, source = I64(value.end), target


@inline
def _slot(states: Array, state: U64) -> int:
    """A state's slot, which is taken if it is new, or 0 if there is no room."""
    first = I64(state & U64(len(states) - PROBES - 1)) + 1
    for slot in range(first, first + PROBES):
        if not states[slot] or states[slot] == state:
            states[slot] = state
            return slot
    return 0


@inline
def _same_text(data: Array, one: int, other: int, size: int) -> bool:
    same = lowest_bit(differences(data, one, other))
    while same == 64 < size:
        one, other, size = one + 64, other + 64, size - 64
        same = lowest_bit(differences(data, one, other))
    return same >= size
