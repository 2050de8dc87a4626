"""A followed table as batches: its rows as of the first look, and then those that are appended."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.lake.backlog import ALL_ROWS, Backlog
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log

if TYPE_CHECKING:
    from onlinectr.logs.lake.data_files import TableFile

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.25  # at least, between two looks for a new version
LOOK_SHARE = 0.02  # at most, of the time, for the looks that find none


class FollowedTable:
    """`backlog.position` is just past the last batch that was given."""

    def __init__(self, backlog: Backlog) -> None:
        self.backlog, self.name = backlog, backlog.table.name
        self.active = self.looked = time.monotonic()  # when the table last had new rows, and was last seen
        self._id, self._look_at, self._failures = backlog.table.id, 0.0, 0
        self._waiting = backlog.new_files()
        self._batches: Generator[Batch, None, None] | None = None
        self._unknown: UnknownColumns | None = None

    def first_rows(self) -> list[Log]:
        self._look()
        return [replace(file) for file in self._waiting]

    def next_batch(self, open_reader: Callable[[Sequence[Log]], Reader]) -> Batch | None:
        """None if there are no new rows for now."""
        while True:
            if self._batches and (batch := next(self._batches, None)) is not None:
                self.active = time.monotonic()
                return batch
            self._look()
            if not self._waiting:
                return None
            files, self._waiting = self._waiting, []
            self._batches = self._read(files, open_reader(files))

    def _read(self, files: Sequence["TableFile"], reader: Reader) -> Generator[Batch, None, None]:
        self._unknown = reader.unknown = self._unknown or reader.unknown  # or each reader would warn again
        unfinished = deque(files)
        with contextlib.closing(iter(reader)) as batches:  # type: ignore[type-var]
            for batch in batches:
                while unfinished[0].name != batch.source:
                    self.backlog.advance(unfinished.popleft(), ALL_ROWS)
                self.backlog.advance(unfinished[0], batch.end.line)
                yield batch
        for file in unfinished:
            self.backlog.advance(file, ALL_ROWS)

    def _look(self) -> None:
        """A look may fail while the store is away. A single failure may be a commit that is half written."""
        table, began = self.backlog.table, time.monotonic()
        if began < self._look_at:
            return
        try:
            table.refresh()
        except DataError as error:
            self._failures += 1
            if self._failures == 2:
                log.warning("%s. It will be tried again", error)
            return
        finally:
            self._look_at = began + max(LOOK_SECONDS, min((time.monotonic() - began) / LOOK_SHARE, 10))
        if table.id != self._id:
            raise DataError(f"{self.name} has been replaced by another table. Run again to learn it from its start")
        self._failures, self.looked = 0, began
        if files := self.backlog.new_files():
            self._waiting, self.active = self._waiting + files, time.monotonic()

    def close(self) -> None:
        if self._batches:
            self._batches.close()
