"""The kernel of the leak detector, which picks out the few columns that are worth counting.

It examines a click and the next non-click every so many rows, and remembers each field's recent values for each label.
A field becomes a candidate after a run of clicks with values that no recent non-click had, unbroken by a non-click
with such a value; or the same with the labels exchanged. Every row of a candidate is then counted by value and label.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import U32, inline, kernel

GAP, MEMORY = 48, 128  # the rows between two examined pairs, and the pairs for which a value is remembered
SLOTS, BUCKET_BITS = 128, 10
ROWS, CLICKS, NEXT_ROW, EXAMINED, LAST_LABEL = range(5)  # of the detector's totals

# A field's state. RUN and NEEDED have an entry for each label.
RUN, NEEDED = 0, 2
DUE = 4  # for a candidate, the runs of clicks at which it is next judged; else 0
RUNS, SALT, MASKED, HITS, JUDGED_CLICKS = range(5, 10)
FIRST_DUE = 16


@inline
def value_of(values: tuple[Array, ...], row: int, source: int) -> U32:
    """A field's hash or, for a negative `source`, a hash of all that row's items in the list `~source`."""
    hashes, starts, items, lists = values
    if source >= 0:
        return hashes[row, source]
    total = U32(0)
    for at in range(starts[row], starts[row + 1]):
        total = U32(total + items[at] * U32(lists[at] == ~source))
    return total


@kernel
def screen(
    state: tuple[Array, ...], sources: Array, values: tuple[Array, ...], labels: Array, weights: Array, row: int
) -> tuple[int, bool]:
    """Take in rows from `row` on, until a candidate is due. Give the next row, and whether one is."""
    totals, fields, recent, counts = state
    first, due = totals[ROWS] - row, False
    while row < len(labels) and not due:
        start, label = row, (totals[EXAMINED] + 1) % 2
        row = min(max(totals[NEXT_ROW] - first, row), len(labels))
        while row < len(labels) and ((labels[row] > 0) != label or weights[row] <= 0):
            row += 1
        found, row = row < len(labels), min(row + 1, len(labels))
        # Candidates are judged only after an examined row, which depends on no batch's bounds.
        for field in range(len(fields)):
            own = fields[field]
            if own[DUE]:
                last = totals[LAST_LABEL]
                for at in range(start, row):
                    clicked, salted = labels[at] > 0, U32(value_of(values, at, sources[field]) * U32(2 * own[SALT] + 1))
                    counts[field << BUCKET_BITS | salted >> (32 - BUCKET_BITS), np.int64(clicked)] += weights[at] > 0
                    own[RUNS], last = own[RUNS] + (clicked > last), clicked
                due |= found and own[RUNS] >= own[DUE]
            if found:
                value, stamp = value_of(values, row - 1, sources[field]), U32(totals[EXAMINED] + 4 * MEMORY)
                slot = recent[field * SLOTS + value % SLOTS]  # a value and its stamp, for each label
                for other in range(2):
                    novel = (slot[2 * other] != value) | (U32(stamp - slot[2 * other + 1]) > 2 * MEMORY)
                    own[RUN + other] = own[RUN + other] * (not novel) if other == label else own[RUN + other] + novel
                    if own[RUN + other] >= own[NEEDED + other] and not own[DUE]:
                        own[DUE], own[NEEDED + other] = FIRST_DUE, own[NEEDED + other] * 3 // 2
                slot[2 * label], slot[2 * label + 1] = value, stamp
        clicks = 0
        for at in range(np.uint64(start), np.uint64(row)):
            clicks += labels[at] > 0
        totals[ROWS], totals[CLICKS], totals[LAST_LABEL] = first + row, totals[CLICKS] + clicks, labels[row - 1] > 0
        if found:
            totals[EXAMINED], totals[NEXT_ROW] = totals[EXAMINED] + 1, first + row + GAP * (1 - label)
    return row, due
