"""Finds where a model of format 1 stopped learning. In place of a record of files, it has hashes of its last rows."""

from collections.abc import Iterable

import numpy as np

from onlinectr.batch import Array, Batch, Place
from onlinectr.support.saved import SavedComponents

LAST_ROWS = "last_rows"  # their entry among a migrated model's components


def take_last_rows(saved: SavedComponents) -> Array | None:
    """The hashes, which are of no more use once the model has a record of files."""
    return saved.take(LAST_ROWS).get("hashes")


def fingerprints(batch: Batch) -> Array:
    """A number for each valid row. Labels are left out, since a joined log has none of its own."""
    sums = batch.hashes.sum(axis=1, dtype=np.uint64) ^ np.nan_to_num(batch.times).view(np.uint64)
    return sums[batch.valid()]


def find(last_rows: Array, batches: Iterable[Batch]) -> tuple[Place, int] | None:
    """A place before the saved rows' end, and the next line. None unless those rows occur exactly once."""
    run = last_rows[:-1]  # the last row may have been half written when it was read
    before, place, found = last_rows[:0], Place(), None
    for batch in batches if len(run) else ():
        prints = np.concatenate([before, fingerprints(batch)])
        for first in np.flatnonzero(prints[: max(len(prints) - len(run), 0)] == run[0]):
            if np.array_equal(prints[first : first + len(run)], run):
                if found:
                    return None
                row = np.flatnonzero(batch.valid())[first + len(run) - len(before)]
                found = place, int(np.append(batch.lines, batch.end.line + 1)[row + 1])
        before, place = prints[-len(run) :], batch.end
    return found
