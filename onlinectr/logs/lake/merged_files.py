"""Files that cover the same period, as a day's partitions by country do, read as one log in time order.

Each file keeps its own order, and at equal times the earlier file comes first. So the order depends only on the files,
and a count of rows is a position that another run can go on from.
"""

import contextlib
import datetime
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from onlinectr.batch import Array
from onlinectr.logs.formats.blocks import rows_per_block
from onlinectr.logs.lake.data_files import Bounds, TableFile
from onlinectr.logs.lake.versions import FileMerge
from onlinectr.logs.sources.partitions import Partition
from onlinectr.support.wording import counted

MOST_FILES = 128  # to merge, since all are open at once
BUFFERED_BLOCKS = 16  # shared among the files


@dataclass(kw_only=True)
class MergedFiles(TableFile):
    """The partition values in which the files differ become columns."""

    files: Sequence[TableFile]
    time: str  # the title of the column

    @classmethod
    def of(cls, files: Sequence[TableFile], time: str) -> Self:
        first = files[0]
        shared = {
            key: value
            for key, value in first.partition.values.items()
            if all(file.partition.values.get(key) == value for file in files)
        }
        differing = dict.fromkeys(key for file in files for key in file.partition.values if key not in shared)
        return cls(
            f"{first.name} merged with {counted(len(files) - 1, 'other file')}",
            first.opener,
            rereadable=True,
            size=sum(file.size or 0 for file in files),
            partition=Partition(shared, tuple(shared)),
            lake=first.lake,
            path="\n".join(file.path for file in files),
            columns=pa.schema([*first.columns, *(pa.field(key, pa.string()) for key in differing)]),
            bounds=functools.partial(bounds_of_all, files),
            merge=FileMerge(time, tuple(file.key for file in files)),
            files=files,
            time=time,
        )

    def converted(self, stack: contextlib.ExitStack) -> Iterator[pa.RecordBatch]:
        block = rows_per_block(len(self.columns))
        buffered = min(block, math.ceil(BUFFERED_BLOCKS * block / len(self.files)))
        cursors = [FileCursor(self._rows_of(file, stack, buffered), self.time) for file in self.files]
        while parts := next_parts(cursors, block):
            order = np.argsort(np.concatenate([part.times for part in parts]), kind="stable")
            yield from concatenated([part.rows for part in parts]).take(order).to_batches()

    def _rows_of(self, file: TableFile, stack: contextlib.ExitStack, rows: int) -> Iterator[pa.RecordBatch]:
        own = {key: value for key, value in file.partition.values.items() if key not in self.partition.values}
        for batch in file.batches(stack, rows):
            stored = zip(batch.schema.names, batch.columns, strict=True)
            columns = {name: as_plain(column) for name, column in stored}
            columns |= {key: pa.repeat(value, len(batch)) for key, value in own.items()}
            yield pa.RecordBatch.from_pydict(columns)


class TimedRows(NamedTuple):
    rows: pa.RecordBatch
    times: Array


class FileCursor:
    """A file's next rows. Their `times` never fall: a row counts as no earlier than those before it."""

    def __init__(self, batches: Iterator[pa.RecordBatch], time: str) -> None:
        self.batches = filter(len, batches)
        self.time = time
        self.times = np.empty(0)
        self.latest = -math.inf

    def refill(self) -> bool:
        """Returns whether the file has any rows left."""
        if not len(self.times) and (batch := next(self.batches, None)) is not None:
            self.rows = batch
            self.times = np.maximum.accumulate(np.fmax(times_in(batch.column(self.time)), self.latest))
            self.latest = self.times[-1]
        return bool(len(self.times))

    def take(self, limit: float, inclusive: bool) -> list[TimedRows]:
        """The buffered rows up to a time, if there are any."""
        count = int(self.times.searchsorted(limit, "right" if inclusive else "left"))
        if not count:
            return []
        taken = TimedRows(self.rows[:count], self.times[:count])
        self.rows = self.rows[count:]
        self.times = self.times[count:]
        return [taken]


def next_parts(cursors: Sequence[FileCursor], least_rows: int) -> list[TimedRows]:
    """Parts of the files that no unread row comes before. Those of one time are in the files' order."""
    parts: list[TimedRows] = []
    while sum(len(part.times) for part in parts) < least_rows:
        unfinished = [cursor for cursor in cursors if cursor.refill()]
        if not unfinished:
            break
        limit, last = min((cursor.latest, number) for number, cursor in enumerate(unfinished))
        for number, cursor in enumerate(unfinished):
            parts += cursor.take(limit, inclusive=number <= last)
    return parts


def concatenated(batches: Sequence[pa.RecordBatch]) -> pa.Table:
    """Files may lack a column. Arrow reconciles their types, but for the timestamps' zones."""
    if all(batch.schema == batches[0].schema for batch in batches):
        return pa.Table.from_batches(batches)
    timestamps = {field.name: field for batch in batches for field in batch.schema if pa.types.is_timestamp(field.type)}
    tables = []
    for batch in batches:
        schema = pa.schema([timestamps.get(field.name, field) for field in batch.schema])
        tables.append(pa.Table.from_batches([batch.cast(schema, safe=False)]))
    return pa.concat_tables(tables, promote_options="permissive")


def as_plain(column: pa.Array) -> pa.Array:
    kind = plain_type(column.type)
    return column if kind == column.type else column.cast(kind)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without dictionaries and views, which only some writers use."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([own.with_type(plain_type(own.type)) for own in kind])
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.list_(plain_type(kind.value_type))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def times_in(column: pa.Array) -> Array:
    """Numbers that rise with the time, and NaN where there is none."""
    if not pa.types.is_primitive(column.type):
        text = pc.replace_substring(pc.utf8_slice_codeunits(column.cast(pa.string()), 0, 19), "T", " ")
        column = pc.strptime(text, "%Y-%m-%d %H:%M:%S", "us", error_is_null=True)
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def merged_where_overlapping(files: Sequence[TableFile], time: str) -> list[TableFile]:
    """The files, given by their earliest times, with each run that covers one period as one log."""
    logs: list[TableFile] = []
    for run in overlapping_runs(files, time):
        logs += [MergedFiles.of(run, time)] if 1 < len(run) <= MOST_FILES else run
    return logs


def overlapping_runs(files: Sequence[TableFile], time: str) -> list[list[TableFile]]:
    """A file joins a run that has over half of its period. One that has been begun goes on as it was."""
    runs: list[list[TableFile]] = []
    end = -math.inf  # of the last run
    for file in files:
        least, greatest = map(as_number, file.bounds(time) or (None, None))
        if file.start.line or file.merge or math.isnan(least + greatest):
            runs.append([file])
            end = -math.inf
        elif (least + greatest) / 2 < end:
            runs[-1].append(file)
            end = max(end, greatest)
        else:
            runs.append([file])
            end = greatest
    return runs


def as_number(bound: Any) -> float:
    """NaN for a bound that gives no period."""
    if isinstance(bound, int | float):
        return bound
    try:
        return (datetime.datetime.fromisoformat(str(bound)[:19]) - datetime.datetime.min).total_seconds()
    except (TypeError, ValueError):
        return math.nan


def bounds_of_all(files: Sequence[TableFile], title: str) -> Bounds | None:
    known = [bounds for file in files if (bounds := file.bounds(title)) and None not in bounds]
    if len(known) < len(files):
        return None
    return Bounds(min(bounds.least for bounds in known), max(bounds.greatest for bounds in known))
