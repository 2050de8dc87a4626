"""Records where a plain `fit` stopped learning, so that `--follow` can continue from there.

The place is known by the rows that lead up to it, and not by a file: they may have come from a pipe or an archive.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np

from onlinectr.batch import Array, Batch, Place
from onlinectr.model import Model
from onlinectr.routing import Routed, Status
from onlinectr.training import Callback, Step, Summary

ROWS = 256


def fingerprints(batch: Batch) -> Array:
    """A number for each valid row. Labels are left out, since a joined log has none of its own."""
    sums = batch.hashes.sum(axis=1, dtype=np.uint64) ^ np.nan_to_num(batch.times).view(np.uint64)
    return sums[batch.valid()]


class Handover(Callback):
    def __init__(self, learned: Iterable[Status]) -> None:
        self.learned = tuple(learned)
        self.recent: deque[Routed] = deque()
        self.leading: list[Routed] = []  # those that were recent at the last row learned

    def trained(self, step: Step) -> None:
        routed = step.routed
        if len(routed.batch) == len(routed.batch.faults):
            return
        while sum(len(one.batch) - len(one.batch.faults) for one in list(self.recent)[1:]) >= ROWS:
            self.recent.popleft()
        self.recent.append(routed)
        if any(map(routed.count, self.learned)):
            self.leading = list(self.recent)

    def finish(self, model: Model, summary: Summary) -> None:
        *earlier, last = self.leading
        stop = np.flatnonzero(np.isin(last.statuses, self.learned))[-1] + 1
        batches = *(one.batch for one in earlier), last.batch[:stop]
        model.extras["bookmark"] = np.concatenate([fingerprints(batch) for batch in batches])[-ROWS:]


def find(bookmark: Array, batches: Iterable[Batch]) -> tuple[Place, int] | None:
    """A place before the saved rows' end, and the next line. None unless those rows occur exactly once."""
    run = bookmark[:-1]  # the last row may have been half written when it was read
    before, place, found = bookmark[:0], Place(), None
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
