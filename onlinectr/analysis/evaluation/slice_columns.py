"""The one or two columns of an entry of `--by`: each row's slice, and that slice's name."""

from collections.abc import Sequence

import numpy as np

from onlinectr.analysis.evaluation.slice_keys import SliceKeys, column_and_kind, is_time, slice_keys
from onlinectr.batch import Array, Batch, RowSelection, cells_of
from onlinectr.errors import DataError
from onlinectr.logs.columns.keys import MISSING
from onlinectr.model.scorecard import Metrics
from onlinectr.native.bytes import word_at
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.schema import Schema, normalise
from onlinectr.support.wording import listed, quoted

TEXT_BYTES = 128  # of a value's name
AHEAD = 12  # rows to prefetch by
MIXER = np.uint64(0x9E3779B97F4A7C15)


class SliceColumn:
    """Remembers a row's key and cell in each of a fixed number of places, to name slices by."""

    def __init__(self, column: str, values: SliceKeys, places: int) -> None:
        self.column = column
        self.values = values
        self.keys = np.zeros(places, np.uint32)
        self.texts = np.zeros((TEXT_BYTES // 8, places), np.uint64)  # word by word, so short names lie close
        self.sizes = np.zeros(places, np.int32)

    def remember(self, batch: Batch, keys: Array, rows: RowSelection, places: Array) -> None:
        cells = cells_of(batch)
        at = cells.names.index(self.column)
        starts, ends = (np.ascontiguousarray(edges[rows, at]) for edges in (cells.starts, cells.ends))
        self.keys[places] = keys[rows]
        keep_texts(cells.data, starts, ends, places, self.texts, self.sizes)

    def name(self, place: int) -> str:
        size = self.sizes[place]
        text = self.texts[:, place].tobytes()[:size] + b"..." * int(size > TEXT_BYTES)
        return self.values.name(int(self.keys[place]), text)


class SliceColumns:
    """`name` is as for `--by`. The `first_rows` decide how a column without a role is read."""

    def __init__(
        self, schema: Schema, name: str, first_rows: Sequence[Batch], time_format: str | None, places: int
    ) -> None:
        self.title = schema.titles.get(normalise(name), name)
        names = cells_of(first_rows[0]).names
        self.asked = {part: column_and_kind(normalise(part), names) for part in split_pair(name, names)}
        for batch in first_rows:
            self.check(batch)
        self.parts = [
            SliceColumn(column, slice_keys(schema, column, kind, first_rows, time_format), places)
            for column, kind in self.asked.values()
        ]
        self.periods = [part for part in self.parts if is_time(part.values)]

    def check(self, batch: Batch) -> None:
        cells = cells_of(batch)
        for title, (column, _) in self.asked.items():
            if column not in cells.names:
                raise DataError(
                    f"{batch.source} has no column {quoted(title)} for --by. Its columns are {listed(cells.titles)}"
                )

    def keys(self, batch: Batch) -> list[Array]:
        """Each column's."""
        self.check(batch)
        return [part.values.keys(batch) for part in self.parts]

    def remember(self, batch: Batch, keys: list[Array], rows: RowSelection, places: Array) -> None:
        for part, own in zip(self.parts, keys, strict=True):
            part.remember(batch, own, rows, places)

    def describe(self, place: int) -> Metrics:
        names = [part.name(place) for part in self.parts]
        if len(names) == 1:
            return {"value": names[0]}
        return {"value": " & ".join(name or "(missing)" for name in names), "values": names}

    def time_order(self, places: Array) -> Array:
        """A stable order of some places, with missing times last."""
        keys = [part.keys[places].astype(np.int64) for part in reversed(self.periods)]
        return np.lexsort([np.where((own > MISSING // 2) & (own < MISSING), own - MISSING, own) for own in keys])


def split_pair(name: str, columns: Sequence[str]) -> list[str]:
    """The two sides of a:b. A column's name may hold colons itself, so the cut that leaves known names is taken."""
    cuts = [[name], *([name[:at], name[at + 1 :]] for at, mark in enumerate(name) if mark == ":")]

    def known_share(parts: list[str]) -> float:
        return sum(column_and_kind(normalise(part), columns)[0] in columns for part in parts) / len(parts)

    return max(cuts, key=known_share)


def combined(keys: list[Array]) -> Array:
    """One uint32 key for each row, from those of its columns."""
    if len(keys) == 1:
        return keys[0]
    mixed = (keys[0].astype(np.uint64) << 32 | keys[1]) * MIXER
    return ((mixed ^ mixed >> 32) * MIXER >> 32).astype(np.uint32)


@kernel
def keep_texts(data: Array, starts: Array, ends: Array, places: Array, texts: Array, sizes: Array) -> None:
    for i, place in enumerate(places):
        prefetch(data, starts[min(i + AHEAD, len(places) - 1)])
        sizes[place] = ends[i] - starts[i]
        for word in range(min(ends[i] - starts[i] + 7, TEXT_BYTES) // 8):
            texts[word, place] = word_at(data, starts[i] + 8 * word)
