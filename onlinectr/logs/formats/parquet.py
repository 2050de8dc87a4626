"""Reads a Parquet file as Arrow record batches. Once the model's columns are known, it decodes no others."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq

from onlinectr.logs.formats.arrow import Arrow, Records, is_within
from onlinectr.logs.formats.blocks import Text, rows_per_block
from onlinectr.logs.sources.logs import Log, read_errors
from onlinectr.schema import normalise

DICTIONARY_BYTES = 3  # for each value: a column of strings that takes no more has few distinct ones
DICTIONARY_ROWS = 1 << 14  # in a row group, since a batch with a dictionary ends where its group does


class Parquet:
    def __init__(self, log: Log, file: Any) -> None:
        self.log, self.file, self.done = log, file, log.start.line
        self.metadata: Any = None
        parquet = self._open([])
        self.metadata, self.columns = parquet.metadata, parquet.schema_arrow.names
        self.format = Arrow.of(log.name, parquet.schema_arrow)
        self.groups = [self.metadata.row_group(index) for index in range(self.metadata.num_row_groups)]
        self.rows = sum(group.num_rows for group in self.groups)  # some writers leave the file's own count at 0
        self.blocks = self._read(parquet, None)

    def next_block(self) -> Records | None:
        with read_errors(self.log.name):
            return next(self.blocks, None)

    def narrow(self, format: Arrow) -> None:
        """Leave out the columns that a format doesn't need, and keep the dictionaries of the others."""
        if self.rows - self.done < DICTIONARY_ROWS:
            return
        needed = (*(format.names if format.needed is None else format.needed), *format.nested)
        columns = [title for title in self.columns if any(is_within(name, normalise(title)) for name in needed)]
        with read_errors(self.log.name):
            self.blocks = self._read(self._open(self._dictionaries()), columns)

    def _open(self, dictionaries: list[str]) -> pq.ParquetFile:
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        return pq.ParquetFile(self.file, metadata=self.metadata, read_dictionary=dictionaries, **options)

    def _dictionaries(self) -> list[str]:
        """The columns that are better read as dictionaries. Arrow would build one for any that wasn't written so."""
        if self.rows < DICTIONARY_ROWS * len(self.groups):
            return []
        most = DICTIONARY_BYTES * max(group.num_rows for group in self.groups)
        return [
            column.path
            for at, column in enumerate(map(self.metadata.schema.column, range(self.metadata.num_columns)))
            if column.logical_type.type == "STRING"
            and not column.max_repetition_level
            and all(
                group.column(at).has_dictionary_page and group.column(at).total_uncompressed_size <= most
                for group in self.groups
            )
        ]

    def _read(self, parquet: pq.ParquetFile, columns: list[str] | None) -> Iterator[Records]:
        """The rows after those that are `done`."""
        befores = list(itertools.accumulate((group.num_rows for group in self.groups), initial=0))
        if not (groups := [index for index, after in enumerate(befores[1:]) if after > self.done]):
            return
        before, rows = befores[groups[0]], rows_per_block(len(self.format.titles))
        for batch in parquet.iter_batches(rows, groups, columns, use_threads=False):
            skipped, before = max(self.done - before, 0), before + len(batch)
            self.log.consumed = (self.log.size or 0) * before // self.rows
            if skipped < len(batch):
                self.done = before
                yield Records(batch[skipped:], before - len(batch) + skipped)


@contextlib.contextmanager
def open_parquet(log: Log, text: Text) -> Iterator[Parquet]:
    with contextlib.ExitStack() as stack:
        if (file := text.stream.seekable_file()) is None:  # a Parquet file's index is at its end
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(text.rest())
        with read_errors(log.name):
            parquet = Parquet(log, file)
        yield parquet
