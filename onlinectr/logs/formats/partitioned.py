"""Adds the keys of a Hive partition to a file of any format, as columns with the same value in every row."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.formats.format import Format, KeyCounts, Located
from onlinectr.logs.sources.partitions import DATE, Partition
from onlinectr.native.bytes import PADDING
from onlinectr.schema import Schema, normalise


def with_partition(format: Format, partition: Partition, wanted: Collection[str], time: str | None = None) -> Format:
    """The format with those keys that are `wanted`. A column of the file itself takes precedence."""
    offered = ({DATE: date} if time == DATE and (date := partition.date) else {}) | partition.values
    values = {key: value for key, value in offered.items() if normalise(key) in wanted}
    values = {key: value for key, value in values.items() if normalise(key) not in format.names}
    if not values:
        return format
    seconds = partition.seconds if time in {*map(normalise, values)} else 0
    return Partitioned(format.source, (*format.titles, *values), format, values, seconds)


def dated(schema: Schema, partition: Partition) -> Schema:
    """A log without a time column gets the date that its folders spell, if they do."""
    if schema.time or DATE in schema.columns or not (partition.columns and partition.date):
        return schema
    return replace(schema, time=DATE)


@dataclass(frozen=True)
class Partitioned(Format):
    inner: Format
    values: dict[str, str]
    seconds: int  # the partition's time of day, if its date is the rows' time

    @property
    def keyed(self) -> bool:
        return self.inner.keyed

    @property
    def decimal_comma(self) -> bool:
        return self.inner.decimal_comma

    @property
    def sparse(self) -> bool:
        return self.inner.sparse

    @property
    def weight(self) -> str | None:
        return self.inner.weight

    def list_syntax(self, sparse: bool) -> int:
        return self.inner.list_syntax(sparse)

    def count_keys(self, block: Any, rows: int, counts: KeyCounts) -> None:
        self.inner.count_keys(block, rows, counts)
        for key in self.values if self.keyed else ():
            counts.add(key, rows, 0)

    def for_keys(self, counts: KeyCounts) -> Self:
        return self._around(self.inner.for_keys(counts))

    def for_schema(self, schema: Schema) -> Self:
        return self._around(self.inner.for_schema(schema))

    def needing(self, names: Collection[str]) -> Self:
        return self._around(self.inner.needing(names))

    def _around(self, inner: Format) -> Self:
        added = (key for key in self.values if normalise(key) not in inner.names)
        return replace(self, titles=(*inner.titles, *added), inner=inner)

    def refine_times(self, times: Array) -> None:
        if self.seconds:
            times[times == np.floor(times / 86400) * 86400] += self.seconds

    def locate(self, block: Any) -> Located:
        located = self.inner.locate(block)
        cells = located.cells
        rows, width = cells.starts.shape
        starts, ends = np.empty((2, rows, len(self.titles)), np.int32)
        starts[:, :width], ends[:, :width] = cells.starts, cells.ends
        text = b""
        for key, value in self.values.items():
            column = self.names.index(normalise(key))
            absent = ends[:, column] == 0 if column < width else slice(None)
            starts[absent, column] = len(cells.data) + len(text)
            text += os.fsencode(value)
            ends[absent, column] = len(cells.data) + len(text)
        data = np.concatenate([cells.data, np.frombuffer(text + bytes(PADDING), np.uint8)])
        keys = replace(located.keys, absent=located.keys.absent - set(map(normalise, self.values)))
        cells = replace(cells, names=self.names, titles=self.titles, data=data, starts=starts, ends=ends)
        return replace(located, cells=cells, keys=keys)
