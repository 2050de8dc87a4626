"""How often a value has been seen so far, on a scale of doublings. It pools rare values, which say little alone."""

from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.hashing import hash_of
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch

TOP = 2**23  # float32 counts exactly up to here; commoner values share the last bin


class Counts:
    def __init__(self, fields: Sequence[int], names: Sequence[str], bits: int) -> None:
        self.fields = np.array(fields, np.uint64)
        self.table = np.zeros((len(fields) << bits, 1), np.float32)
        self.bins = np.array([hash_of(name, bin) for name in names for bin in range(24)], np.uint32)

    def hashes(self, values: Array, weights: Array) -> Array:
        """The hashes of floor(log2(1 + count)), from before each row's weight is added to its counts."""
        seen = np.empty((len(values), len(self.fields)), np.float32)
        count(self.table.reshape(len(self.fields), -1), self.fields, values, weights, seen)
        return self.bins.take(np.frexp(1 + seen)[1] + (24 * np.arange(len(self.fields)) - 1))


@kernel
def count(table: Array, fields: Array, hashes: Array, weights: Array, seen: Array) -> None:
    mask = table.shape[1] - 1
    for i in range(len(fields)):
        counts = table[i]
        for r in range(len(hashes)):
            prefetch(counts, hashes[min(r + 16, len(hashes) - 1), fields[i]] & mask)
            slot = hashes[r, fields[i]] & mask
            seen[r, i] = counts[slot]
            if weights[r] > 0:
                counts[slot] = min(counts[slot] + weights[r], TOP)
