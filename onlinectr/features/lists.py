"""Multi-valued columns: one feature for each item.

Each of n items has the value 1 / sqrt(n), for unit length. In a sparse column, it has the value that the log gives it.
"""

import math
import re

import numpy as np

from onlinectr.batch import Array, Batch, cells_of
from onlinectr.features.examples import Examples
from onlinectr.features.transform import Describe, Entry, ModelField, Transform
from onlinectr.hashing import hash_of
from onlinectr.native.jit import kernel

ITEM = re.compile(rb"""[^,;|"'\[\]{}]+""")


class ListItems(Transform):
    def prepare(self) -> list[ModelField]:
        self.sparse = np.array([column in self.schema.sparse for column in self.schema.multi], bool)
        return [ModelField(c, self.schema.title(c), "list", c, multi_valued=True) for c in self.schema.multi]

    def sizes(self, batch: Batch) -> int | Array:
        return np.diff(batch.lists.starts) if batch.lists and len(batch.lists.hashes) else 0

    def write(self, examples: Examples, offsets: int | Array, batch: Batch, hashes: Array, weights: Array) -> None:
        if (lists := batch.lists) and len(lists.hashes):
            at, field = examples.starts + offsets, 1 + len(self.earlier)
            items = lists.starts, lists.hashes, lists.columns, lists.values
            write_items(examples, at, field, self.mask, self.sparse, items)

    def export(self, i: int) -> Entry:
        return super().export(i) | {"spaced": self.fields[i].column in self.schema.spaced}

    def describer(self, i: int, rows: Batch) -> Describe:
        def describe(row: int, slot: int) -> str:
            pieces = ITEM.findall(cells_of(rows).cell(row, self.fields[i].column))
            items = (item for piece in pieces for item in (piece.strip(), *piece.split()))
            found = (item for item in items if hash_of(self.fields[i].name, item) & self.mask == slot)
            return next(found, b"(an item)").decode(errors="backslashreplace")

        return describe


@kernel
def write_items(out: Examples, at: Array, field: int, mask: int, sparse: Array, items: tuple[Array, ...]) -> None:
    starts, hashes, columns, values = items
    for r in range(len(starts) - 1):
        shift, first = at[r] - starts[r], starts[r]
        for end in range(starts[r] + 1, starts[r + 1] + 1):
            if end == starts[r + 1] or columns[end] != columns[first]:
                scale = 1 if sparse[columns[first]] else 1 / math.sqrt(end - first)
                for i in range(first, end):
                    out.slots[shift + i] = hashes[i] & mask
                    out.values[shift + i] = values[i] * scale
                    out.fields[shift + i] = field + columns[i]
                first = end
