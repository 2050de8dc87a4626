"""What becomes of each row. Hold-outs, noise filters and guards all rewrite fates, and keep the rows' order."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch


class Fate(IntEnum):
    TRAINED = 0
    HELD_OUT = 1
    SKIPPED = 2
    REJECTED = 3


class Routed(NamedTuple):
    batch: Batch
    fates: Array  # uint8 [rows]

    @classmethod
    def of(cls, batch: Batch, fate: Fate = Fate.TRAINED) -> "Routed":
        """Every sound row bound for `fate`."""
        fates = np.full(len(batch), fate, np.uint8)
        fates[list(batch.faults)] = Fate.REJECTED
        return cls(batch, fates)

    def mask(self, fate: Fate) -> Array:
        return self.fates == fate.value  # numpy would widen every byte to compare it with an enum

    def count(self, fate: Fate) -> int:
        return int(np.count_nonzero(self.mask(fate)))

    def rows(self, fate: Fate) -> Batch:
        mask = self.mask(fate)
        return self.batch if mask.all() else self.batch[np.flatnonzero(mask)]

    def divert(self, rows: Array, fate: Fate) -> "Routed":
        """The same rows, with those under the mask that were to be trained on bound for `fate` instead."""
        return Routed(self.batch, np.where(rows & self.mask(Fate.TRAINED), np.uint8(fate), self.fates))


class RowCounts:
    def __init__(self) -> None:
        self.counts = np.zeros(len(Fate), np.int64)

    def add(self, routed: Routed) -> None:
        self.counts += [routed.count(fate) for fate in Fate]

    def summary(self) -> dict[str, int]:
        return {"read": int(self.counts.sum())} | {fate.name.lower(): int(self.counts[fate]) for fate in Fate}
