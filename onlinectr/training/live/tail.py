"""Reads a followed log as batches. Whenever a file has grown, a new reader parses it from the saved offset."""

import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from onlinectr.batch import Array, Batch, Fault, Lists, Place
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.formats.limits import PastLimit
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.excerpt import End, Start
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.record import FileRecord, Position
from onlinectr.model.migrations.last_rows import find
from onlinectr.schema import Schema, normalise
from onlinectr.training.live.follower import Entry, Follower
from onlinectr.training.live.headers import (
    follows_partial_row,
    has_rows,
    header_after,
    header_among,
    past_banner,
    resembles,
    shifted,
)
from onlinectr.training.live.log_files import CaughtUp, Tail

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

    def skip_past(self, entry: Entry, last_rows: Array) -> None:
        """If the file has the run of rows with these hashes, skip past them."""
        scout = TailReader(Follower(self.follower.path, FileRecord(), ()), self.read)
        if found := find(last_rows, scout.rows_of(replace(entry), math.inf)):
            line = entry.file.line(*found)
            deque(self.rows_of(entry, line.start if line else math.inf), 0)

    def rest_of(self, entry: Entry) -> Generator[Batch, None, None]:
        follower, file, torn, damage = self.follower, entry.file, False, ""
        try:
            if file.parquet:
                yield from self.parquet_rows(entry)
            else:
                torn, damage = yield from self.rows_of(entry, math.inf)
                if not (entry.position or entry.live or torn or damage) and has_rows(file.head):
                    yield from self.rows_of(entry, math.inf, ended=True)  # too few rows to be sure of the header
        except DataError as error:
            if entry.position or file.parquet or not follower.columns or resembles(file.head, follower.columns):
                raise
            follower.pass_over(entry, error)
        if torn and not damage and follower.has_last_line(entry):
            torn = not (yield from self.last_row(entry))
        follower.drain(entry, torn, damage)

    def reader_of(self, log: Log, titles: tuple[str, ...]) -> Reader:
        reader = self.read(replace(log, may_lack_columns=True), titles)
        self.unknown = reader.unknown = self.unknown or reader.unknown  # or each would warn again
        return reader

    def parquet_rows(self, entry: Entry) -> Iterator[Batch]:
        start = Place(entry.place.line, entry.place.line)
        for batch in self.reader_of(replace(entry.file.log, start=start, partition=entry.partition), ()):
            self.follower.advance(entry, batch)
            yield batch

    def text_from(self, entry: Entry, tail: Tail) -> tuple[Reader, Place]:
        """A reader from the file's position on, and the place of the header in force."""
        position, titles = entry.position or Position(Start()), self.follower.titles()
        header = max(position.header, past_banner(entry.file, set(map(normalise, titles))))
        tail.seek(header.offset)
        start = Place(position.size - header.offset, position.line - header.line)
        return self.reader_of(
            Log(entry.file.name, lambda: tail, start=start, partition=entry.partition), titles
        ), header

    def rows_of(self, entry: Entry, stop: float, ended: bool = False) -> Generator[Batch, None, tuple[bool, str]]:
        """A file's rows from its position up to an offset. Gives whether half a row follows, and any damage."""
        while True:
            tail = Tail(entry.file, stop, ended, from_top=entry.position is None)
            try:
                reader, header = self.text_from(entry, tail)
            except CaughtUp:
                return False, tail.damage
            try:
                for batch in (shifted(batch, header) for batch in reader):
                    if obstacle := header_among(batch, reader.schema.columns):
                        break
                    self.follower.advance(entry, batch)
                    yield batch
                else:
                    return False, ""
            except CaughtUp as end:
                end.__traceback__ = None  # it and the reader's frames refer to each other, and would keep the file open
                self.note_end(entry, tail)
                return tail.torn, tail.damage
            except DataError as error:
                if isinstance(error, PastLimit):
                    obstacle = Fault(header.line + error.line, error.reason, b"")
                else:
                    obstacle = header_after(entry.file, entry.place, reader.schema.columns)
                if not obstacle or obstacle.line <= entry.place.line:
                    raise
                error.__traceback__ = None
            if not (yield from self.get_past(entry, obstacle, reader.schema)):
                return True, ""

    def note_end(self, entry: Entry, tail: Tail) -> None:
        """The last bytes of a compressed file are at hand only now."""
        excerpt, position = tail.stream.excerpt, entry.position
        if position and tail.file.is_intact():
            position.marks = position.marks.merged(excerpt.marks())
        if entry.file.compressed and position and position.size == excerpt.size:
            position.end = End.of(position.size, excerpt.tail)

    def last_row(self, entry: Entry) -> Generator[Batch, None, bool]:
        """The row on a last line that has no line end. False if it is a bad row, which may yet be finished."""
        try:
            reader, header = self.text_from(entry, tail := Tail(entry.file, ended=True))
            batches = [shifted(batch, header) for batch in reader]
        except DataError:
            return False
        if any(batch.faults for batch in batches):
            return False
        for batch in batches:
            self.follower.advance(entry, batch)
            self.note_end(entry, tail)
            yield batch
        return True

    def get_past(self, entry: Entry, obstacle: Fault, schema: Schema) -> Generator[Batch, None, bool]:
        """Read up to a line at which a reader stops, and step over it. False if it has no end yet."""
        file = entry.file
        if not (line := file.line(entry.place, obstacle.line)):
            return False
        yield from self.rows_of(entry, line.start)
        if line.nuls and entry.position and not obstacle.text:
            place = Place(line.start + line.nuls, obstacle.line - 1)
            entry.position.move(place, file.before(place.offset), file.stamp.inode)
            return True
        position = self.follower.advance(entry, batch := rejected(file.name, schema, obstacle, line.stop))
        if obstacle.text and not follows_partial_row(obstacle.text, self.follower.record.state.titles):
            logger.info("%s, line %d: a new header names the columns from here on", file.name, obstacle.line)
            position.header = Place(line.start + line.nuls, obstacle.line - 1)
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
