"""A followed log as batches. Each time a file has grown, a new reader takes it from its mark to its present end."""

import math
from collections.abc import Callable, Generator

import numpy as np

from onlinectr.batch import Batch, Fault, Lists, Place
from onlinectr.parsing.limits import PastLimit
from onlinectr.parsing.reader import Reader
from onlinectr.parsing.strangers import Strangers
from onlinectr.schema import Schema
from onlinectr.sources.following import Entry, Follower
from onlinectr.sources.generations import CaughtUp, Mark, Tail
from onlinectr.sources.logs import Log


class Trail:
    """`read` makes a reader for a log, given the columns to take for one without a header."""

    def __init__(self, follower: Follower, read: Callable[[Log, tuple[str, ...]], Reader]) -> None:
        self.follower, self.read = follower, read
        self.batches: Generator[Batch, None, None] | None = None
        self.strangers: Strangers | None = None

    def next_batch(self) -> Batch | None:
        """None if a look just now found nothing to read. The follower's marks are always just past the last batch."""
        while True:
            if self.batches and (batch := next(self.batches, None)) is not None:
                return batch
            if (entry := self.follower.next_unread()) is None:
                return None
            self.batches = self.rest_of(entry)

    def rest_of(self, entry: Entry) -> Generator[Batch, None, None]:
        torn = yield from self.rows_of(entry, math.inf)
        self.follower.drain(entry, torn)

    def rows_of(self, entry: Entry, stop: float) -> Generator[Batch, None, bool]:
        """A file's rows from its mark up to an offset. Gives whether half a row follows."""
        assert entry.file
        while True:
            tail, mark = Tail(entry.file, stop), entry.mark or Mark()
            log = Log(entry.name, lambda tail=tail: tail, start=mark.place)  # type: ignore[misc]
            try:
                reader = self.read(log, tuple(mark.titles) or self.follower.titles())
                self.strangers = reader.strangers = self.strangers or reader.strangers  # or each would warn again
                for batch in reader:
                    self.follower.begin(entry).advance(entry.file, batch)
                    yield batch
                return False
            except CaughtUp as end:
                end.__traceback__ = None  # it and the reader's frames refer to each other, and would keep the file open
                return tail.torn
            except PastLimit as error:
                if error.line <= mark.line:
                    raise
                error.__traceback__ = None
                if not (line := entry.file.line(mark.place, error.line)):
                    return True
                yield from self.rows_of(entry, line.start)
                if line.nuls and entry.mark:
                    entry.mark.offset, entry.mark.line = line.start + line.nuls, error.line - 1
                else:
                    batch = rejected(entry.name, reader.schema, Fault(error.line, error.reason, b""), line.stop)
                    self.follower.begin(entry).advance(entry.file, batch)
                    yield batch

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
        lists=Lists(np.zeros(2, np.int64), np.empty(0, np.uint32), np.empty(0, np.uint16)) if schema.multi else None,
        faults={0: fault},
        end=Place(stop, fault.line),
    )
