"""Multi-valued and text columns: one feature for each item or token.

Each of n items has the value 1 / sqrt(n), for unit length. In a sparse column, it has the value that the log gives it.
"""

import math
import re

import numpy as np

from onlinectr.batch import Array, Batch, Lists, cells_of
from onlinectr.encoding.sparse import feature_names
from onlinectr.encoding.tokens import tokens_of
from onlinectr.features.examples import Examples
from onlinectr.features.transform import Describe, Draft, Entry, ModelField, Transform
from onlinectr.hashing import hash_of
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run

ITEM = re.compile(rb"""[^,;|"'\[\]{}]+""")


class ListItems(Transform):
    def prepare(self) -> list[ModelField]:
        self.sparse = np.array([column in self.schema.sparse for column in self.schema.lists], bool)
        lists = [ModelField(c, self.schema.title(c), "list", c, multi_valued=True) for c in self.schema.multi]
        return lists + [self.field(column, "token")._replace(multi_valued=True) for column in self.schema.text]

    def measure(self, batch: Batch, sizes: Array, run: Run) -> None:
        run(add_items, arrays_of(batch)[0], sizes)

    def write(self, draft: Draft, run: Run) -> None:
        if draft.examples.step:
            field = 1 + len(self.earlier)
            run(write_items, draft.examples, draft.cursors, field, self.mask, self.sparse, arrays_of(draft.batch))

    def export(self, i: int) -> Entry:
        column = self.fields[i].column
        if self.fields[i].kind == "token":
            return super().export(i) | {"stop_words": self.schema.stop_words[column]}
        if column in self.schema.sparse:
            return super().export(i) | {"kind": "sparse"}
        separator = self.schema.separators.get(column)
        return super().export(i) | {"spaced": separator == " ", "carets": separator == "^"}

    def describer(self, i: int, rows: Batch) -> Describe:
        def describe(row: int, slot: int) -> str:
            cell = cells_of(rows).cell(row, self.fields[i].column)
            items = [item for piece in ITEM.findall(cell) for item in (piece.strip(), *re.split(rb"[\s^]", piece))]
            items = tokens_of(cell) if self.fields[i].kind == "token" else items
            found = (item for item in items if hash_of(self.fields[i].name, item) & self.mask == slot)
            return next(found, b"(an item)").decode(errors="backslashreplace")

        def describe_feature(row: int, slot: int) -> str:
            features = feature_names(cells_of(rows).cell(row, self.fields[i].column), self.fields[i].name)
            return next((name for name, hashed in features if hashed & self.mask == slot), "(a feature)")

        return describe_feature if self.fields[i].column in self.schema.sparse else describe


def arrays_of(batch: Batch) -> tuple[Array, ...]:
    lists = batch.lists or Lists.empty(len(batch))
    return lists.starts, lists.hashes, lists.columns, lists.values


@kernel
def add_items(starts: Array, sizes: Array) -> None:
    for r in range(len(sizes)):
        sizes[r] += starts[r + 1] - starts[r]


@kernel
def write_items(out: Examples, cursors: Array, field: int, mask: int, sparse: Array, items: tuple) -> None:
    starts, hashes, columns, values = items
    for r in range(len(starts) - 1):
        shift, first = cursors[r] - starts[r], starts[r]
        cursors[r] += starts[r + 1] - starts[r]
        for end in range(starts[r] + 1, starts[r + 1] + 1):
            if end == starts[r + 1] or columns[end] != columns[first]:
                scale = 1 if sparse[columns[first]] else 1 / math.sqrt(end - first)
                for i in range(first, end):
                    out.slots[shift + i] = hashes[i] & mask
                    out.values[shift + i] = values[i] * scale
                    out.fields[shift + i] = field + columns[i]
                first = end
