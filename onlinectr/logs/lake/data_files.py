"""One data file of a table as a log, with the table's columns and without the rows that the table has deleted."""

import contextlib
import hashlib
import math
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from onlinectr.errors import DataError
from onlinectr.logs.formats.arrow import Arrow, Records
from onlinectr.logs.formats.blocks import rows_per_block
from onlinectr.logs.formats.parquet import Parquet
from onlinectr.logs.formats.tables import DecodedLog, Table
from onlinectr.logs.lake.versions import AFTER_EXPIRY, FileMerge, LakeTable
from onlinectr.logs.sources.logs import read_errors
from onlinectr.logs.sources.urls import filesystem, open_url


class Bounds(NamedTuple):
    """The least and the greatest value of a column in one file."""

    least: Any
    greatest: Any


@dataclass(kw_only=True)
class TableFile(DecodedLog):
    """`start.line` counts rows, less the deleted ones."""

    lake: LakeTable
    path: str  # within the table
    columns: pa.Schema  # the table's. One that the file lacks is empty
    bounds: Callable[[str], Bounds | None]  # of a column, if the table has statistics of it
    most_rows: float = math.inf  # for a sample
    merge: FileMerge | None = None  # if it stands for several files

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lake": None, "bounds": None}  # a cluster's worker needs only the file

    @property
    def key(self) -> str:
        """What the model knows the file by. Its path may have the values of partition columns in it."""
        return hashlib.blake2b(self.path.encode(), digest_size=8).hexdigest()

    def converted(self, stack: contextlib.ExitStack) -> Iterable[pa.RecordBatch] | None:
        """All the file's rows as the table has them, or None if that is just as they are stored."""
        raise NotImplementedError

    def decode(self, stack: contextlib.ExitStack) -> Table:
        format = Arrow.of(self.name, self.columns)
        with self._errors():
            if (batches := self.converted(stack)) is None:
                parquet = Parquet(self, self.stored(stack))
                return Table(format, lambda _: self._wanted(parquet.next_block()), narrow=parquet.narrow)
        blocks = self._blocks(batches, rows_per_block(len(format.titles)))
        stack.callback(blocks.close)
        return Table(format, lambda _: self._wanted(next(blocks, None)))

    def batches(self, stack: contextlib.ExitStack, rows: int) -> Iterator[pa.RecordBatch]:
        """All the file's rows, so many at a time unless they have to be converted."""
        with self._errors():
            if (batches := self.converted(stack)) is None:
                options = {"pre_buffer": False, "buffer_size": 1 << 16, "page_checksum_verification": True}
                batches = pq.ParquetFile(self.stored(stack), **options).iter_batches(rows, use_threads=False)
            yield from batches

    def stored(self, stack: contextlib.ExitStack) -> Any:
        """The file, open for random access."""
        file = stack.enter_context(self.opener())
        if file.seekable():
            return file
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
        shutil.copyfileobj(file, copy)
        return copy

    def _wanted(self, block: Records | None) -> Records | None:
        return block if block and block.before - self.start.line < self.most_rows else None

    def _blocks(self, batches: Iterable[pa.RecordBatch], most: int) -> Generator[Records, None, None]:
        before = 0
        with self._errors():
            for batch in batches:
                for start in range(max(self.start.line - before, 0), len(batch), most):
                    yield Records(batch.slice(start, most), before + start)
                before += len(batch)
        self.consumed = self.size or 0

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        with read_errors(self.name):
            try:
                yield
            except FileNotFoundError:
                raise DataError(f"{self.name} is gone, as after a vacuum. {AFTER_EXPIRY}") from None


@dataclass(frozen=True)
class FileOpener:
    location: str  # a local path or a URL
    size: int | None = None

    def __call__(self) -> Any:
        if "://" not in self.location:
            return open(self.location, "rb")
        return open_url(*filesystem(self.location), self.size)
