"""One look at a followed log: which files lie beside it, which of them are its own, and whether any has been lost."""

import logging
import os
import time
from dataclasses import dataclass

from onlinectr.errors import DataError
from onlinectr.logs.sources.content import read_up_to
from onlinectr.logs.sources.excerpt import End, Start
from onlinectr.logs.sources.logs import Stamp
from onlinectr.logs.sources.record import FileRecord, Match, Position
from onlinectr.support.wording import counted
from onlinectr.training.live.headers import has_rows, resembles
from onlinectr.training.live.log_files import CHUNK_BYTES, Handle, LogFile
from onlinectr.training.live.names import RotatedNames, age, number_of

log = logging.getLogger(__name__)


@dataclass
class FoundFile:
    """A file in one of the log's folders. It is kept open only if it is the live file, or has been."""

    name: str
    stamp: Stamp
    match: Match | None
    file: LogFile | None = None

    @property
    def position(self) -> Position | None:
        return self.match.position if self.match else None

    def open(self) -> LogFile:
        return self.file or LogFile(Handle(self.name))


class Scan:
    """Sorts the files that were `found` beside the `live` one. Each that isn't the log's is recorded as foreign."""

    def __init__(self, record: FileRecord, names: RotatedNames, live: FoundFile | None, found: list[FoundFile]) -> None:
        self.record, self.names, self.live = record, names, live
        self.first = not record.state.began
        self.unrotated = bool(live and live.position)  # if so, no new file can be a rotated one
        self.unknown = [one for one in found if not one.match]
        self.own = [one for one in found if self._is_own(one)]
        self.unrelated = [one for one in found if one.match and not (one.match.position.foreign or self._is_own(one))]

    def _is_own(self, one: FoundFile) -> bool:
        """A file that a plain `fit` learned may have nothing to do with the log."""
        if not (position := one.position) or position.foreign:
            return False
        return position.followed or self.names.is_related(one.name) or self.names.is_in_series(one.name)

    def rotated(self, trained: bool) -> list[FoundFile]:
        """The log's files but the live one, the oldest first. `trained` leaves out those from before the model's."""
        owners: set[Position | None] = {
            one.position for one in self.own if one.position and one.position.inode == one.stamp.inode
        }
        owners.add(self.live.position if self.live else None)
        own = [
            one
            for one in self.own
            if one.match and one.match.whole and (one.position not in owners or self._is_original(one))
        ]
        own = self._without_joined(own)
        for one in (*own, *(one for one in self.unknown if one.file)):
            if one.name != self.names.path:  # or else it is open, and has been deleted or moved away
                self.names.add(one.name)
        newest = max((age(one.name, one.stamp) for one in own), default=None)
        new = []
        for one in sorted(self.unknown, key=lambda one: age(one.name, one.stamp)):
            earlier = trained and self.first and (newest is None or age(one.name, one.stamp) < newest)
            named = self.names.is_numbered(one.name) or (
                bool(own or not self.first) and self.names.is_in_series(one.name)
            )
            state = self.record.state
            forgotten = 0 < one.stamp.modified <= max(state.floor, state.dropped, state.deleted)
            if one.file or (named and not (earlier or forgotten or self.unrotated)):
                new.append(one)
            elif not self._may_be_next(one):
                self._leave_out(one, trained)
        self.record.state.began = self.record.state.began or time.time_ns()
        order = {position: number for number, position in enumerate(self.record.positions)}
        return sorted(own, key=lambda one: order[one.match.position] if one.match else 0) + new

    def _without_joined(self, own: list[FoundFile]) -> list[FoundFile]:
        """Someone may have joined rotated files into one, which then looks like the first of them with more rows.

        So a new file with an unfamiliar name can only continue the latest file, and only if nothing else does.
        """
        latest = next((one for one in reversed(self.record.positions) if one.followed), None)
        familiar = [
            one
            for one in own
            if one.file
            or self._is_original(one)
            or self.names.is_numbered(one.name)
            or self.names.is_in_series(one.name)
        ]
        found = {one.position for one in familiar}
        others = (one for one in own if one.match and one.match.unread and one not in familiar)
        self.unrelated += [one for one in others if one.position in found or (latest and one.position is not latest)]
        return [one for one in own if one not in self.unrelated]

    def _is_original(self, one: FoundFile) -> bool:
        assert one.position
        return one.position.inode == one.stamp.inode and one.position is not (self.live and self.live.position)

    def _may_be_next(self, one: FoundFile) -> bool:
        """Whether a link may be about to be pointed at this file."""
        newer = self.live and one.stamp.modified >= self.live.stamp.modified and os.path.islink(self.names.path)
        return bool(newer and self.names.is_in_series(one.name))

    def _leave_out(self, one: FoundFile, trained: bool) -> None:
        try:
            file = one.open()
        except (OSError, DataError):
            return
        if not has_rows(file.head):
            self.unrelated.append(one)
            return
        named = self.names.is_numbered(one.name) or self.names.is_in_series(one.name)
        doubtful = not self.first and (named or self._may_be_lost(file))
        if doubtful:
            log.warning(
                "%s may be a rotated file of %s, but nothing shows that it is, so it is not learned (%s). "
                "If it is one, stop this run and learn it with `fit --resume`",
                *(one.name, self.names.path, counted(count_lines(file), "line")),
            )
        elif self.first and not trained and named:
            log.info(
                "a new model doesn't learn the earlier files of %s; to learn them, fit them first", self.names.path
            )
        if (self.first and not named) or (self.unrotated and not (self.first or file.compressed)):
            self.names.add_other(one.name)
        position = self.record.add(Position(Start.of(file.head, 2), foreign=True))
        one.match = mark(self.record, position, file)

    def _may_be_lost(self, file: LogFile) -> bool:
        titles = self.record.state.titles
        return bool(titles) and not (self.unrotated or self.names.is_other(file.name)) and resembles(file.head, titles)

    def missing(self) -> list[Position]:
        """The files that may have had more rows, and that are nowhere to be seen."""
        seen = {one.position for one in (*self.own, self.live) if one and one.match and one.match.whole}
        unfinished = (one for one in self.record.positions if one.live or not one.stamp.modified)
        return [one for one in unfinished if one.followed and one not in seen]

    def report_losses(self) -> None:
        path, live, missing = self.names.path, self.live, set(self.missing())
        copied = {one.position for one in self.own}
        for position in self.record.positions:
            if not (position.live or position in missing) or (live and live.position is position):
                continue
            if position.live and live and live.stamp.inode == position.inode and position in copied:
                log.warning(  # or else a new file has been given the old one's inode
                    "%s seems to have been copied and truncated, which loses any rows written between the two steps",
                    path,
                )
            elif position in missing:
                log.warning(
                    "%s was truncated or replaced, and no rotated file holds what it had: any rows after its line %d "
                    "are lost, as are those of any file that has come and gone since",
                    *(path, position.line),
                )
            if position.live and (number := self._gap_after(position)):
                log.warning("%s.%d is missing among the rotated files, so any rows in it are lost", path, number)
            position.live = False
            if position in missing:  # so that it is reported once
                position.stamp = position.stamp._replace(modified=position.stamp.modified or 1)

    def _gap_after(self, position: Position) -> int | None:
        """A gap in logrotate's numbering among the files newer than this one, if there is one."""
        files = (one for one in (*self.own, *self.unknown) if self.names.is_numbered(one.name))
        positions = {number_of(one.name): one.position for one in files}
        newer = range(1, next((number for number in positions if positions[number] is position), 0))
        if any(map(positions.get, newer)):  # they have been read, so the numbers rise with time
            return None
        return next((number for number in newer if number not in positions), None)


def mark(record: FileRecord, position: Position, file: LogFile) -> Match:
    """Bring the record of a foreign file up to date."""
    record.set_start(position, position.start.extended(file.head))
    position.end, position.stamp = End(len(file.head)), file.stamp
    return Match(position, position.size)


def count_lines(file: LogFile) -> int:
    lines = 0
    try:
        with file.open() as stream:
            while text := read_up_to(stream, CHUNK_BYTES):
                lines += text.count(b"\n")
    except DataError:
        pass  # as many as can be read
    return lines
