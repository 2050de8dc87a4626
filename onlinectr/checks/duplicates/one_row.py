"""The check for `learn_one`, as two recorded calls on a buffer that holds one row's fingerprint."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.duplicates import index
from onlinectr.checks.duplicates.by_id import NEGLIGIBLE, RecentIds
from onlinectr.native.replay import Recording


class OneRowCheck:
    def __init__(self, ids: RecentIds, row: Array, labels: Array) -> None:
        self.ids, self.ring = ids, ids.ring
        self.row, self.labels = row, labels
        self.record()

    def record(self) -> None:
        """The calls hold the index, so they are recorded again whenever that has been replaced."""
        self.table = self.ring.index(room=1)
        self.look_up, self.enter = Recording(), Recording()
        arguments = self.ring.ring, self.table, self.ring.counter, self.row
        self.kind = self.look_up.result_of(index.kind_of, *arguments)
        self.enter(index.add_one, *arguments)

    def is_repeat(self) -> bool:
        if self.ring.index(1) is not self.table:
            self.record()
        self.look_up.replay()
        return self.kind[0] == index.REPEAT

    def add(self) -> None:
        """Once the row that `is_repeat` last saw has been learned."""
        uniqueness = self.ids.uniqueness
        self.enter.replay()
        if self.kind[0] or uniqueness.rows.others >= NEGLIGIBLE:
            uniqueness.add(np.array([self.kind[0]]), self.labels)
