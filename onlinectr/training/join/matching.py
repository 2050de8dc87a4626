"""Matches clicks to impressions by a 64-bit key, in one table of early clicks and of the latest impressions learned.

The kernel that labels impressions inserts clicks only as it needs them, so labels don't depend on batch boundaries.
Each log's watermark is the minimum time of a GROUP of rows, so that one wrong timestamp can't advance it.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.support.notes import restoring
from onlinectr.training.join.health import HEALTH, judge
from onlinectr.training.join.heap import ENTRY, pop, push

GROUP = 1024
REMEMBERED = 1 << 18  # impressions; a click for an earlier one counts as an orphan, not as late
DISORDER = 3600.0  # seconds, on top of the wait, by which a row may be out of order
STALE = -1  # in place of a label: the impression is so old that its click would have been evicted

# The low bits of a table entry's key say what it is. Its value is a click's time, or an impression's number.
CLICK, SHOWN = U64(1), U64(2)
KINDS = CLICKED = CLICK | SHOWN
COUNTS = ("clicks", "matched", "late", "doubled", "orphan")
GAUGES = ("used", "impressions", "click_horizon", "least_click", "floor", "least_impression", "latest")
STATE = np.dtype([(name, "f8") for name in COUNTS + GAUGES])
# How far the click log has been read and checked, which starts afresh with another click log.
START = {
    "last_least": np.inf,  # the previous group's watermark
    "out_of_order": 0,  # clicks that were read too late to label their impressions
    "first": np.inf,  # the first impression's time
    "newest": -np.inf,  # the latest impression's
    "disorder": 0,  # the seconds by which impressions have lately been behind that
    "unchecked": 0,  # the size of the heap
}
PROGRESS = np.dtype([(name, "f8") for name in START])
DISORDER_DECAY = 0.05  # for each second of the log


class Arrays(NamedTuple):
    table: Array
    heap: Array  # the clicks whose time the impressions haven't reached, earliest first
    state: Array
    progress: Array
    health: Array


class Events(NamedTuple):
    keys: Array  # uint64, with 0 for a row to ignore
    times: Array

    def after(self, count: int) -> "Events":
        return Events(self.keys[count:], self.times[count:])


NO_EVENTS = Events(np.empty(0, U64), np.empty(0))


@inline
def home(table: Array, key: U64) -> U64:
    """The slot at which the search for a key begins."""
    return (key >> U64(2)) & U64(len(table) - 1)


@inline
def find(table: Array, key: U64) -> np.void:
    """The key's entry, or the empty one where it belongs."""
    last = U64(len(table) - 1)
    at = home(table, key)
    while table[at]["key"] and (table[at]["key"] ^ key) > KINDS:
        at = (at + U64(1)) & last
    return table[at]


@inline
def put(entry: np.void, key: U64, kind: U64, value: float, state: np.void) -> None:
    state["used"] += entry["key"] == 0
    entry["key"], entry["value"] = (key & ~KINDS) | kind, value


@inline
def insert_click(arrays: Arrays, key: U64, time: float, wait: float) -> None:
    entry, state, progress = find(arrays.table, key), arrays.state[0], arrays.progress[0]
    kind = entry["key"] & KINDS
    if kind == 0:
        put(entry, key, CLICK, time, state)
        push(arrays.heap, int(progress["unchecked"]), key, time)
        progress["unchecked"] += 1
    elif kind == SHOWN:
        state["late"] += 1
        arrays.health[0]["late"] += 1
        put(entry, key, CLICKED, entry["value"], state)
    else:
        state["doubled"] += 1
        if kind == CLICK:
            entry["value"] = min(entry["value"], time)
    state["clicks"] += 1
    may_be_forgotten = kind == 0 and state["impressions"] > REMEMBERED and time < state["floor"]
    if (kind == SHOWN or may_be_forgotten) and progress["first"] <= time < state["latest"]:
        progress["out_of_order"] += 1
    state["least_click"] = min(state["least_click"], time)
    if state["clicks"] % GROUP == 0:
        least = state["least_click"]
        state["click_horizon"] = least if least >= progress["last_least"] else -np.inf  # or earlier clicks may follow
        progress["last_least"] = least
        state["least_click"] = np.inf


@inline
def label(arrays: Arrays, key: U64, time: float, wait: float) -> int:
    entry, state, health = find(arrays.table, key), arrays.state[0], arrays.health[0]
    kind = entry["key"] & KINDS
    stale = time < state["floor"]
    clicked = kind == CLICK and abs(entry["value"] - time) <= wait and not stale
    state["matched"] += clicked
    if kind == CLICK and not clicked:
        state["late"] += 1
        health["late"], health["delay"] = health["late"] + 1, entry["value"] - time
    state["impressions"] += 1
    put(entry, key, kind | SHOWN, state["impressions"], state)
    state["least_impression"] = min(state["least_impression"], time)
    if state["impressions"] % GROUP == 0:
        state["floor"] = max(state["floor"], state["least_impression"] - wait - DISORDER)
        state["least_impression"] = np.inf
    return STALE if stale else 1 if clicked else 0


@inline
def count_orphans(arrays: Arrays, time: float, wait: float) -> None:
    """Count the clicks that have no impression, now that the impressions have passed their time."""
    progress, heap = arrays.progress[0], arrays.heap
    elapsed = max(time - progress["newest"], 0)
    progress["disorder"] = max(progress["disorder"] - DISORDER_DECAY * elapsed, progress["newest"] - time, 0)
    progress["disorder"] = min(progress["disorder"], wait + DISORDER)
    progress["first"], progress["newest"] = min(progress["first"], time), max(progress["newest"], time)
    while progress["unchecked"] and heap[0]["value"] < progress["newest"] - progress["disorder"]:
        if heap[0]["value"] > progress["first"] + wait:  # or its impression may be in an earlier log
            arrays.health[0]["orphans"] += find(arrays.table, heap[0]["key"])["key"] & KINDS == CLICK
        pop(heap, int(progress["unchecked"]))
        progress["unchecked"] -= 1


@kernel
def match(
    arrays: Arrays, shown: Events, clicks: Events, limits: tuple[float, float, bool, bool], labels: Array
) -> tuple[int, int]:
    """Label impressions until the clicks run out, an array is full, or the join pauses or resumes.

    Returns how many impressions and clicks it consumed.
    """
    state, health, (wait, now, all_clicks, guarded), taken = arrays.state[0], arrays.health[0], limits, 0
    paused = health["paused"]
    for row in range(len(shown.keys)):
        time = min(shown.times[row], now)
        while True:
            if 2 * state["used"] >= len(arrays.table) or arrays.progress[0]["unchecked"] == len(arrays.heap):
                return row, taken
            if not state["click_horizon"] <= time + wait + DISORDER or (all_clicks and taken == len(clicks.keys)):
                break
            if taken == len(clicks.keys):
                return row, taken
            insert_click(arrays, clicks.keys[taken], clicks.times[taken], wait)
            taken += 1
        labels[row] = 0
        if shown.keys[row]:
            labels[row] = label(arrays, shown.keys[row], shown.times[row], wait)
            state["latest"] = time
            if labels[row] != STALE:
                count_orphans(arrays, time, wait)
                health["skipped"] += paused
                if guarded:
                    judge(health, labels[row] > 0)
                if health["paused"] != paused:
                    return row + 1, taken
    return len(shown.keys), taken


@kernel
def refill(table: Array, entries: Array) -> None:
    for old in entries:
        entry = find(table, old["key"])
        entry["key"], entry["value"] = old["key"], old["value"]


class Matcher:
    def __init__(self, wait: float, guarded: bool) -> None:
        self.wait, self.guarded = float(wait), guarded  # an integer would compile `match` again
        self.table, self.heap = np.zeros(GROUP, ENTRY), np.zeros(GROUP, ENTRY)
        self.records = {"state": np.zeros(1, STATE), "progress": np.zeros(1, PROGRESS), "health": np.zeros(1, HEALTH)}
        self.state, self.progress, self.health = (array[0] for array in self.records.values())
        self.clicks = NO_EVENTS  # read, but not yet inserted
        self.rewind()

    @property
    def paused(self) -> bool:
        return bool(self.health["paused"])

    def rewind(self) -> None:
        """Forget how far the two logs' times have come."""
        self.state["floor"] = self.state["latest"] = -np.inf
        self.state["least_impression"] = np.inf
        self.rewind_clicks()

    def rewind_clicks(self) -> None:
        self.state["click_horizon"], self.state["least_click"] = -np.inf, np.inf
        self.records["progress"][0] = tuple(START.values())

    def start_click_log(self) -> None:
        """Go on with another click log. The counts start again, with the clicks that are still unmatched."""
        self.rewind_clicks()
        for name in COUNTS:
            self.state[name] = 0
        self.state["clicks"], self.health["skipped"] = np.count_nonzero(self.table["key"] & KINDS == CLICK), 0
        self.clicks = NO_EVENTS

    def label(self, shown: Events, now: float, all_clicks: bool) -> Array:
        """The labels of the impressions that the clicks so far decide, up to a row at which it pauses or resumes."""
        labels, done, paused = np.empty(len(shown.keys), np.float32), 0, self.paused
        while True:
            arrays, limits = Arrays(self.table, self.heap, **self.records), (self.wait, now, all_clicks, self.guarded)
            rows, taken = match(arrays, shown.after(done), self.clicks, limits, labels[done:])
            done, self.clicks = done + rows, self.clicks.after(taken)
            if self.paused != paused:
                return labels[:done]
            if self.progress["unchecked"] == len(self.heap):
                self.heap = np.tile(self.heap, 2)
            elif 2 * self.state["used"] >= len(self.table):
                self.evict()
            else:
                return labels[:done]

    def evict(self) -> None:
        kinds, values = self.table["key"] & KINDS, self.table["value"]
        orphans = (kinds == CLICK) & (values < self.state["floor"] - self.wait)
        forgotten = (kinds > CLICK) & (values <= self.state["impressions"] - REMEMBERED)
        self.state["orphan"] += np.count_nonzero(orphans)
        kept = self.table.compress((kinds > 0) & ~orphans & ~forgotten)
        self.fill(kept, max(1 << (3 * len(kept)).bit_length(), GROUP))

    def fill(self, entries: Array, size: int) -> None:
        self.table, self.state["used"] = np.zeros(size, ENTRY), len(entries)
        refill(self.table, entries)

    def counts(self, ended: bool) -> dict[str, int]:
        """The clicks by outcome. An unmatched click that is older than the latest labelled impression is an orphan."""
        times = self.table["value"][self.table["key"] & KINDS == CLICK]
        orphans = len(times) if ended else int(np.count_nonzero(times < self.state["latest"]))
        counts = {name: int(self.state[name]) for name in COUNTS}
        counts["orphan"] += orphans
        counts["clicks"] += len(self.clicks.keys)
        return counts | {"waiting_clicks": len(times) - orphans + len(self.clicks.keys)}

    def arrays(self) -> dict[str, Array]:
        return {name: array.view(np.float64) for name, array in self.records.items()} | {
            "size": np.array([len(self.table)]),
            "entries": self.table.compress(self.table["key"] != 0).view(U64),
            "heap": self.heap[: int(self.progress["unchecked"])].view(U64),
            **self.clicks._asdict(),
        }

    def restore(self, saved: dict[str, Array]) -> None:
        """A record that wasn't saved starts anew."""
        with restoring("the model's click join"):
            for name, array in self.records.items():
                array[:] = saved.get(name, array).view(array.dtype)
            entries, size = saved["entries"].view(ENTRY), int(saved["size"][0])
            heap = saved["heap"].view(ENTRY)
            self.clicks = Events(saved["keys"].astype(U64), saved["times"].astype(float).reshape(saved["keys"].size))
            if size.bit_count() != 1 or not 2 * len(entries) <= size <= 1 << 32 or entries.ndim + heap.ndim > 2:
                raise ValueError("its table has the wrong size")
        self.fill(entries, size)
        self.heap, self.progress["unchecked"] = np.concatenate([heap, self.heap]), len(heap)
        self.health["paused"] *= self.guarded
