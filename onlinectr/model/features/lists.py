"""Multi-valued and text columns: one feature for each item or token.

Each of n items has the value 1 / sqrt(n), for unit length. In a sparse column, it has the value x that the log gives
it. Under a head, one past ±1 becomes ±(1 + ln |x|), so that a raw count doesn't swamp the row's other features.
"""

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from onlinectr.batch import Array, Batch, Lists, cells_of
from onlinectr.logs.encoding.sparse_cells import feature_names
from onlinectr.logs.encoding.tokens import tokens_of
from onlinectr.logs.hashing import hash_of
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.transform import Describe, Draft, Entry, ModelField, Transform
from onlinectr.native.jit import U32, U64, kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, copy_masked, load, store

if TYPE_CHECKING:
    from onlinectr.model.graph.graph_features import GraphFeatures

ITEM = re.compile(rb"""[^,;|"'\[\]{}]+""")
UNIT_LENGTH, AS_GIVEN, COMPRESSED = range(3)  # how the values of a column's items are scaled


class ListItems(Transform):
    def prepare(self) -> list[ModelField]:
        sparse = COMPRESSED if self.options.mixed else AS_GIVEN
        self.scalings = np.array(
            [sparse if c in self.schema.sparse else UNIT_LENGTH for c in self.schema.lists], np.uint8
        )
        lists = [ModelField(c, self.schema.title(c), "list", c, multi_valued=True) for c in self.schema.multi]
        return lists + [self.field(column, "token")._replace(multi_valued=True) for column in self.schema.text]

    def measure(self, batch: Batch, sizes: Array, run: Run) -> None:
        run(add_items, arrays_of(batch)[0], sizes)

    def write(self, draft: Draft, run: Run) -> None:
        if draft.examples.step:
            field = 1 + len(self.earlier)
            run(write_items, draft.examples, draft.cursors, field, self.mask, self.scalings, arrays_of(draft.batch))

    def export(self, i: int) -> Entry:
        column = self.fields[i].column
        if self.fields[i].kind == "token":
            return super().export(i) | {"stop_words": self.schema.stop_words[column]}
        if column in self.schema.sparse:
            return super().export(i) | {"kind": "sparse", "compressed": self.options.mixed}
        separator = self.schema.separators.get(column)
        return super().export(i) | {"spaced": separator == " ", "carets": separator == "^"}

    def add_to_graph(self, features: "GraphFeatures") -> None:
        for field in self.fields:
            split = features.inputs.tokens if field.kind == "token" else features.inputs.items
            features.add_strings(field.name, split(field.column))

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
def write_items(out: Examples, cursors: Array, field: int, mask: int, scalings: Array, items: tuple) -> None:
    starts, hashes, columns, values = items
    for r in range(len(starts) - 1):
        shift, first, last = cursors[r] - starts[r], starts[r], starts[r + 1]
        cursors[r] += last - first
        while first < last:
            column = columns[U64(first)]
            end = last if columns[U64(last - 1)] == column else first + 1
            while end < last and columns[U64(end)] == column:
                end += 1
            scale = np.float32(1 / math.sqrt(end - first) if scalings[column] == UNIT_LENGTH else 1)
            for i in range(first, end if end - first < LANES else first):
                at = U64(shift + i)
                out.slots[at], out.values[at], out.fields[at] = (
                    hashes[U64(i)] & mask,
                    values[U64(i)] * scale,
                    field + column,
                )
            for i in range(first, first if end - first < LANES else end, LANES):
                at = min(i, end - LANES)  # the last vector overlaps the one before
                copy_masked(hashes, at, out.slots, shift + at, U32(mask))
                store(out.values, shift + at, load(values, at) * scale)
                for j in range(LANES):
                    out.fields[U64(shift + at + j)] = field + column
            for i in range(first, end if scalings[column] == COMPRESSED else first):
                if abs(values[U64(i)]) > 1:
                    out.values[U64(shift + i)] = math.copysign(1 + math.log(abs(values[U64(i)])), values[U64(i)])
            first = end
