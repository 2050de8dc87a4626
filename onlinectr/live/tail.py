"""Reads a followed log as batches. Whenever a file has grown, a new reader parses it from the saved offset."""

import logging
import math
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Self

import numpy as np

from onlinectr.batch import Array, Batch, Fault, Lists, Place
from onlinectr.columns.unknown import UnknownColumns
from onlinectr.errors import DataError
from onlinectr.formats.limits import PastLimit
from onlinectr.live.files import CaughtUp, FileOffset, Tail
from onlinectr.live.follower import Entry, Follower
from onlinectr.live.handover import find
from onlinectr.live.headers import follows_partial_row, header_after, header_among, past_banner, shifted
from onlinectr.reading.base import BatchReader
from onlinectr.reading.reader import Reader
from onlinectr.schema import Schema, normalise
from onlinectr.sources.logs import Log

logger = logging.getLogger(__name__)


class TailReader(BatchReader):
    """Yields a followed log's new rows. `read` opens a reader, given column names for a file without a header."""

    def __init__(self, follower: Follower, read: Callable[[Log, tuple[str, ...]], Reader]) -> None:
        self.follower, self.read = follower, read
        self.batches: Generator[Batch, None, None] | None = None
        self.unknown: UnknownColumns | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        """Stops whenever there is nothing new to read. The follower's positions are just past the last batch."""
        while True:
            if self.batches and (batch := next(self.batches, None)) is not None:
                return batch
            if (entry := self.follower.next_unread()) is None:
                raise StopIteration
            self.batches = self.rest_of(entry)

    def skip_past(self, bookmark: Array) -> int | None:
        """If the live file has the rows that a plain `fit` ended with, skip past them and return the next line."""
        for entry in self.follower.entries():
            if entry.live and entry.file:
                scout = TailReader(Follower(self.follower.path, []), self.read)
                if found := find(bookmark, scout.rows_of(replace(entry), math.inf)):
                    line = entry.file.line(*found)
                    deque(self.rows_of(entry, line.start if line else math.inf), 0)
                    return found[1]
        return None

    def rest_of(self, entry: Entry) -> Generator[Batch, None, None]:
        torn = yield from self.rows_of(entry, math.inf)
        self.follower.drain(entry, torn)

    def rows_of(self, entry: Entry, stop: float) -> Generator[Batch, None, bool]:
        """A file's rows from its position up to an offset. Gives whether half a row follows."""
        assert entry.file
        while True:
            tail, position = Tail(entry.file, stop), entry.position or FileOffset()
            titles = tuple(position.titles) or self.follower.titles()
            header = max(Place(*position.header), past_banner(entry.file, set(map(normalise, titles))))
            tail.seek(header.offset)
            start = Place(position.offset - header.offset, position.line - header.line)
            log = Log(entry.name, lambda tail=tail: tail, start=start)  # type: ignore[misc]
            try:
                reader = self.read(log, titles)
            except CaughtUp:
                return False
            self.unknown = reader.unknown = self.unknown or reader.unknown  # or each would warn again
            try:
                for batch in (shifted(batch, header) for batch in reader):
                    if obstacle := header_among(batch, reader.schema.columns):
                        break
                    self.follower.begin(entry).advance(entry.file, batch)
                    yield batch
                else:
                    return False
            except CaughtUp as end:
                end.__traceback__ = None  # it and the reader's frames refer to each other, and would keep the file open
                return tail.torn
            except DataError as error:
                position = entry.position or position
                if isinstance(error, PastLimit):
                    obstacle = Fault(header.line + error.line, error.reason, b"")
                else:
                    obstacle = header_after(entry.file, position, reader.schema.columns)
                if not obstacle or obstacle.line <= position.line:
                    raise
                error.__traceback__ = None
            if not (yield from self.get_past(entry, obstacle, reader.schema)):
                return True

    def get_past(self, entry: Entry, obstacle: Fault, schema: Schema) -> Generator[Batch, None, bool]:
        """Read up to a line at which a reader stops, and step over it. False if it has no end yet."""
        assert entry.file
        if not (line := entry.file.line((entry.position or FileOffset()).place, obstacle.line)):
            return False
        yield from self.rows_of(entry, line.start)
        if line.nuls and entry.position and not obstacle.text:
            entry.position.offset, entry.position.line = line.start + line.nuls, obstacle.line - 1
            return True
        batch, position = rejected(entry.name, schema, obstacle, line.stop), self.follower.begin(entry)
        position.advance(entry.file, batch)
        if obstacle.text and not follows_partial_row(obstacle.text, position.titles):
            logger.info("%s, line %d: a new header names the columns from here on", entry.name, obstacle.line)
            position.header = [line.start + line.nuls, obstacle.line - 1]
        else:
            yield batch
        return True

    def close(self) -> None:
        if self.batches:
            self.batches.close()


def rejected(source: str, schema: Schema, fault: Fault, stop: int) -> Batch:
    """A batch of one row that is past the reader's limits, which must not stop a service."""
    nothing = np.zeros(1, np.float32)
    return Batch(
        source,
        np.array([fault.line]),
        np.zeros((1, len(schema.fields)), np.uint32),
        np.zeros((1, len(schema.numeric))),
        labels=nothing,
        weights=nothing,
        times=np.full(1, np.nan),
        lists=Lists.empty(1) if schema.lists else None,
        faults={0: fault},
        end=Place(stop, fault.line),
    )
