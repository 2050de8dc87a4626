"""Each row's status. Hold-outs, noise filters and the guard change statuses, and never drop or reorder rows."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch


class Status(IntEnum):
    TRAINED = 0
    HELD_OUT = 1
    SKIPPED = 2
    REJECTED = 3


class Routed(NamedTuple):
    batch: Batch
    statuses: Array  # uint8 [rows]

    @classmethod
    def of(cls, batch: Batch, status: Status = Status.TRAINED) -> "Routed":
        """The rows with this status, except those that are bad or have no label yet."""
        statuses = np.full(len(batch), Status.SKIPPED if batch.pending else status, np.uint8)
        if batch.faults:
            statuses[list(batch.faults)] = Status.REJECTED
        return cls(batch, statuses)

    def mask(self, status: Status) -> Array:
        return self.statuses == status.value  # numpy would widen every byte to compare it with an enum

    def count(self, status: Status) -> int:
        return int(np.count_nonzero(self.mask(status)))

    def rows(self, status: Status) -> Batch:
        return self.batch if self.count(status) == len(self.statuses) else self.batch[np.flatnonzero(self.mask(status))]

    def part(self, rows: slice) -> "Routed":
        return Routed(self.batch[rows], self.statuses[rows])

    def divert(self, rows: Array, status: Status) -> "Routed":
        """The same batch, with this status for the training rows under the mask."""
        return Routed(self.batch, np.where(rows & self.mask(Status.TRAINED), np.uint8(status), self.statuses))


class RowCounts:
    def __init__(self) -> None:
        self.counts = np.zeros(len(Status), np.int64)

    def add(self, routed: Routed) -> None:
        if np.count_nonzero(routed.statuses):
            self.counts += [routed.count(status) for status in Status]
        else:
            self.counts[Status.TRAINED.value] += len(routed.statuses)

    def summary(self) -> dict[str, int]:
        return {"read": int(self.counts.sum())} | {status.name.lower(): int(self.counts[status]) for status in Status}
