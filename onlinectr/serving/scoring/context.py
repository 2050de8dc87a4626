"""Gives candidates the context's features, so that the context is encoded only once for each request."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch, Lists
from onlinectr.logs.encoding.encoder import BIN, HOUR, LOOSE_BIN, LOOSE_HOUR, SKIP
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.replay import Run


def for_present(plan: EncodingPlan, present: Array, run: Run) -> EncodingPlan:
    """A plan that skips the columns that no row has a key for. `present` is as for `place_rows`."""
    steps = plan.recipe.steps.copy()
    run(skip_steps, plan.recipe.steps, present[-1], steps)
    return replace(plan, recipe=plan.recipe._replace(steps=steps))


def inherit(batch: Batch, context: Batch, plan: EncodingPlan, present: Array, run: Run) -> Batch:
    """The rows, with the context's value wherever they have no key."""
    own, shared = ((rows.hashes, rows.numbers, rows.times) for rows in (batch, context))
    run(inherit_fields, plan.recipe.steps, present, shared, own)
    if not (batch.lists and context.lists):
        return batch
    lists = Lists.unfilled(len(batch), len(batch.lists.hashes) + len(batch) * len(context.lists.hashes))
    columns = np.append(plan.lists["column"], plan.text["column"])
    run(inherit_items, columns, present, context.lists.arrays(), batch.lists.arrays(), lists.arrays())
    return replace(batch, lists=lists)


@kernel
def skip_steps(steps: Array, present: Array, out: Array) -> None:
    for at in range(len(steps)):
        out[at].kind = steps[at].kind if present[steps[at].column] else SKIP


@kernel
def inherit_fields(steps: Array, present: Array, context: tuple[Array, ...], out: tuple[Array, ...]) -> None:
    shared_hashes, shared_numbers, shared_times = context
    hashes, numbers, times = out
    for step in steps:
        column, field, number = U64(step.column), U64(step.field), U64(step.number)
        hashed = shared_hashes[0, field]
        for r in range(U64(len(hashes))):
            hashes[r, field] = hashes[r, field] if present[r, column] else hashed
        if step.kind in (BIN, LOOSE_BIN):
            for r in range(len(hashes)):
                numbers[r, number] = numbers[r, number] if present[r, column] else shared_numbers[0, number]
        if step.kind in (HOUR, LOOSE_HOUR):
            for r in range(len(hashes)):
                times[r] = times[r] if present[r, column] else shared_times[0]


@kernel
def inherit_items(columns: Array, present: Array, context: tuple, own: tuple, out: tuple) -> None:
    """The last three are the arrays of `Lists`, and `columns` has each list's place among the cells."""
    shared_starts, own_starts, starts = context[0], own[0], out[0]
    count = starts[0] = 0
    for r in range(len(own_starts) - 1):
        own_at = own_starts[r]
        shared_at = 0
        for owner in range(len(columns)):
            has_own = present[r, columns[owner]]
            count, own_at = _take(own, own_at, own_starts[r + 1], owner, has_own, out, count)
            count, shared_at = _take(context, shared_at, shared_starts[1], owner, not has_own, out, count)
        starts[r + 1] = count


@inline
def _take(items: tuple, at: int, end: int, owner: int, wanted: bool, out: tuple, count: int) -> tuple[int, int]:
    """Go past one list's items, and copy them if they are wanted. Returns the new `count` and `at`."""
    _, hashes, owners, values = items
    _, out_hashes, out_owners, out_values = out
    while at < end and owners[at] == owner:
        if wanted:
            out_hashes[count] = hashes[at]
            out_owners[count] = owner
            out_values[count] = values[at]
            count += 1
        at += 1
    return count, at
