"""`--count`: how often a value has been seen, binned as floor(log2(1 + count)). Rare values share a weight.

The counts are those at the start of the current horizon. Counts that were up to date would tell a row's position within
its request or session, which a frozen model can't know.
"""

from typing import TYPE_CHECKING

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.hashing import hash_of
from onlinectr.model.features.transform import Describe, Entry, ModelField, Transform, column_fields, find_field
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch

if TYPE_CHECKING:
    from onlinectr.model.graph.graph_features import GraphFeatures

BINS = 24
MAX_COUNT = 2 ** (BINS - 1)  # float32 counts exactly up to here; commoner values share the last bin


class Counts(Transform):
    def prepare(self) -> list[ModelField]:
        known = column_fields(self.schema)
        counted = sorted({find_field(column, known, "--count") for column in self.options.count})
        fields = [self.field(self.earlier[at].column, "count") for at in counted]
        self.counted = np.array(counted, np.uint64)
        self.table = np.zeros((len(fields), self.mask + 1), np.float32)
        self.snapshot = self.table if self.options.fresh else np.zeros(self.table.shape, np.float32)
        self.bins = np.array([[hash_of(field.name, bin) for bin in range(BINS)] for field in fields], np.uint32)
        return fields

    def hashes(self, batch: Batch, weights: Array) -> Array:
        seen = np.empty((len(batch), len(self.fields)), np.float32)
        count(self.table, self.snapshot, self.counted, batch.hashes, weights, seen)
        return self.bins.take(np.frexp(1 + seen)[1] + (BINS * np.arange(len(self.fields)) - 1))

    def end_epoch(self, slots: Array | slice) -> None:
        slots = slots if isinstance(slots, slice) else slots & self.mask
        self.snapshot[:, slots] = self.table[:, slots]

    def arrays(self) -> dict[str, Array]:
        return {"counts": self.table.reshape(-1, 1), "counts_snapshot": self.snapshot.reshape(-1, 1)}

    def rewind(self) -> None:
        self.table[:] = self.snapshot[:] = 0

    def export(self, i: int) -> Entry:
        slots = np.flatnonzero(counts := self.snapshot[i])
        return super().export(i) | {"of": self.counted[i], "slots": slots, "bins": np.frexp(1 + counts[slots])[1] - 1}

    def add_to_graph(self, features: "GraphFeatures") -> None:
        for field, counts, hashes in zip(self.counted, self.snapshot, self.bins, strict=True):
            slots = features.slots(features.hashes_of(np.array([field])))
            bins = slots.look_up((np.frexp(1 + counts)[1] - 1).astype(np.uint8))
            features.add(1, bins.look_up(hashes.astype(np.int64)))

    def describer(self, i: int, rows: Batch) -> Describe:
        names = ["never seen", *(f"seen {2**bin - 1:,} to {2 ** (bin + 1) - 2:,} times" for bin in range(1, BINS))]
        return lambda row, slot: names[np.argmax(self.bins[i] & self.mask == slot)]


@kernel
def count(table: Array, snapshot: Array, fields: Array, hashes: Array, weights: Array, seen: Array) -> None:
    """Write each row's counts in the snapshot to `seen`, then add its weight to those in the table."""
    mask = table.shape[1] - 1
    for i in range(len(fields)):
        counts, known = table[i], snapshot[i]
        for r in range(len(hashes)):
            later = hashes[min(r + 16, len(hashes) - 1), fields[i]] & mask
            prefetch(counts, later)
            prefetch(known, later)
            slot = hashes[r, fields[i]] & mask
            seen[r, i] = known[slot]
            if weights[r] > 0:
                counts[slot] = min(counts[slot] + weights[r], MAX_COUNT)
