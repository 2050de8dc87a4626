"""Arrow record batches, from Parquet or a DataFrame. Each cell has the text that it would have in CSV."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import orjson
import pyarrow as pa

from onlinectr.batch import Cells, Place
from onlinectr.errors import DataError
from onlinectr.logs.formats.arrowcells import locate_cells
from onlinectr.logs.formats.arrownested import ArrowLeaf, has_keys, leaves
from onlinectr.logs.formats.arrowspelling import respelled, with_all_digits
from onlinectr.logs.formats.format import Format, KeyCounts, Keys, Located
from onlinectr.logs.formats.limits import check_width
from onlinectr.schema import Schema, normalise


@dataclass(frozen=True)
class Records:
    batch: pa.RecordBatch
    before: int  # rows before this batch; used as both the offset and the line of a Place


@dataclass(frozen=True)
class Arrow(Format):
    """At first `titles` are the flat columns. Those within maps and lists of structs are keys, as in JSON."""

    nested: tuple[str, ...] = ()  # the names of the maps and the lists of structs
    needed: frozenset[str] | None = None  # if not all columns are
    as_in_python: frozenset[str] = frozenset()  # the columns whose values are spelled as Python's are

    @classmethod
    def of(cls, source: str, schema: pa.Schema) -> "Arrow":
        columns = list(_flattened(schema.names, (pa.nulls(0, kind) for kind in schema.types)))
        nested = tuple(normalise(title) for title, column in columns if has_keys(column.type))
        titles = tuple(title for title, column in columns if not has_keys(column.type))
        others = (normalise(title) for title, column in columns if not pa.types.is_timestamp(column.type))
        return cls(source, titles, nested, as_in_python=frozenset(others))

    @property
    def keyed(self) -> bool:
        return bool(self.nested)

    def count_keys(self, block: Records, rows: int, counts: KeyCounts) -> None:
        for leaf in self._leaves(block.batch[:rows], counts.named, counts.parents):
            values = leaf.counts(0) * leaf.in_list
            counts.add(leaf.title, int(np.count_nonzero(values)), int(np.count_nonzero(values > 1)))
        check_width(self.source, len(counts.columns))

    def for_keys(self, counts: KeyCounts) -> Self:
        return self._with_nested(counts.columns, counts.lists)

    def for_schema(self, schema: Schema) -> Self:
        """The time is the same in any spelling. Before version 3 of the rules, every column had Arrow's own."""
        format = self._with_nested({name: schema.title(name) for name in schema.columns}, frozenset(schema.multi))
        features = frozenset(schema.features) - {schema.time}
        return replace(format, as_in_python=features if schema.normalisation > 2 else frozenset())

    def _with_nested(self, titles: dict[str, str], lists: frozenset[str]) -> Self:
        added = (title for name, title in titles.items() if self._is_nested(name) and name not in self.names)
        return replace(self, titles=(*self.titles, *added), lists=lists) if self.nested else self

    def _is_nested(self, name: str) -> bool:
        return any(is_within(name, parent) for parent in self.nested)

    def needing(self, names: Collection[str]) -> Self:
        return replace(self, needed=frozenset(names))

    def locate(self, block: Records) -> Located:
        rows, keys = len(block.batch), Keys()
        columns = {normalise(title): column for title, column in _flattened(block.batch.schema.names, block.batch)}
        if self.nested:
            columns, keys = self._with_leaves(block, columns)
        read = [self._to_read(name, columns.get(name)) for name in self.names]
        if (located := locate_cells(read, rows)) is None:
            raise DataError(f"{self.source}: the {rows:,} rows after row {block.before:,} hold over 1 GiB of text")
        cells = Cells(self.names, self.titles, *located)

        def row_text(row: int) -> bytes:
            values = {title: cells.cell(row, name) for name, title in zip(self.names, self.titles, strict=True)}
            return orjson.dumps(values, default=lambda text: text.decode(errors="replace"))

        after = block.before + rows
        return Located(cells, np.arange(block.before + 1, after + 1), Place(after, after), row_text, keys=keys)

    def _to_read(self, name: str, column: pa.Array | None) -> pa.Array | None:
        if column is None or not name or (self.needed is not None and name not in self.needed):
            return None
        return with_all_digits(respelled(column)) if name in self.as_in_python else column

    def _with_leaves(self, block: Records, columns: dict[str, pa.Array]) -> tuple[dict[str, pa.Array], Keys]:
        rows, keys, names = len(block.batch), Keys(), set(self.names)
        columns = {name: column for name, column in columns.items() if name not in self.nested}
        for leaf in self._leaves(block.batch, names, set()):
            name, counts = normalise(leaf.title), leaf.counts(rows)
            if name in names and name not in columns and leaf.in_list and name in self.lists:
                columns[name] = leaf.gathered(rows)
                continue
            if name in names and name not in columns:
                columns[name], counts = leaf.firsts(rows), counts - 1
            if (left_out := counts > 0).any():
                found = keys.repeated if name in names else keys.unknown
                found.setdefault(leaf.title, block.before + 1 + int(left_out.argmax()))
        return columns, replace(keys, absent=frozenset(filter(self._is_nested, names - columns.keys())))

    def _leaves(self, batch: pa.RecordBatch, whole: Collection[str], parents: set[str]) -> Iterator[ArrowLeaf]:
        for title, column in _flattened(batch.schema.names, batch) if self.nested else ():
            if has_keys(column.type):
                yield from leaves(ArrowLeaf(title, column, np.arange(len(column))), whole, parents)


def is_within(name: str, parent: str) -> bool:
    return f"{name}.".startswith(f"{parent}.")


def _flattened(titles: list[str], columns: "Iterator[pa.Array] | pa.RecordBatch") -> Iterator[tuple[str, pa.Array]]:
    """The columns with their titles, and each struct's fields in its place."""
    for title, column in zip(titles, columns, strict=True):
        if isinstance(column, pa.StructArray):
            yield from _flattened([f"{title}.{field.name}" for field in column.type], iter(column.flatten()))
        else:
            yield title.strip(), column
