"""An even sample of a stream of unknown length, in bounded memory.

Row n draws u = frac(n / phi), and is in the sample of the first N rows if u < size / N. These draws fill the unit
interval evenly, have no period that a log could share, and don't depend on how the rows are cut into batches.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch, Cells, Lists
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import U64, kernel

CELL_BYTES = 1024  # that are kept of a cell
MOST_PARTS = 1024  # late in a long log each has a row or two, and takes far more memory than they do
GOLDEN = np.uint32(0x9E3779B9)


class UniformSample:
    """About `size` rows, or all where there are no more. Only the cells of `columns` are kept."""

    def __init__(self, size: int, columns: Sequence[str] = ()) -> None:
        self.size, self.columns = size, columns
        self.seen = self.kept = 0
        self.parts: list[tuple[Array, Batch]] = []

    def add(self, batch: Batch) -> None:
        self.seen += len(batch)
        self.take(np.arange(self.seen - len(batch), self.seen), batch)
        if self.kept > 1.5 * self.size:
            self.thin()
        if len(self.parts) > MOST_PARTS:
            self.rows()  # which joins the parts into one

    def thin(self) -> None:
        """Drop the rows that are no longer in the sample, now that the stream is longer."""
        parts, self.parts, self.kept = self.parts, [], 0
        for part in parts:
            self.take(*part)

    def take(self, numbers: Array, batch: Batch) -> None:
        """Keep those of the rows that are in the sample of the stream so far. `numbers` are theirs in the stream."""
        draws = numbers.astype(np.uint32) * GOLDEN  # as fractions of 2^32
        limit = min((self.size << 32) // max(self.seen, 1), 2**32 - 1)
        chosen = np.flatnonzero(draws <= limit)
        if len(chosen):
            cells = packed(batch.cells[chosen], self.columns, CELL_BYTES) if batch.cells and self.columns else None
            rows = replace(batch, cells=None)[chosen]
            self.parts.append((numbers[chosen], replace(rows, cells=cells)))
            self.kept += len(chosen)

    def rows(self) -> tuple[Array, Batch]:
        """The sampled rows' numbers in the stream, from 0, and the rows. The stream must have had some."""
        self.thin()
        numbers, batches = zip(*self.parts, strict=True)
        self.parts = [(np.concatenate(numbers), concatenated(batches))]
        return self.parts[0]


def concatenated(pieces: Sequence[Batch]) -> Batch:
    """Batches without bad rows, as one. Any cells must be of the same columns."""
    parts = [piece.arrays() for piece in pieces]
    arrays: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays |= {"counts": None, "minus_ones": None}  # they serve only to validate rows
    whole = replace(pieces[0], **arrays)
    lists = [piece.lists for piece in pieces if piece.lists]
    cells = [piece.cells for piece in pieces if piece.cells]
    if cells:
        texts = [own.data for own in cells]
        starts = shifted([own.starts for own in cells], texts)
        ends = shifted([own.ends for own in cells], texts)
        whole = replace(whole, cells=replace(cells[0], data=np.concatenate(texts), starts=starts, ends=ends))
    return replace(whole, lists=Lists.concatenated(lists)) if lists else whole


def shifted(indices: Sequence[Array], arrays: Sequence[Array]) -> Array:
    """Indices into each of some arrays, as indices into all of them end to end."""
    befores = np.cumsum([0, *map(len, arrays)]).tolist()
    return np.concatenate([own + before for own, before in zip(indices, befores, strict=False)])


def packed(cells: Cells, columns: Sequence[str], longest: int = 2**31 - 1) -> Cells:
    """A copy of some columns' cells, each cut to `longest` bytes, that doesn't keep the whole block in memory."""
    at = [cells.names.index(column) for column in columns]
    sizes = np.minimum(cells.ends[:, at] - cells.starts[:, at], longest)
    ends = sizes.cumsum(dtype=np.int32).reshape(sizes.shape)
    text = np.zeros(ends.max(initial=0) + PADDING, np.uint8)
    copy_cells(cells.data, cells.starts[:, at].ravel(), sizes.ravel(), text)
    return Cells(tuple(columns), tuple(cells.titles[index] for index in at), text, ends - sizes, ends)


@kernel
def copy_cells(data: Array, starts: Array, sizes: Array, out: Array) -> None:
    at = 0
    for cell, start in enumerate(starts):
        for index in range(sizes[cell]):
            out[U64(at + index)] = data[U64(start + index)]
        at += sizes[cell]
