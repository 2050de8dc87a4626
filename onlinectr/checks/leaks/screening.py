"""The kernel of the leak detector, which picks out the few columns that are worth counting.

It examines a click and the next non-click every so many rows, and remembers each field's recent values for each label.
A field becomes a candidate after a run of clicks with values that no recent non-click had, unbroken by a non-click
with such a value; or the same with the labels exchanged. Every row of a candidate is then counted by value and label.

A list or a text also has a field for one of its items, whose value is whether the row has that item. It becomes a
candidate once some item has been in every recent row of one label, and in none of the other.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import U32, U64, inline, kernel

# The rows between two examined pairs. The gap widens as the log grows, and closes while a run is under way.
SHORTEST_GAP, LONGEST_GAP, ROWS_TO_WIDEN = 48, 512, 2048
MEMORY = 256  # the examined rows for which a value is remembered
SLOTS, BUCKET_BITS = 128, 10
ROWS, CLICKS, NEXT_ROW, EXAMINED, LAST_LABEL = range(5)  # of the detector's totals

# A field's state. RUN and NEEDED have an entry for each label.
RUN, NEEDED = 0, 2
DUE = 4  # for a candidate, the runs of clicks at which it is next judged; else 0
RUNS, SALT, MASKED, HITS, JUDGED_CLICKS, ITEM = range(5, 11)
WHOLE = -1  # the ITEM of a field that isn't for one item
FIRST_DUE, FULL_DUE = 1, 12  # a candidate may be suspected at the first, and cleared at the second
LAST_STEPS = 8  # a run is under way once it is so near to what is needed


@inline
def value_of(values: tuple[Array, ...], row: int, source: int, item: int) -> U32:
    """A field's hash or, for a negative `source`, a hash of that row's list `~source`: whole, or only its `item`."""
    hashes, starts, items, lists = values
    if source >= 0:
        return hashes[U64(row), U64(source)]
    total = U32(0)
    for at in range(starts[row], starts[row + 1]):
        total = U32(total + items[at] * U32((lists[at] == ~source) & ((item == WHOLE) | (item == items[at]))))
    return total


@inline
def examine(own: Array, slot: Array, value: U32, label: int, stamp: U32) -> int:
    """Update a field's runs, and give the steps that the nearer has to go. A slot has a value and a stamp by label."""
    steps = LAST_STEPS + 1
    for side in range(2):
        novel = (slot[2 * side] != value) | (U32(stamp - slot[2 * side + 1]) > MEMORY)
        own[RUN + side] = own[RUN + side] * (not novel) if side == label else own[RUN + side] + novel
        if not own[DUE]:
            steps = min(steps, own[NEEDED + side] - own[RUN + side])
            if steps <= 0:  # a sound column that keeps coming up needs a longer run each time
                own[DUE], own[NEEDED + side] = FIRST_DUE, own[NEEDED + side] * 3 // 2
    slot[U64(2 * label)], slot[U64(2 * label + 1)] = value, stamp
    return steps


@inline
def examine_items(own: Array, slots: Array, values: tuple[Array, ...], row: int, source: int, stamp: U32) -> None:
    """A slot has an item, its last stamp, and its run. Labels alternate, so a run's stamps are two apart."""
    _, starts, items, lists = values
    for at in range(starts[row], starts[row + 1]):
        slot = slots[U64(items[at] & (SLOTS - 1))]
        gap, is_known = U32(stamp - slot[1]), slot[0] == items[at]
        if lists[at] == ~source and (gap > 2 or (gap > 0 if is_known else slot[2] == 0)):
            slot[0], slot[1], slot[2] = items[at], stamp, (slot[2] + 1) * (gap == 2) if is_known else 1
            if slot[2] >= own[NEEDED] and not own[DUE]:
                own[DUE], own[NEEDED], own[ITEM] = FIRST_DUE, own[NEEDED] * 3 // 2, items[at]


@kernel
def screen(
    state: tuple[Array, ...], sources: Array, values: tuple[Array, ...], labels: Array, weights: Array, row: int
) -> tuple[int, bool]:
    """Take in rows from `row` on, until a candidate is due. Give the next row, and whether one is."""
    totals, fields, recent, counts = state
    first, began, due = totals[ROWS] - row, row, False
    while row < len(labels) and not due:
        start, label, steps = row, (totals[EXAMINED] + 1) & 1, LAST_STEPS + 1
        row = min(max(totals[NEXT_ROW] - first, row), len(labels))
        while row < len(labels) and ((labels[U64(row)] > 0) != label or weights[U64(row)] <= 0):
            row += 1
        found, row = row < len(labels), min(row + 1, len(labels))
        for field in range(len(fields)):
            own, last = fields[field], totals[LAST_LABEL]
            for at in range(start, row if own[DUE] else start):
                clicked = np.int64(labels[U64(at)] > 0)
                value = value_of(values, at, sources[field], own[ITEM])
                bucket = U32(value * U32(2 * own[SALT] + 1)) >> U32(32 - BUCKET_BITS)
                counts[U64(field << BUCKET_BITS | bucket), U64(clicked)] += weights[U64(at)] > 0
                own[RUNS], last = own[RUNS] + (clicked > last), clicked
            if found:  # candidates are judged only here, so that no batch's bounds matter
                due |= 0 < own[DUE] <= own[RUNS]
                slots, stamp = recent[field * SLOTS :], U32(totals[EXAMINED] + 2 * MEMORY)
                if own[ITEM] == WHOLE:
                    value = value_of(values, row - 1, sources[field], WHOLE)
                    steps = min(steps, examine(own, slots[U64(value & (SLOTS - 1))], value, label, stamp))
                else:
                    examine_items(own, slots, values, row - 1, sources[field], stamp)
                steps *= (own[DUE] != FULL_DUE) | (own[RUNS] < FULL_DUE - 1)  # so that a first judgement is prompt
        totals[LAST_LABEL] = labels[row - 1] > 0
        if found:
            gap = min(SHORTEST_GAP + (first + row) // ROWS_TO_WIDEN, LONGEST_GAP) * (steps > LAST_STEPS)
            totals[EXAMINED], totals[NEXT_ROW] = totals[EXAMINED] + 1, first + row + gap * (1 - label)
    clicks = 0
    for at in range(U64(began), U64(row)):
        clicks += labels[at] > 0
    totals[ROWS], totals[CLICKS] = first + row, totals[CLICKS] + clicks
    return row, due
