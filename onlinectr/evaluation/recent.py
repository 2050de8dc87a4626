"""The figures of the latest rows alone."""

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.evaluation.metrics import Tally


class Recent:
    """A ring of the last `size` rows' predictions, labels and weights. `kept` is an earlier one's `rows()`."""

    def __init__(self, size: int, kept: Array | None = None) -> None:
        self.ring = np.zeros((3, size), np.float32)
        self.seen = 0
        if kept is not None:
            self.put(*kept)

    def add(self, batch: Batch, probabilities: Array) -> None:
        self.put(probabilities, batch.labels, batch.weights)

    def put(self, *columns: Array) -> None:
        size = self.ring.shape[1]
        count, at = min(len(columns[0]), size), self.seen % size
        before_turn = min(count, size - at)
        for ring, column in zip(self.ring, columns, strict=True):
            latest = column[len(column) - count :]
            ring[at : at + before_turn], ring[: count - before_turn] = latest[:before_turn], latest[before_turn:]
        self.seen += count

    def rows(self) -> Array:
        """float32 [3, rows], the oldest first."""
        return np.roll(self.ring[:, : self.seen], -self.seen, axis=1) if self.seen else self.ring[:, :0]

    def tally(self) -> Tally:
        tally = Tally()
        tally.add(*map(np.ascontiguousarray, self.rows()))
        return tally
