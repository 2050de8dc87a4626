"""The kernel of the leak detector, which picks out the few fields that are worth counting: the candidates.

Every so many rows it examines a click and the next non-click, and remembers each field's recent values for each label.
A field becomes a candidate after a streak of clicks with values that no recent non-click had, unbroken by a non-click
with such a value; or the same with the labels exchanged. Every row of a candidate is then counted by value and label.

A list or a text also has a field for one of its items, whose value is whether the row has that item. It becomes a
candidate once some item has been in every recent row of one label, and in none of the other.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import I64, U32, U64, inline, kernel

# The rows between two examined pairs. The gap widens as the log grows, and closes when a streak is nearly long enough.
SHORTEST_GAP, LONGEST_GAP, ROWS_TO_WIDEN = 48, 512, 2048
NEARLY = 8  # examined rows short of the streak that is needed
MEMORY = 256  # the examined rows for which a value is remembered
SLOTS = 128  # of a field's table of recent values
BUCKET_BITS = 10  # of a candidate's table of counts
FIRST_DUE, FULL_DUE = 1, 12  # in `click_runs`: a candidate may be suspected at the first, and cleared at the second
WHOLE = -1  # the `item` of a field that isn't for one item

PROGRESS = np.dtype(
    [
        ("rows", np.int64),
        ("clicks", np.int64),
        ("next_row", np.int64),  # from which the next row to examine is sought
        ("examined", np.int64),  # rows, of which the first is a click, the second a non-click, and so on
        ("last_label", np.int64),
    ]
)
FIELD = np.dtype(
    [
        ("streak", np.int64, 2),  # by label: examined rows of the other label with a value that this one hasn't had
        ("needed", np.int64, 2),  # by label: the streak that makes the field a candidate
        ("due", np.int64),  # the `click_runs` at which a candidate is next judged; 0 for any other field
        ("click_runs", np.int64),  # a candidate's clicks, with adjacent ones counted once
        ("salt", np.int64),  # decides which values share a bucket
        ("masked", np.int64),  # whether it is suspected, and so kept from the model
        ("hits", np.int64),  # the clicks that it marked, as of the last judgement
        ("judged_clicks", np.int64),  # all its clicks, as of the last judgement
        ("item", np.int64),  # the hash of the list item that it stands for, or WHOLE
    ]
)
RECENT_VALUE = np.dtype([("value", np.uint32), ("stamp", np.uint32)])  # the stamp is a count of examined rows
RECENT_ITEM = np.dtype([("item", np.uint32), ("stamp", np.uint32), ("streak", np.uint32), ("unused", np.uint32)])


class ScreeningState(NamedTuple):
    progress: Array  # one PROGRESS
    fields: Array  # FIELD
    recent_values: Array  # RECENT_VALUE by field, slot and label
    recent_items: Array  # RECENT_ITEM by field and slot: the same memory, as a field for an item uses it
    counts: Array  # uint32 by field, bucket and label


@inline
def value_of(values: tuple[Array, ...], row: int, source: int, item: int) -> U32:
    """A field's hash or, for a negative `source`, a hash of that row's list `~source`: whole, or only its `item`."""
    hashes, starts, items, lists = values
    if source >= 0:
        return hashes[U64(row), U64(source)]
    total = U32(0)
    for at in range(starts[row], starts[row + 1]):
        is_wanted = (lists[at] == ~source) & ((item == WHOLE) | (item == items[at]))
        total = U32(total + items[at] * U32(is_wanted))
    return total


@inline
def make_candidate(field: Array, label: int) -> None:
    """A sound column that keeps coming up needs a longer streak each time."""
    field["due"] = FIRST_DUE
    field["needed"][label] = field["needed"][label] * 3 // 2


@inline
def examine_value(field: Array, recent: Array, value: U32, label: int, stamp: U32) -> bool:
    """Update a field's streaks with one row. Say whether either of them is nearly long enough."""
    slot = recent[U64(value & (SLOTS - 1))]
    is_near = False
    for side in range(2):
        is_new = (slot[side]["value"] != value) | (U32(stamp - slot[side]["stamp"]) > MEMORY)
        if side != label:
            field["streak"][side] += is_new
        elif is_new:  # this label has new values of its own, so the other label's mean nothing
            field["streak"][side] = 0
        if not field["due"]:
            missing = field["needed"][side] - field["streak"][side]
            is_near |= missing <= NEARLY
            if missing <= 0:
                make_candidate(field, side)
    slot[label]["value"] = value
    slot[label]["stamp"] = stamp
    return is_near


@inline
def examine_items(field: Array, recent: Array, values: tuple[Array, ...], row: int, source: int, stamp: U32) -> None:
    """Update the streaks of a row's items. Labels alternate, so an item that keeps to one is seen every other time."""
    _, starts, items, lists = values
    for at in range(starts[row], starts[row + 1]):
        if lists[at] != ~source:
            continue
        item = items[at]
        slot = recent[U64(item & (SLOTS - 1))]
        age = U32(stamp - slot["stamp"])
        if slot["item"] == item:
            if age == 0:  # twice in one row
                continue
            slot["streak"] = slot["streak"] + 1 if age == 2 else 0
        elif age > 2 or slot["streak"] == 0:
            slot["streak"] = 1
        else:  # another item's streak holds the slot
            continue
        slot["item"] = item
        slot["stamp"] = stamp
        if slot["streak"] >= field["needed"][0] and not field["due"]:
            make_candidate(field, 0)
            field["item"] = item


@inline
def examine_row(state: ScreeningState, sources: Array, values: tuple[Array, ...], row: int, label: int) -> bool:
    """Show a row to every field. Say whether the next row to examine should come without a gap."""
    stamp = U32(state.progress[0]["examined"] + 2 * MEMORY)  # so that an empty slot is too old to count
    hurry = False
    for at, field in enumerate(state.fields):
        if field["item"] == WHOLE:
            value = value_of(values, row, sources[at], WHOLE)
            hurry |= examine_value(field, state.recent_values[at], value, label, stamp)
        else:
            examine_items(field, state.recent_items[at], values, row, sources[at], stamp)
        hurry |= field["due"] == FULL_DUE and field["click_runs"] >= FULL_DUE - 1  # for a prompt first judgement
    return hurry


@inline
def count_candidates(
    state: ScreeningState, sources: Array, values: tuple[Array, ...], labels: Array, weights: Array, rows: range
) -> bool:
    """Count the rows by each candidate's value and their label. Say whether any candidate is due to be judged."""
    is_due = False
    for at, field in enumerate(state.fields):
        if not field["due"]:
            continue
        counts, multiplier = state.counts[at], U32(2 * field["salt"] + 1)
        last_label = state.progress[0]["last_label"]
        for row in rows:
            label = I64(labels[U64(row)] > 0)
            value = value_of(values, row, sources[at], field["item"])
            bucket = U32(value * multiplier) >> U32(32 - BUCKET_BITS)
            counts[U64(bucket), U64(label)] += weights[U64(row)] > 0
            field["click_runs"] += label > last_label
            last_label = label
        is_due |= field["click_runs"] >= field["due"]
    return is_due


@inline
def next_with_label(labels: Array, weights: Array, row: int, label: int) -> int:
    """The first row from `row` on that has this label, or else the number of rows."""
    while row < len(labels) and ((labels[U64(row)] > 0) != label or weights[U64(row)] <= 0):
        row += 1
    return min(row, len(labels))


@kernel
def screen(
    state: ScreeningState, sources: Array, values: tuple[Array, ...], labels: Array, weights: Array, row: int
) -> tuple[int, bool]:
    """Take in rows from `row` on, until a candidate is due. Give the next row, and whether one is."""
    progress = state.progress[0]
    first = progress["rows"] - row  # the log's number for the batch's row 0
    began, is_due = row, False
    while row < len(labels) and not is_due:
        label = 1 - progress["examined"] % 2
        examined = next_with_label(labels, weights, max(progress["next_row"] - first, row), label)
        start, row = row, min(examined + 1, len(labels))
        any_due = count_candidates(state, sources, values, labels, weights, range(start, row))
        progress["last_label"] = labels[row - 1] > 0
        if examined < len(labels):
            is_due = any_due  # only at an examined row, so that the batches' bounds don't matter
            hurry = examine_row(state, sources, values, examined, label)
            gap = min(SHORTEST_GAP + (first + row) // ROWS_TO_WIDEN, LONGEST_GAP)
            progress["examined"] += 1
            progress["next_row"] = first + row + (0 if hurry or label == 1 else gap)
    clicks = 0
    for at in range(U64(began), U64(row)):
        clicks += labels[at] > 0
    progress["clicks"] += clicks
    progress["rows"] = first + row
    return row, is_due
