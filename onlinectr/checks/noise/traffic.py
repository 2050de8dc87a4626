"""Counts the clicks and trials of each value of each field, for the usual rows and for the rows under suspicion."""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import I64, U64, inline

# A table has an entry for each field and each bucket of its hashed values. It is filled from two samples of the rows,
# one for the trials and one for the clicks, whose stride grows with the number of rows that they have taken.
COUNTS = np.dtype([("trials", np.float32), ("clicks", np.float32)])
SAMPLER = np.dtype([("next", np.int64), ("taken", np.int64)])  # the number of the next row, and the rows so far
SAMPLES_PER_STRIDE, LONGEST_STRIDE = 1024, 64
MOST_BUCKETS, MOST_CELLS = 256, 1 << 15

# How often a field's value changes from one row to the next, in a sample of such pairs. A date's seldom does.
RUNS = np.dtype([("first_value", np.uint32), ("changes", np.int64), ("pairs", np.int64)])
PAIR_STRIDE, MOST_PAIRS = 251, 4096


class ClickRows(NamedTuple):
    """What the change detector reads of a batch."""

    hashes: Array
    clicks: Array
    trials: Array  # 0 for a row that doesn't count
    times: Array


def buckets_for(fields: int) -> int:
    """A power of two, from 16 to `MOST_BUCKETS`, that keeps a table within `MOST_CELLS` if it can."""
    buckets = MOST_BUCKETS
    while buckets > 16 and buckets * fields > MOST_CELLS:
        buckets //= 2
    return buckets


@inline
def add_sample(sums: Array, sampler: Array, amounts: Array, hashes: Array, first: int, start: int, stop: int) -> None:
    """Add a sample of `amounts[start:stop]` to the sums of the rows' values. `first` is the log's number for row 0."""
    fields, buckets = sums.shape
    row = max(sampler["next"] - first, start)
    taken = sampler["taken"]
    while row < stop:
        stride = min(1 + taken // SAMPLES_PER_STRIDE, LONGEST_STRIDE)
        # A step is random about the stride, so that it doesn't keep time with lists of a fixed length.
        random_16_bits = (first + row) * 40503 & 0xFFFF
        step = 1 + (random_16_bits * (2 * stride - 1) >> 16)
        amount = amounts[U64(row)]
        if amount > 0:
            taken += 1
            for field in range(U64(fields)):
                sums[field, U64(hashes[U64(row), field] & (buckets - 1))] += amount * step
        row += step
    sampler["next"] = first + row
    sampler["taken"] = taken


@inline
def count_rows(table: Array, samplers: Array, rows: ClickRows, first: int, start: int, stop: int) -> None:
    of_trials, of_clicks = samplers[0], samplers[1]
    add_sample(table["trials"], of_trials, rows.trials, rows.hashes, first, start, stop)
    add_sample(table["clicks"], of_clicks, rows.clicks, rows.hashes, first, start, stop)


@inline
def count_runs(runs: Array, hashes: Array, first: int, start: int, stop: int) -> None:
    """Compare each `PAIR_STRIDE`th row with the next. A pair may begin in one call, and end in the following one."""
    earliest = start - 1
    for row in range(earliest + -(first + earliest) % PAIR_STRIDE, stop, PAIR_STRIDE):
        for field, run in enumerate(runs):
            if run["pairs"] == MOST_PAIRS:
                continue
            if row >= start:
                run["first_value"] = hashes[row, field]
            if row + 1 < stop:
                run["changes"] += I64(hashes[row + 1, field] != run["first_value"])
                run["pairs"] += 1


@inline
def scale_counts(table: Array, factor: float) -> None:
    for field in table:
        for counts in field:
            counts["trials"] *= factor
            counts["clicks"] *= factor


@inline
def clear(table: Array, samplers: Array) -> None:
    scale_counts(table, 0.0)
    for sampler in samplers:
        sampler["next"] = sampler["taken"] = 0


def add_table(total: Array, table: Array) -> None:
    total["trials"] += table["trials"]
    total["clicks"] += table["clicks"]
