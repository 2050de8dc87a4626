"""A topic's messages, and the rows that are parsed from them, each with its partition and offset."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
from confluent_kafka import Message

from onlinectr.batch import Array, Batch, Place, RowSelection
from onlinectr.support.sampling import concatenated, packed


@dataclass(frozen=True)
class KafkaMessages:
    values: list[bytes]
    partitions: Array
    offsets: Array
    originals: list[Any]  # as the library gave them

    @classmethod
    def of(cls, originals: list[Any]) -> Self:
        """A call for each message and field is most of what a topic costs, so no Python loop is around them."""
        values: list[Any] = list(map(Message.value, originals))
        if not all(values):
            values = [value or b"" for value in values]
        partitions = np.fromiter(map(Message.partition, originals), np.int64, len(values))
        return cls(values, partitions, np.fromiter(map(Message.offset, originals), np.int64, len(values)), originals)

    def timestamps(self) -> Array:
        return np.fromiter(map(itemgetter(1), map(Message.timestamp, self.originals)), float, len(self)) / 1000

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, run: slice) -> Self:
        return type(self)(self.values[run], self.partitions[run], self.offsets[run], self.originals[run])


@dataclass(frozen=True)
class TopicRows:
    """A message may have several rows, which then are adjacent."""

    batch: Batch
    partitions: Array
    offsets: Array
    times: Array  # by which they are merged

    @classmethod
    def concatenated(cls, parts: Sequence["TopicRows"]) -> Self:
        places = zip(*((part.partitions, part.offsets, part.times) for part in parts), strict=True)
        return cls(with_bad_rows([part.batch for part in parts]), *map(np.concatenate, places))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: RowSelection) -> Self:
        return type(self)(self.batch[rows], self.partitions[rows], self.offsets[rows], self.times[rows])

    @property
    def memory(self) -> int:
        batch = self.batch
        arrays = [self.partitions, self.offsets, self.times, *batch.arrays().values()]
        arrays += batch.lists.arrays() if batch.lists else ()
        arrays += (batch.cells.data, batch.cells.starts, batch.cells.ends) if batch.cells else ()
        return sum(array.nbytes for array in arrays) + sum(len(fault.text) for fault in batch.faults.values())

    def by_partition(self) -> Iterator[tuple[int, "TopicRows"]]:
        """Copies, so that a partition that has to wait keeps no other's rows in memory."""
        for partition in np.flatnonzero(np.bincount(self.partitions)).tolist():
            own = self[np.flatnonzero(self.partitions == partition)]
            cells = own.batch.cells
            yield partition, replace(own, batch=replace(own.batch, cells=cells and packed(cells, cells.names)))

    def split(self, length: int) -> Iterator["TopicRows"]:
        """In runs of about this length, which divide no message."""
        starts = 1 + np.flatnonzero(np.diff(self.offsets) | np.diff(self.partitions))
        cuts = [0, *starts[length - 1 :: length].tolist(), len(self)]
        return (self[start:stop] for start, stop in itertools.pairwise(cuts))

    def numbered(self, before: int) -> Batch:
        """The batch, with its rows numbered on from those `before`."""
        faults = {row: fault._replace(line=before + row + 1) for row, fault in self.batch.faults.items()}
        after = before + len(self)
        return replace(self.batch, lines=np.arange(before + 1, after + 1), faults=faults, end=Place(after, after))


def next_offsets(rows: KafkaMessages | TopicRows) -> dict[int, int]:
    """By partition, the offset after its last message."""
    after = np.zeros(rows.partitions.max(initial=0) + 1, np.int64)
    np.maximum.at(after, rows.partitions, rows.offsets + 1)
    return {int(partition): int(after[partition]) for partition in np.flatnonzero(after)}


def with_bad_rows(batches: Sequence[Batch]) -> Batch:
    """Batches as one, with all that is needed to validate its rows."""
    befores = itertools.accumulate(map(len, batches), initial=0)
    faults = {
        before + row: fault
        for batch, before in zip(batches, befores, strict=False)
        for row, fault in batch.faults.items()
    }
    whole = replace(concatenated(batches), faults=faults)
    if counts := [batch.counts for batch in batches if batch.counts is not None]:
        whole = replace(whole, counts=np.concatenate(counts))
    if any(batch.minus_ones is not None for batch in batches):
        masks = [np.zeros(len(batch), bool) if batch.minus_ones is None else batch.minus_ones for batch in batches]
        whole = replace(whole, minus_ones=np.concatenate(masks))
    return whole
