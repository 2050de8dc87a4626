"""Looks up a graph's features in the learners' tables. Those are stored side by side, so that it is done once."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.model.graph.builder import Graph, Tensor
from onlinectr.model.graph.graph_features import FieldBlock, GraphFeatures

MAX_BYTES = 2000 << 20  # of the tables, since protobuf holds at most 2 GiB


class SlotTable(NamedTuple):
    """A learner's numbers for each slot."""

    slots: Array
    columns: Mapping[str, Array]  # each parallel to `slots`
    unlisted: Mapping[str, float]  # each column's entry for any other slot


class LookedUp:
    """A block of features, with their slots' entries in each column of a learner's table, in the block's shape."""

    def __init__(self, block: FieldBlock, entries: Mapping[str, Tensor]) -> None:
        self.block = block
        self.entries = entries

    def __getitem__(self, column: str) -> Tensor:
        return self.entries[column]

    def by_field(self, parameters: Array) -> Tensor:
        """Each feature's entry in an array that has one for each field."""
        return self.block.hashes.graph.tensor(parameters[self.block.fields, None], np.float32)

    def times(self, term: Tensor, factor: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """A term times each feature's value x, or times a function of x that is 1 at 1."""
        return term if self.block.values is None else term * factor(self.block.values)


class GraphWeights:
    """All the features, as one learner sees them."""

    def __init__(self) -> None:
        self.blocks: list[LookedUp] = []

    def sums(self, terms: Callable[[LookedUp], Sequence[Tensor]]) -> list[Tensor]:
        """For each of some terms, its sum over each row's features: float32 [n or 1]."""
        by_block = [[term.sum(0) for term in terms(block)] for block in self.blocks]
        return [sum(parts[1:], parts[0]) for parts in zip(*by_block, strict=True)]


def look_up_weights(features: GraphFeatures, tables: Sequence[SlotTable]) -> list[GraphWeights]:
    if not tables:
        return []
    rows = StoredRows(features.graph, *side_by_side(tables, 2**features.bits))
    weights = [GraphWeights() for _ in tables]
    for block in features.blocks():
        columns = iter(rows.columns_for(features.slots(block.hashes)))
        for own, table in zip(weights, tables, strict=True):
            own.blocks.append(LookedUp(block, {name: next(columns) for name in table.columns}))
    return weights


def side_by_side(tables: Sequence[SlotTable], size: int) -> tuple[Array, Array]:
    """Each slot's row, and the rows. Row 0 is for the slots that no table lists."""
    used = np.zeros(size, bool)
    for table in tables:
        used[table.slots] = True
    count = np.count_nonzero(used)
    columns = [(table, name) for table in tables for name in table.columns]
    if 4 * (size + count * len(columns)) > MAX_BYTES:
        raise UsageError("this model is past an ONNX file's limit of 2 GiB; fit one with fewer --bits")
    index = np.zeros(size, np.int32)
    index[used] = 1 + np.arange(count)
    rows = np.empty((1 + count, len(columns)), np.float32)
    for column, (table, name) in zip(rows.T, columns, strict=True):
        column[:] = table.unlisted[name]
        column[index[table.slots]] = table.columns[name]
    return index, rows


class StoredRows:
    """The rows as constants of a graph: with an index or, if that is smaller, with a row for every slot."""

    def __init__(self, graph: Graph, index: Array, rows: Array) -> None:
        self.width = rows.shape[1]
        dense = len(index) * self.width <= len(index) + rows.size
        self.starts = None if dense else graph.tensor(index * np.int32(self.width))
        self.numbers = graph.tensor((rows[index] if dense else rows).ravel())

    def columns_for(self, slots: Tensor) -> list[Tensor]:
        """Each in the shape of `slots`. GatherElements needs flat indices, but is quicker than Gather."""
        flat, shape = slots.reshape([-1]), slots.shape()
        starts = flat * self.width if self.starts is None else self.starts.op("GatherElements", flat)
        places = [starts + column if column else starts for column in range(self.width)]
        return [self.numbers.op("GatherElements", own).reshape(shape) for own in places]
