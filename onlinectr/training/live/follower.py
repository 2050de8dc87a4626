"""What following a rotated log, a folder and a pipe have in common.

Nothing here blocks: the caller polls. The first look after a restart is an ordinary look, so there is no recovery code.
"""

import functools
import io
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from onlinectr.batch import Batch, Place
from onlinectr.errors import DataError
from onlinectr.logs.sources.excerpt import Start
from onlinectr.logs.sources.logs import Log, Stamp
from onlinectr.logs.sources.partitions import NO_PARTITION, Partition
from onlinectr.logs.sources.record import FileRecord, Match, Position, path_checksum
from onlinectr.options.reading import Layout
from onlinectr.training.live.log_files import LogFile

SCAN_SECONDS = 0.5  # at least, between two looks at all the files
SCAN_SHARE = 0.02  # at most, of the time, for those looks
SAMPLE_BYTES = 1 << 24


@dataclass
class Entry:
    """An open file that may have something to read."""

    file: LogFile
    position: Position | None = None  # None until a row of it has been read
    live: bool = False
    partition: Partition = NO_PARTITION

    @classmethod
    def of(cls, file: LogFile, match: Match | None, live: bool = False, partition: Partition = NO_PARTITION) -> "Entry":
        """The position is moved to the start of a row, if a plain `fit` left it elsewhere."""
        if match and match.unread and not file.parquet and (start := match.start(file)) != match.position.place:
            match.position.move(start, file.before(start.offset), file.stamp.inode)
        return cls(file, match and match.position, live, partition)

    @property
    def place(self) -> Place:
        return self.position.place if self.position else Place()


class Follower:
    """Finds the files that have more to read. The caller reports its progress through `advance` and `drain`."""

    def __init__(self, path: str, record: FileRecord, outputs: Collection[str]) -> None:
        self.path, self.record, self.outputs = path, record, outputs
        self.columns: Collection[str] = ()  # the model's, once there is one
        self.layout = Layout()  # the model's, or until then that of the options
        self.label: str | None = None
        self.behind = False  # whether the last look left rows for later, or found no log
        self.active = time.monotonic()  # when the log was last seen to change
        self.ended = False  # only a pipe ends
        self.trained = False  # whether the model had learned rows before this run
        # The files that have nothing to read while they are unchanged.
        self._done: dict[Stamp, Match | None] = dict(record.by_stamp())
        self._present: set[Stamp] = set()  # the files that the last look found
        self._scan_at = 0.0  # when all the files are next looked at
        self._idle_at = 0.0  # when such a look last found nothing to read

    def next_unread(self) -> Entry | None:
        """The oldest file with more to read."""
        raise NotImplementedError

    def version(self) -> object:
        """Something that changes when the log does. It is false while there is no log."""
        raise NotImplementedError

    def unread(self) -> Iterator[Entry]:
        """All the files that a new model would read, as of the last look."""
        raise NotImplementedError

    def titles(self) -> tuple[str, ...]:
        """The columns of a file that has no header."""
        return tuple(self.record.state.titles)

    def has_last_line(self, entry: Entry) -> bool:
        """Whether a last line without a line end is whole, as opposed to half written."""
        return not entry.live and entry.file.ends_in_brace()

    def pass_over(self, entry: Entry, error: DataError) -> None:
        """Deal with a file that is no log with the model's columns."""
        raise error

    def is_over(self, stopped: bool, idle: bool) -> bool:
        """Whether the run should end, given whether it was told to and whether it has just found nothing to read."""
        return stopped

    def close(self) -> None:
        return

    def first_rows(self) -> list[Log]:
        """Copies of the first whole lines, from which to find the columns. A partial copy has no `size`."""
        logs, budget = [], SAMPLE_BYTES
        for entry in self.unread():
            file = entry.file
            text = b"" if file.parquet else file.first_lines(budget)
            budget -= len(text) or (file.stamp.size + SAMPLE_BYTES // 256) * file.parquet  # each is kept open
            if text or file.parquet:
                log = file.log if file.parquet else Log(file.name, functools.partial(io.BytesIO, text), size=len(text))
                partial = budget <= SAMPLE_BYTES // 8
                logs.append(replace(log, size=None if partial else log.size, partition=entry.partition))
                if partial:
                    break
        return logs

    def is_quiet(self, seconds: float) -> bool:
        """Whether the log has been unchanged for this long, as confirmed by a look at all its files."""
        due = self.active + seconds
        if self._idle_at < due <= time.monotonic():
            self._scan_at = 0.0
        return self._idle_at >= due

    def advance(self, entry: Entry, batch: Batch) -> Position:
        """Record that a file has been read to the end of this batch."""
        file = entry.file
        if entry.position is None:
            start, partition = Start.of(file.head, int(batch.lines[0])), entry.partition.checksum(self.columns)
            entry.position = self.record.add(Position(start, partition=partition, path=path_checksum(file.name)))
        size = (len(file.head) if file.compressed else file.stamp.size) if file.parquet else batch.end.offset
        self.record.set_start(entry.position, entry.position.start.extended(file.head[:size]))
        entry.position.move(Place(size, batch.end.line), file.before(size), file.stamp.inode)
        entry.position.partly = file.parquet
        self.note(batch)
        return entry.position

    def note(self, batch: Batch) -> None:
        state = self.record.state
        state.titles = list(batch.cells.titles) if batch.cells else state.titles
        state.revision, self.active = state.revision + 1, time.monotonic()

    def drain(self, entry: Entry, torn: bool, damage: str) -> None:
        """Record that all of a file has been read, but for half a row or what `damage` names."""
        self._finish(entry.file.stamp, entry.position)

    def _finish(self, stamp: Stamp, position: Position | None) -> None:
        self._done[stamp] = Match(position, position.size) if position else None
        if position and position.stamp != stamp:
            position.stamp, position.partly = stamp, False
            self.record.state.revision += not position.foreign

    def _scanned(self, began: float) -> None:
        """Space out the looks at all the files, by what they cost."""
        self._scan_at = began + max(SCAN_SECONDS, (time.monotonic() - began) / SCAN_SHARE)
