"""The batch of rows, which every reader yields and every later stage consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

Array = np.ndarray
RowSelection = slice | Array  # a run of rows, a mask, or rising indices
Arrangement = tuple[tuple[str, ...], ...]  # the names of the columns of a batch's hashes, numbers and lists
# Those of a batch that have an entry for each row. The optional ones may be None.
OPTIONAL_ARRAYS = "baselines", "requests", "fingerprints", "join_keys"
ROW_ARRAYS = "lines", "hashes", "numbers", "labels", "weights", "times", *OPTIONAL_ARRAYS


def pick(array: Array, rows: RowSelection) -> Any:
    """`array[rows]`. For the indices of a matrix's rows, `take` is several times quicker."""
    return array[rows] if isinstance(rows, slice) or rows.dtype == bool else array.take(rows, axis=0)


class Place(NamedTuple):
    """A point between two rows of a log: how many (decompressed) bytes and lines lie before it."""

    offset: int = 0
    line: int = 0


class Fault(NamedTuple):
    """Why a row can't be used."""

    line: int
    reason: str
    text: bytes  # the row as it was written


@dataclass(frozen=True, slots=True)
class Cells:
    """The rows' text, unquoted. Cell (r, c) is `data[starts[r, c]:ends[r, c]]`; an absent one is empty."""

    names: tuple[str, ...]  # normalised, in this log's own order
    titles: tuple[str, ...]  # the same as the log spelled them
    data: Array  # uint8, with `PADDING` readable bytes past the last cell
    starts: Array  # int32 [rows, columns]
    ends: Array  # int32 [rows, columns]

    def __getitem__(self, rows: RowSelection) -> Self:
        return replace(self, starts=pick(self.starts, rows), ends=pick(self.ends, rows))

    def cell(self, row: int, column: str) -> bytes:
        at = self.names.index(column)
        return self.data[self.starts[row, at] : self.ends[row, at]].tobytes()

    def column(self, name: str) -> list[bytes]:
        at, data = self.names.index(name), self.data.data
        bounds = zip(self.starts[:, at].tolist(), self.ends[:, at].tolist(), strict=True)
        return [bytes(data[start:end]) for start, end in bounds]


@dataclass(frozen=True, slots=True)
class Lists:
    """The items of multi-valued columns. Row r has those from `starts[r]` to `starts[r + 1]`, and `starts[0]` is 0."""

    starts: Array  # int64 [rows + 1]
    hashes: Array  # uint32 [items]
    columns: Array  # uint16 [items]: an index into `Schema.lists`, rising within a row
    values: Array  # float32 [items]: finite; 1 unless the log gives another, as only `Schema.sparse` columns can

    @classmethod
    def empty(cls, rows: int) -> Self:
        return cls.unfilled(rows, 0)

    @classmethod
    def unfilled(cls, rows: int, items: int) -> Self:
        """Room for so many items. Only `starts` says how many are in use."""
        kinds = np.uint32, np.uint16, np.float32
        return cls(np.zeros(rows + 1, np.int64), *(np.empty(items, kind) for kind in kinds))

    @classmethod
    def concatenated(cls, parts: Sequence["Lists"]) -> Self:
        starts = np.append(0, np.concatenate([np.diff(part.starts) for part in parts]).cumsum())
        return cls(starts, *map(np.concatenate, zip(*(part._items(slice(None)) for part in parts), strict=True)))

    def __getitem__(self, rows: RowSelection) -> "Lists":
        """Always a copy."""
        if isinstance(rows, slice) and rows.step is None:
            first, stop, _ = rows.indices(len(self.starts) - 1)
            starts = self.starts[first : max(first, stop) + 1]
            return Lists(starts - starts[0], *(array.copy() for array in self._items(slice(starts[0], starts[-1]))))
        firsts, sizes = self.starts[:-1][rows], np.diff(self.starts)[rows]
        starts = np.concatenate(([0], np.cumsum(sizes)))
        items = np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])
        return Lists(starts, *self._items(items))

    def where(self, kept: Array) -> "Lists":
        """The same rows, with only the items that a mask selects."""
        return Lists(np.append(0, kept.cumsum())[self.starts], *self._items(kept))

    def arrays(self) -> tuple[Array, ...]:
        return self.starts, self.hashes, self.columns, self.values

    def _items(self, items: RowSelection) -> tuple[Array, Array, Array]:
        return self.hashes[items], self.columns[items], self.values[items]


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive data rows of one log, bad ones included. Every array is C-contiguous, and nobody writes to it."""

    source: str  # the log's name, for messages
    lines: Array  # int64 [rows]: the line on which each row starts, from 1, header included
    hashes: Array  # uint32 [rows, Schema.fields]: all 32 bits; a learner masks them
    numbers: Array  # float64 [rows, Schema.numeric]: finite, or NaN where missing
    labels: Array  # float32 [rows]: 0 or 1, or an aggregated row's share of clicks; 0 where labels aren't read
    weights: Array  # float32 [rows]: how many real impressions the row stands for, sampling undone
    times: Array  # float64 [rows]: seconds since 1970, UTC or as written; NaN without a time
    lists: Lists | None = None
    cells: Cells | None = None  # only for a caller that asked: otherwise the reader reuses its buffer
    faults: dict[int, Fault] = field(default_factory=dict)  # by row; such a row's other entries mean nothing
    end: Place = field(default_factory=Place)  # just past the last row: where reading would go on
    counts: Array | None = None  # float64 [rows, 2]: an aggregated log's clicks and impressions, also in bad rows
    minus_ones: Array | None = None  # bool [rows]: the labels that were written as -1, if there are any
    pending: bool = False  # the labels aren't known yet: a click join's logs ended within these rows' wait
    baselines: Array | None = None  # float64 [rows]: the prediction to compare with, or NaN
    requests: Array | None = None  # uint32 [rows]: the hash of the column of --group, or 0 where it is empty
    fingerprints: Array | None = None  # uint64 [rows]: see `logs/encoding/fingerprints.py`
    join_keys: Array | None = None  # uint64 [rows]: by which to look up a conversion that may come later
    arrangement: Arrangement | None = None  # by the schema that the rows were read with

    def arrays(self) -> dict[str, Array]:
        """Those that have an entry for each row."""
        return {name: array for name in ROW_ARRAYS if (array := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: RowSelection) -> Self:
        """Some of the rows. `end` stays that of the whole batch."""
        kept = np.arange(len(self))[rows].tolist() if self.faults else []
        arrays: dict[str, Any] = {name: pick(array, rows) for name, array in self.arrays().items()}
        return replace(
            self,
            **arrays,
            lists=self.lists and self.lists[rows],
            cells=self.cells and self.cells[rows],
            counts=None if self.counts is None else self.counts[rows],
            minus_ones=None if self.minus_ones is None else self.minus_ones[rows],
            faults={new: self.faults[old] for new, old in enumerate(kept) if old in self.faults},
        )

    def copy_to(self, other: "Batch") -> None:
        """Write what a prediction depends on over as many other rows, whose lists have room for it."""
        other.hashes[:], other.numbers[:], other.times[:] = self.hashes, self.numbers, self.times
        if other.lists:
            for own, theirs in zip((self.lists or Lists.empty(len(self))).arrays(), other.lists.arrays(), strict=True):
                theirs[: len(own)] = own

    def valid(self) -> Array:
        """A mask of the rows without a fault."""
        mask = np.ones(len(self), bool)
        mask[list(self.faults)] = False
        return mask


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Valid rows with the same columns as one batch. Several lose their cells, and any array that only some have."""
    if len(batches) == 1:
        return batches[0]
    arrays: dict[str, Any] = dict.fromkeys(OPTIONAL_ARRAYS)
    for name in ROW_ARRAYS:
        parts = [getattr(batch, name) for batch in batches]
        if all(part is not None for part in parts):
            arrays[name] = np.concatenate(parts)
    has_lists = any(batch.lists for batch in batches)
    lists = Lists.concatenated([batch.lists or Lists.empty(len(batch)) for batch in batches]) if has_lists else None
    return replace(batches[0], **arrays, lists=lists, cells=None, counts=None, minus_ones=None)


def cells_of(batch: Batch) -> Cells:
    assert batch.cells is not None, "the reader was not asked to keep cells"
    return batch.cells
