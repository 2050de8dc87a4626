"""A hash table over a ring of fingerprints, with linear probing.

An entry has 32 bits: a place in the ring plus one, the `SHARED` flag, and a tag of the key that saves most visits to
the ring. The first row of an id is entered under that id, and any other row of it under its whole fingerprint. An entry
whose place has been written over no longer matches, so nothing is ever removed.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.fingerprints import CELL_BITS, CELL_MASK, GOLDEN
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import U32, U64, inline, kernel
from onlinectr.native.vectors import prefetch

# What a row is, beside those in the ring.
NEW = 0  # no row has its id
REPEAT = 1  # one row has, and has the same cells
OTHER_CELLS = 2  # all that have its id have other cells
REPEAT_OF_SHARED_ID = 3  # several rows have its id, and one of them has the same cells

PLACE_BITS = 24
PLACE_MASK = U32((1 << PLACE_BITS) - 1)
SHARED = U32(1 << PLACE_BITS)  # more than one row has the entry's id
TAG_MASK = U32(0xFE000000)
AHEAD = 16  # rows


@inline
def _home(table: Array, key: U64) -> U64:
    return ((key ^ (key >> U64(32))) * GOLDEN >> U64(40)) & U64(len(table) - 1)


@inline
def _tag(key: U64) -> U32:
    return U32(U32(key >> U64(CELL_BITS)) & TAG_MASK)


@inline
def _row(ring: Array, entry: U32) -> U64:
    return ring[U64(entry & PLACE_MASK) - U64(1)]


@inline
def _slot(ring: Array, table: Array, key: U64, mask: U64) -> U64:
    """That of the row whose bits under the mask are the key, or else the empty one where it belongs."""
    slot, tag = _home(table, key), _tag(key)
    while table[slot] and not (table[slot] & TAG_MASK == tag and _row(ring, table[slot]) & mask == key):
        slot = (slot + U64(1)) & U64(len(table) - 1)
    return slot


@inline
def _find(ring: Array, table: Array, row: U64) -> tuple[int, U64, U64]:
    """What a row is, the slot of its id, and its own."""
    of_id = _slot(ring, table, row & ~CELL_MASK, ~CELL_MASK)
    if not table[of_id]:
        return NEW, of_id, of_id
    if _row(ring, table[of_id]) == row:
        return REPEAT_OF_SHARED_ID if table[of_id] & SHARED else REPEAT, of_id, of_id
    own = _slot(ring, table, row, ~U64(0))
    return REPEAT_OF_SHARED_ID if table[own] else OTHER_CELLS, of_id, own


@inline
def _enter(ring: Array, table: Array, row: U64, place: int) -> int:
    """Enter a row for this place in the ring, unless it is there already. Returns what it is."""
    kind, of_id, own = _find(ring, table, row)
    if kind == OTHER_CELLS:
        table[of_id] |= SHARED
    if not table[own]:
        table[own] = U32(place + 1) | _tag(row)
    return kind


@inline
def _prefetch_home(table: Array, rows: Array, at: int) -> None:
    prefetch(table, _home(table, rows[U64(min(at, len(rows) - 1))] & ~CELL_MASK))


@kernel
def kind_of(ring: Array, table: Array, rows: Array) -> int:
    """What the first of the rows is."""
    return _find(ring, table, rows[0])[0] if rows[0] else NEW


@kernel
def add_new(ring: Array, table: Array, place: int, rows: Array, kinds: Array) -> int:
    """Say what each row is, and write those that the ring lacks to it from a place on. Returns how many they are."""
    added = 0
    for at in range(len(rows)):
        _prefetch_home(table, rows, at + AHEAD)
        kinds[at] = kind = _enter(ring, table, rows[at], place) if rows[at] else NEW
        if rows[at] and (kind == NEW) | (kind == OTHER_CELLS):
            ring[U64(place)] = rows[at]
            place = place + 1 if place + 1 < len(ring) else 0
            added += 1
    return added


@kernel
def add_one(ring: Array, table: Array, place: Array, rows: Array) -> int:
    """As `add_new` for the first row, with the place in an array."""
    return add_new(ring, table, place[0], rows[:1], scratch(1, np.uint8))


@kernel
def enter_all(ring: Array, table: Array, count: int) -> None:
    """Enter the ring's first rows in an empty table."""
    for place in range(count):
        _prefetch_home(table, ring, place + AHEAD)
        if ring[place]:
            _enter(ring, table, ring[place], place)
