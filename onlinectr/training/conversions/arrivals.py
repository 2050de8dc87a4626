"""The conversions that waiting rows may still ask for, and how far their log has come."""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.vectors import prefetch
from onlinectr.training.join.heap import ENTRY
from onlinectr.training.join.matching import KINDS, Events, find, home, refill

DAY = 86_400.0
EARLY = DAY  # by which a conversion may be dated before its row, as when it has only a date
LATEST = 20  # conversions whose times are kept, to tell how far the log has come
LEAST_SLOTS = 1024
SLOTS_PER_WORD = 4  # of the filter, which so has 16 bits for each slot
AHEAD = 24  # rows, whose entries are prefetched
FULLEST, FULLEST_REFILLED = 0.75, 0.6  # of the table's slots
UNUSED, USED = U64(1), U64(2)  # the low bits of an entry's key: whether it has labelled a row. Its value is its time.


@kernel
def insert(table: Array, conversions: Events) -> tuple[int, int]:
    """Keep each key's first conversion. Returns how many keys were new, and how many conversions were further ones."""
    new = doubled = 0
    for at in range(len(conversions.keys)):
        key, time = conversions.keys[at], conversions.times[at]
        entry = find(table, key)
        if not entry["key"]:
            entry["key"], entry["value"] = (key & ~KINDS) | UNUSED, time
            new += 1
        elif entry["value"] != time:
            entry["value"] = min(entry["value"], time)
            doubled += 1
    return new, doubled


@inline
def bit_of(present: Array, key: U64) -> tuple[U64, U64]:
    """A key's word in the filter, and the mask of its bit there."""
    return (key >> U64(38)) & U64(len(present) - 1), U64(1) << ((key >> U64(32)) & U64(63))


@kernel
def mark_present(present: Array, keys: Array) -> None:
    for key in keys:
        word, bit = bit_of(present, key)
        present[word] |= bit


@kernel
def find_candidates(present: Array, keys: Array, candidates: Array) -> int:
    """List the rows that pass the filter, without a branch to mispredict. Returns how many there are."""
    count = 0
    for row in range(len(keys)):
        word, bit = bit_of(present, keys[row])
        candidates[U64(count)] = row
        count += present[word] & bit != 0
    return count


@kernel
def look_up(table: Array, rows: Events, candidates: Array, longest: float, delays: Array) -> None:
    for at, row in enumerate(candidates):
        later = candidates[min(at + AHEAD, len(candidates) - 1)]
        prefetch(table, I64(home(table, rows.keys[later])))
        entry = find(table, rows.keys[row])
        delay = entry["value"] - rows.times[row]
        if entry["key"] and -EARLY <= delay <= longest:
            entry["key"] = (entry["key"] & ~KINDS) | USED
            delays[row] = max(delay, 0)


class Arrivals:
    """Conversions by key. Those before `floor`, which the owner of the rows raises, can match no row any more.

    Most rows never convert, and each is looked up at every check. So a Bloom filter, `present`, comes before the table.
    """

    def __init__(self, wait: float, tick: float) -> None:
        self.wait = wait
        self.tick = tick
        self.tick_ends = np.empty(0)  # of the ticks that have a conversion, in order
        self.table = np.zeros(LEAST_SLOTS, ENTRY)
        self.present = np.zeros(LEAST_SLOTS // SLOTS_PER_WORD, U64)
        self.used = 0
        self.floor = -math.inf
        self.latest = np.empty(0)  # the times of the LATEST latest, in order
        self.doubled = 0
        self.evicted_unused = 0

    def add(self, conversions: Events) -> None:
        self.latest = np.sort(np.concatenate([self.latest, conversions.times]))[-LATEST:]
        wanted = conversions.times >= self.floor
        self.mark_ticks(conversions.times[wanted])
        count = int(np.count_nonzero(wanted))
        if self.used + count > FULLEST * len(self.table):
            self.refill(self.entries(), room=count)
        keys = conversions.keys[wanted]
        new, doubled = insert(self.table, Events(keys, conversions.times[wanted]))
        mark_present(self.present, keys)
        self.used += new
        self.doubled += doubled

    def mark_ticks(self, times: Array) -> None:
        ends = (np.floor(times / self.tick) + 1) * self.tick
        self.tick_ends = np.union1d(self.tick_ends[self.tick_ends >= self.floor], ends)

    def quiet_since(self, now: float) -> float:
        """The end of the last tick so far that had a conversion."""
        return float(self.tick_ends[self.tick_ends <= now].max(initial=-math.inf))

    def delays(self, rows: Batch) -> Array:
        """The seconds until each row's conversion, or infinity if it has none within the wait, as far as is known."""
        assert rows.join_keys is not None
        candidates, delays = np.empty(len(rows), np.int64), np.full(len(rows), np.inf)
        count = find_candidates(self.present, rows.join_keys, candidates)
        look_up(self.table, Events(rows.join_keys, rows.times), candidates[:count], self.wait, delays)
        return delays

    def reach(self, now: float) -> float:
        """The time up to which the conversions are known, when the rows have come to `now`.

        One that is too late for any row so far may have a wrong time, so it takes LATEST of those to count.
        """
        plausible = self.latest[self.latest <= now + self.wait + DAY]
        if len(plausible):
            return float(plausible[-1])
        return float(self.latest[0]) if len(self.latest) else -math.inf

    def entries(self) -> Array:
        """Those that may still be needed."""
        return self.table.compress((self.table["key"] != 0) & (self.table["value"] >= self.floor))

    def unmatched(self) -> int:
        """How many conversions have become too old without matching a row."""
        unused = self.table["key"] & KINDS == UNUSED
        return self.evicted_unused + int(np.count_nonzero(unused & (self.table["value"] < self.floor)))

    def refill(self, entries: Array, room: int = 0) -> None:
        self.evicted_unused = self.unmatched()
        slots = 1 << int((len(entries) + room) / FULLEST_REFILLED).bit_length()
        del self.table  # before the next is made, since it may be a third of the memory
        self.table = np.zeros(max(slots, LEAST_SLOTS), ENTRY)
        self.used = len(entries)
        refill(self.table, entries)
        self.present = np.zeros(len(self.table) // SLOTS_PER_WORD, U64)
        mark_present(self.present, entries["key"].copy())
