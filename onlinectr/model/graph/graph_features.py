"""The features of a graph's rows. Each transform adds its own."""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.graph.builder import Tensor
from onlinectr.model.graph.inputs import GraphInputs, hashed


class FieldBlock(NamedTuple):
    """Some features, as matrices with a column for each row, or one column for all the rows."""

    fields: Array  # the field of each of the matrices' rows, or one field for all of them
    hashes: Tensor  # int64
    values: Tensor | None = None  # float32, with 0 for padding; None if all are 1


class ItemBlock(NamedTuple):
    """The features of a multi-valued field, as in `FieldBlock`."""

    hashes: Tensor
    values: Tensor


class GraphFeatures:
    """Fields are numbered as in `Features.fields`, in the order in which they are added."""

    def __init__(self, inputs: GraphInputs, bits: int) -> None:
        self.inputs = inputs
        self.graph = inputs.graph
        self.bits = bits
        self.singles: list[FieldBlock] = []  # of fields that have one feature in each row
        self.lists: dict[int, ItemBlock] = {}
        self.count = 0

    def add(self, count: int, hashes: Tensor, values: Tensor | None = None) -> None:
        """Add so many fields, given matrices with a row for each of them and n columns."""
        self.singles.append(FieldBlock(self.count + np.arange(count), hashes, values))
        self.count += count

    def add_list(self, hashes: Tensor, values: Tensor) -> None:
        """Add a multi-valued field, given matrices with a row for each of its items."""
        self.lists[self.count] = ItemBlock(hashes, values)
        self.count += 1

    def add_strings(self, name: str, items: Tensor) -> None:
        """Add a field with a feature of value 1 / sqrt(k) for each of a row's k strings that aren't empty."""
        present = (~items.equals("")).astype(np.float32).op("Transpose")
        counts = present.sum(0, keepdims=True).maximum(1)
        self.add_list(hashed(items, name).astype(np.int64).op("Transpose"), present / counts.op("Sqrt"))

    def hashes_of(self, fields: Array) -> Tensor:
        """[*fields.shape, n], for fields that aren't multi-valued."""
        blocks = [block for block in self.singles if np.isin(block.fields, fields).any()]
        places = np.searchsorted(np.concatenate([block.fields for block in blocks]), fields)
        return self.graph.concatenate([block.hashes for block in blocks]).take(places)

    def slots(self, hashes: Tensor) -> Tensor:
        return hashes.op("BitwiseAnd", 2**self.bits - 1)

    def blocks(self) -> list[FieldBlock]:
        """All the features, in few blocks, since each operator takes time however small its matrices are."""
        blocks = [block for block in self.singles if block.values is not None]
        blocks += [FieldBlock(np.array([field]), *items) for field, items in self.lists.items()]
        if plain := [block for block in self.singles if block.values is None]:
            fields = np.concatenate([block.fields for block in plain])
            blocks.append(FieldBlock(fields, self.graph.concatenate([block.hashes for block in plain])))
        return blocks
