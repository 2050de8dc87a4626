"""A followed Delta or Iceberg table, which saves its position as a version."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.lake.backlog import ALL_ROWS, Backlog
from onlinectr.logs.lake.table_record import TableRecord
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.support.saved import Saved
from onlinectr.training.live.follower import SAMPLE_BYTES
from onlinectr.training.live.live_source import OUTAGE_SECONDS, FollowedLog, OpenReader
from onlinectr.training.live.log_files import CaughtUp

if TYPE_CHECKING:
    from onlinectr.logs.lake.data_files import TableFile

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.25  # at least, between two looks for a new version
LOOK_SHARE = 0.02  # at most, of the time, for those looks
LONGEST_REST = 10.0
SAMPLE_ROWS_OF_FILE = 1 << 17


class TableSource(FollowedLog):
    """The table's rows as of the first look, and then those that are appended."""

    def __init__(self, backlog: Backlog, record: TableRecord) -> None:
        self.backlog, self.record = backlog, record
        self.path, self.id = backlog.table.name, backlog.table.id
        self.active = self.looked = time.monotonic()  # when the table last had new rows, and when it was last seen
        self.look_at = 0.0
        self.failures: list[DataError] = []  # the last two, since the table was last seen
        self.waiting = backlog.new_files()
        self.batches: Generator[Batch, None, None] | None = None
        self.unknown: UnknownColumns | None = None

    def version(self) -> object:
        self.look()
        return [len(self.waiting)]

    def first_rows(self) -> list[Log]:
        logs: list[Log] = []
        for file in self.waiting:
            logs.append(replace(file, most_rows=SAMPLE_ROWS_OF_FILE))
            if sum(one.size or 0 for one in logs) > SAMPLE_BYTES:
                return [*logs[:-1], replace(logs[-1], size=None)]
        return logs

    def begin(self, read: OpenReader, model: Model | None = None) -> None:
        self.read = read

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        while True:
            if self.batches and (batch := next(self.batches, None)) is not None:
                self.active = time.monotonic()
                return batch
            self.look()
            if not self.waiting:
                raise StopIteration
            self.batches, self.waiting = self.rows_of(self.waiting), []

    def rows_of(self, files: Sequence["TableFile"]) -> Generator[Batch, None, None]:
        unfinished = deque(files)
        with contextlib.suppress(CaughtUp), contextlib.closing(self.batches_of(files)) as batches:  # if they are empty
            for batch in batches:
                while unfinished[0].name != batch.source:
                    self.backlog.advance(unfinished.popleft(), ALL_ROWS)
                self.backlog.advance(unfinished[0], batch.end.line)
                yield batch
        for file in unfinished:
            self.backlog.advance(file, ALL_ROWS)

    def batches_of(self, files: Sequence["TableFile"]) -> Generator[Batch, None, None]:
        reader = self.read(files, ())
        self.unknown = reader.unknown = self.unknown or reader.unknown  # or each reader would warn again
        yield from reader

    def look(self) -> None:
        """A look may fail while the store is away. A single failure may be a commit that is half written."""
        table, began = self.backlog.table, time.monotonic()
        if began < self.look_at:
            return
        try:
            table.refresh()
        except DataError as error:
            if len(self.failures) == 1:
                log.warning("%s. It will be tried again", error)
            self.failures = [*self.failures[-1:], error]
            return
        finally:
            self.look_at = began + min(max(LOOK_SECONDS, (time.monotonic() - began) / LOOK_SHARE), LONGEST_REST)
        if table.id != self.id:
            raise DataError(f"{self.path} has been replaced by another table. Run again to learn all of that one")
        self.failures, self.looked = [], began
        if files := self.backlog.new_files():
            self.waiting, self.active = self.waiting + files, time.monotonic()

    def idle_seconds(self) -> float:
        return time.monotonic() - self.active

    def is_quiet(self, seconds: float) -> bool:
        if self.failures and self.idle_seconds() >= seconds and time.monotonic() >= self.looked + OUTAGE_SECONDS:
            raise self.failures[-1]
        if self.idle_seconds() >= seconds and not self.failures:
            self.look_at = 0.0
        return self.looked >= self.active + seconds

    def position(self) -> object:
        return self.backlog.position.version, self.backlog.advances

    def save(self) -> dict[str, Saved]:
        return self.record.save()

    def close(self) -> None:
        if self.batches:
            self.batches.close()
