"""Matches clicks to impressions by a 64-bit key, in one table of early clicks and of the latest impressions learned.

The kernel that labels impressions inserts clicks only as it needs them, so labels don't depend on batch boundaries.
Each log's watermark is the minimum time of a GROUP of rows, so that one wrong timestamp can't advance it.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import U64, inline, kernel

GROUP = 1024
REMEMBERED = 1 << 18  # impressions; a click for an earlier one counts as an orphan, not as late
DISORDER = 3600.0  # seconds, on top of the wait, by which a row may be out of order
STALE = -1  # in place of a label: the impression is so old that its click would have been evicted

# The low bits of an entry's key say what it is. Its value is a click's time, or an impression's number.
ENTRY = np.dtype([("key", "u8"), ("value", "f8")])
CLICK, SHOWN = U64(1), U64(2)
KINDS = CLICKED = CLICK | SHOWN
COUNTS = ("clicks", "matched", "late", "doubled", "orphan")
GAUGES = ("used", "impressions", "click_horizon", "least_click", "floor", "least_impression", "latest")
STATE = np.dtype([(name, "f8") for name in COUNTS + GAUGES])


class Events(NamedTuple):
    keys: Array  # uint64, with 0 for a row to ignore
    times: Array

    def after(self, count: int) -> "Events":
        return Events(self.keys[count:], self.times[count:])


NO_EVENTS = Events(np.empty(0, U64), np.empty(0))


@inline
def find(table: Array, key: U64) -> np.void:
    """The key's entry, or the empty one where it belongs."""
    last = U64(len(table) - 1)
    at = (key >> U64(2)) & last
    while table[at]["key"] and (table[at]["key"] ^ key) > KINDS:
        at = (at + U64(1)) & last
    return table[at]


@inline
def put(entry: np.void, key: U64, kind: U64, value: float, state: np.void) -> None:
    state["used"] += entry["key"] == 0
    entry["key"], entry["value"] = (key & ~KINDS) | kind, value


@inline
def insert_click(table: Array, state: np.void, key: U64, time: float) -> None:
    entry = find(table, key)
    kind = entry["key"] & KINDS
    if kind == 0:
        put(entry, key, CLICK, time, state)
    elif kind == SHOWN:
        state["late"] += 1
        put(entry, key, CLICKED, entry["value"], state)
    else:
        state["doubled"] += 1
        if kind == CLICK:
            entry["value"] = min(entry["value"], time)
    state["clicks"] += 1
    state["least_click"] = min(state["least_click"], time)
    if state["clicks"] % GROUP == 0:
        state["click_horizon"], state["least_click"] = state["least_click"], np.inf


@inline
def label(table: Array, state: np.void, key: U64, time: float, wait: float) -> int:
    entry = find(table, key)
    kind = entry["key"] & KINDS
    stale = time < state["floor"]
    clicked = kind == CLICK and abs(entry["value"] - time) <= wait and not stale
    state["matched"] += clicked
    state["late"] += kind == CLICK and not clicked
    state["impressions"] += 1
    put(entry, key, kind | SHOWN, state["impressions"], state)
    state["least_impression"] = min(state["least_impression"], time)
    if state["impressions"] % GROUP == 0:
        state["floor"] = max(state["floor"], state["least_impression"] - wait - DISORDER)
        state["least_impression"] = np.inf
    return STALE if stale else 1 if clicked else 0


@kernel
def match(
    table: Array, states: Array, shown: Events, clicks: Events, limits: tuple[float, float, bool], labels: Array
) -> tuple[int, int]:
    """Label impressions until the clicks run out or the table is half full. Returns how many of each it consumed."""
    state, (wait, now, all_clicks), taken = states[0], limits, 0
    for row in range(len(shown.keys)):
        time = min(shown.times[row], now)
        while True:
            if 2 * state["used"] >= len(table):
                return row, taken
            if not state["click_horizon"] <= time + wait or (all_clicks and taken == len(clicks.keys)):
                break
            if taken == len(clicks.keys):
                return row, taken
            insert_click(table, state, clicks.keys[taken], clicks.times[taken])
            taken += 1
        labels[row] = 0
        if shown.keys[row]:
            labels[row] = label(table, state, shown.keys[row], shown.times[row], wait)
            state["latest"] = time
    return len(shown.keys), taken


@kernel
def refill(table: Array, entries: Array) -> None:
    for old in entries:
        entry = find(table, old["key"])
        entry["key"], entry["value"] = old["key"], old["value"]


class Matcher:
    def __init__(self, wait: float) -> None:
        self.wait = wait
        self.table, self.states = np.zeros(GROUP, ENTRY), np.zeros(1, STATE)
        self.state = self.states[0]
        self.state["click_horizon"] = self.state["floor"] = self.state["latest"] = -np.inf
        self.state["least_click"] = self.state["least_impression"] = np.inf
        self.clicks = NO_EVENTS  # read, but not yet inserted

    def label(self, shown: Events, now: float, all_clicks: bool) -> Array:
        """The labels of as many of the impressions as the clicks so far decide."""
        labels, done = np.empty(len(shown.keys), np.float32), 0
        while True:
            limits = self.wait, now, all_clicks
            rows, taken = match(self.table, self.states, shown.after(done), self.clicks, limits, labels[done:])
            done, self.clicks = done + rows, self.clicks.after(taken)
            if 2 * self.state["used"] < len(self.table):
                return labels[:done]
            self.evict()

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
        return {
            "state": self.states.view(np.float64),
            "size": np.array([len(self.table)]),
            "entries": self.table.compress(self.table["key"] != 0).view(U64),
            "keys": self.clicks.keys,
            "times": self.clicks.times,
        }

    def restore(self, arrays: dict[str, Array]) -> None:
        self.states[:] = arrays["state"].view(STATE)
        self.fill(arrays["entries"].view(ENTRY), int(arrays["size"][0]))
        self.clicks = Events(arrays["keys"], arrays["times"])
