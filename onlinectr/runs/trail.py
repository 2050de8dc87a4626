"""A followed log as batches. Each time a file has grown, a new reader takes it from its mark to its present end."""

from collections.abc import Callable, Generator

from onlinectr.batch import Batch
from onlinectr.parsing.reader import Reader
from onlinectr.sources.following import Entry, Follower
from onlinectr.sources.generations import CaughtUp, Mark, Tail
from onlinectr.sources.logs import Log


class Trail:
    """`read` makes a reader for a log, given the columns to take for one without a header."""

    def __init__(self, follower: Follower, read: Callable[[Log, tuple[str, ...]], Reader]) -> None:
        self.follower, self.read = follower, read
        self.batches: Generator[Batch, None, None] | None = None

    def next_batch(self) -> Batch | None:
        """None if a look just now found nothing to read. The follower's marks are always just past the last batch."""
        while True:
            if self.batches and (batch := next(self.batches, None)) is not None:
                return batch
            if (entry := self.follower.next_unread()) is None:
                return None
            self.batches = self.rest_of(entry)

    def rest_of(self, entry: Entry) -> Generator[Batch, None, None]:
        assert entry.file
        file, tail, mark = entry.file, Tail(entry.file), entry.mark or Mark()
        log, titles = Log(entry.name, lambda: tail, start=mark.place), tuple(mark.titles) or self.follower.titles()
        try:
            for batch in self.read(log, titles):
                self.follower.begin(entry).advance(file, batch)
                yield batch
        except CaughtUp as end:
            end.__traceback__ = None  # it and the reader's frames refer to each other, and would keep the file open
        self.follower.drain(entry, tail.torn)

    def close(self) -> None:
        if self.batches:
            self.batches.close()
