"""The check for `learn_one`, as two recorded calls on a buffer that holds one row's fingerprint."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.check import FollowUp, StaleRecording
from onlinectr.checks.duplicates import index
from onlinectr.checks.duplicates.by_id import NEGLIGIBLE, RecentIds
from onlinectr.native.replay import Recording


class OneRowCheck:
    """`is_repeat` looks the row up. The call in `run` adds it, once it has been learned."""

    def __init__(self, ids: RecentIds, row: Array, labels: Array, run: Recording) -> None:
        self.ring, self.uniqueness = ids.ring, ids.uniqueness
        self.labels = labels
        self.table = self.ring.index(room=1)
        arguments = self.ring.ring, self.table, self.ring.counter, row
        look_up = Recording()
        self.kind = look_up.result_of(index.kind_of, *arguments)
        self.look_up = look_up.replay
        run(index.add_one, *arguments)
        self.is_evidence = np.zeros(1, bool).data  # whether the row can change `uniqueness`
        self.follow_up = FollowUp(self.is_evidence, False, self.add_evidence)

    def is_repeat(self) -> bool:
        if self.ring.index(1) is not self.table:
            raise StaleRecording
        self.look_up()
        kind = self.kind[0]
        self.is_evidence[0] = kind != index.NEW or self.uniqueness.rows.others >= NEGLIGIBLE
        return kind == index.REPEAT

    def add_evidence(self) -> None:
        self.uniqueness.add(np.array([self.kind[0]]), self.labels)
