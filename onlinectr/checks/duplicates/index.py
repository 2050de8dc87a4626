"""A hash table over a ring of fingerprints, in which a new row costs one cache line and no unpredictable branch.

Rows are numbered as they are written, and form groups of `GROUP`. An entry has 32 bits: the number of its row's group,
the `SHARED` flag, and a tag of the key that saves most visits to the ring. The first row of an id is entered under that
id, and any other row of it under its whole fingerprint.

A bucket holds its newest entries, the newest first. The one that drops out has nearly always expired, since the ring
has lost its group. If not, it moves to the next bucket. So a search goes on only past a bucket with no expired entry.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.fingerprints import CELL_MASK, FEATURE_MASK, GOLDEN
from onlinectr.native.buckets import BUCKET, has_tag
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.vectors import prefetch

# What a row is, beside those in the ring.
NEW = 0  # no row has its id
REPEAT = 1  # one row has, and has the same cells
OTHER_CELLS = 2  # all that have its id have other cells
REPEAT_OF_SHARED_ID = 3  # several rows have its id, and one of them has the same cells

GROUP = 64  # rows; a ring has a whole number of groups
GROUP_SHIFT = U32(12)  # so the numbers wrap around after 67 million rows, which no entry outlasts
SHARED = U32(0x800)  # more than one row has the entry's id
TAG_MASK = U32(0x7FF)
AHEAD = 24  # rows


@inline
def _hash(key: U64) -> U64:
    return (key ^ (key >> U64(32))) * GOLDEN


@inline
def _home(table: Array, key: U64) -> U64:
    """The first slot of the key's bucket."""
    return ((_hash(key) >> U64(32)) * U64(len(table) // BUCKET) >> U64(32)) * U64(BUCKET)


@inline
def _next(table: Array, bucket: U64) -> U64:
    return bucket + U64(BUCKET) if bucket + U64(BUCKET) < U64(len(table)) else U64(0)


@inline
def _tag(key: U64) -> U32:
    return U32(U32(_hash(key) >> U64(20)) & TAG_MASK)


@inline
def _entry(number: int, tag: U32) -> U32:
    return U32(U32(number // GROUP) << GROUP_SHIFT | tag)


@inline
def _age(entry: U32, written: int) -> int:
    """How many groups have begun since the entry's."""
    return I64(U32(_entry(written, U32(SHARED | TAG_MASK)) - entry) >> GROUP_SHIFT)


@inline
def _is_live(ring: Array, entry: U32, written: int) -> bool:
    return _age(entry, written) < len(ring) // GROUP


@inline
def _first_in_group(ring: Array, entry: U32, written: int, key: U64, mask: U64) -> U64:
    first = (written // GROUP - _age(entry, written)) * GROUP
    place = first % len(ring)
    for at in range(U64(place), U64(place + min(GROUP, written - first))):
        if ring[at] & mask == key:
            return ring[at]
    return U64(0)


@inline
def _may_have(ring: Array, table: Array, written: int, key: U64) -> bool:
    """False for nearly all keys that the table lacks."""
    bucket = _home(table, key)
    return has_tag(table, bucket, TAG_MASK, _tag(key)) or _is_live(ring, table[bucket + U64(BUCKET - 1)], written)


@inline
def _look_up(ring: Array, table: Array, written: int, key: U64, mask: U64) -> tuple[U64, U64]:
    """The row whose bits under the mask are the key, or else 0; and its slot."""
    bucket, tag = _home(table, key), _tag(key)
    while True:
        for slot in range(bucket, bucket + U64(BUCKET)):
            if not _is_live(ring, table[slot], written):
                return U64(0), slot
            row = _first_in_group(ring, table[slot], written, key, mask) if table[slot] & TAG_MASK == tag else U64(0)
            if row:
                return row, slot
        bucket = _next(table, bucket)


@inline
def _find(ring: Array, table: Array, written: int, row: U64) -> tuple[int, U64]:
    """What a row is, and the slot of its id."""
    if not _may_have(ring, table, written, row & ~CELL_MASK):
        return NEW, U64(0)
    first, slot = _look_up(ring, table, written, row & ~CELL_MASK, ~CELL_MASK)
    if not first:
        return NEW, slot
    if (first == row) | (first == row & ~FEATURE_MASK):  # the latter is from before a change of columns
        return REPEAT_OF_SHARED_ID if table[slot] & SHARED else REPEAT, slot
    same, _ = _look_up(ring, table, written, row, ~U64(0))
    return REPEAT_OF_SHARED_ID if same else OTHER_CELLS, slot


@inline
def _insert(ring: Array, table: Array, written: int, key: U64) -> None:
    """Enter the next row."""
    bucket, entry = _home(table, key), _entry(written, _tag(key))
    for at in range(BUCKET):
        table[bucket + U64(at)], entry = entry, table[bucket + U64(at)]
    while _is_live(ring, entry, written):
        bucket = _next(table, bucket)
        for slot in range(bucket, bucket + U64(BUCKET)):
            if _age(entry, written) <= _age(table[slot], written):
                table[slot], entry = entry, table[slot]


@inline
def _enter(ring: Array, table: Array, written: int, row: U64) -> int:
    """Enter a row as the next one, unless it is there already. Returns what it is."""
    kind, slot = _find(ring, table, written, row)
    if kind == OTHER_CELLS:
        table[slot] |= SHARED
    if (kind == NEW) | (kind == OTHER_CELLS):
        _insert(ring, table, written, row & ~CELL_MASK if kind == NEW else row)
    return kind


@inline
def _prefetch_home(table: Array, rows: Array, at: int) -> None:
    prefetch(table, _home(table, rows[U64(min(at, len(rows) - 1))] & ~CELL_MASK))


@kernel
def kind_of(ring: Array, table: Array, counter: Array, rows: Array) -> int:
    """What the first of the rows is. `counter` has the number of rows ever written."""
    return _find(ring, table, counter[0], rows[0])[0] if rows[0] else NEW


@kernel
def add_new(ring: Array, table: Array, counter: Array, rows: Array, kinds: Array) -> None:
    """Say what each row is, and add those that the ring lacks."""
    written = counter[0]
    place = written % len(ring)
    for at in range(len(rows)):
        _prefetch_home(table, rows, at + AHEAD)
        kinds[at] = kind = _enter(ring, table, written, rows[at]) if rows[at] else NEW
        if rows[at] and (kind == NEW) | (kind == OTHER_CELLS):
            ring[U64(place)] = rows[at]
            place = place + 1 if place + 1 < len(ring) else 0
            written += 1
    counter[0] = written


@kernel
def add_one(ring: Array, table: Array, counter: Array, rows: Array) -> None:
    """As `add_new`, for the first row."""
    add_new(ring, table, counter, rows[:1], scratch(1, np.uint8))


@kernel
def enter_all(ring: Array, table: Array, written: int) -> None:
    """Fill a new table with the ring's rows."""
    first = max(written - len(ring), 0)
    expired = _entry(first - len(ring), U32(0))
    for slot in range(len(table)):
        table[slot] = expired
    place = first % len(ring)
    for number in range(first, written):
        _prefetch_home(table, ring, place + AHEAD)
        if ring[U64(place)]:
            _enter(ring, table, number, ring[U64(place)])
        place = place + 1 if place + 1 < len(ring) else 0
