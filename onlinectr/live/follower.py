"""Follows a log through its rotations, by keeping a mark in each of its files and finding which have more to read.

Nothing here waits. A look after a restart is like any other look, so there is one way to be right.
"""

import contextlib
import functools
import io
import logging
import os
import stat
import time
import zlib
from dataclasses import dataclass

from onlinectr.errors import DataError
from onlinectr.live.files import FileOffset, Handle, LogFile
from onlinectr.live.rotation import age, number_of, rotated, strays
from onlinectr.sources.logs import Log, Stamp

log = logging.getLogger(__name__)

SURVEY_SECONDS = 0.5  # between looks at the rotated files, while the live one stays as it is
GRACE_SECONDS = 1.5  # for which a renamed file must be quiet before the next is begun
LONGEST_GRACE = 5.0
HOLD_SECONDS = 60.0  # for which a quiet file that has lost its name stays open
SAMPLE_BYTES = 1 << 24
SPARE_MARKS = 16  # of files that are gone, in case one comes back


class Shifted(Exception):
    """Files were renamed while they were being looked at."""


@dataclass
class Entry:
    """One of the log's files. It is open only if it may have something to read."""

    name: str
    stamp: Stamp
    mark: FileOffset | None
    file: LogFile | None = None
    live: bool = False


class Follower:
    def __init__(self, path: str, marks: list[FileOffset]) -> None:
        self.path = path
        self.marks = marks  # in the order in which their files were begun
        self.behind = False  # whether the last look left rows for later, or found no log
        self.active = time.monotonic()  # when the log was last seen to change
        self._drained: dict[Stamp, FileOffset | None] = {}
        self._held: dict[int, Handle] = {}  # files that have been live, by inode
        self._stamp: Stamp | None = None
        self._surveyed = 0.0  # 0 until a look has found nothing to read
        self._graced = 0.0

    def titles(self) -> tuple[str, ...]:
        return tuple(self.marks[-1].titles) if self.marks else ()

    def leave_the_past(self) -> None:
        """Never read the files that have been rotated so far."""
        for file in (entry.file for entry in self.entries() if not entry.live):
            if file and file.head.count(b"\n") > 1:
                self.marks.append(FileOffset(heads=[[len(file.head), zlib.crc32(file.head)]], past=True))

    def first_rows(self) -> list[Log]:
        """Copies of the first whole lines, from which to find the columns. One that was cut short has no size."""
        logs, room = [], SAMPLE_BYTES
        for entry in self.entries():
            if room > SAMPLE_BYTES // 8 and entry.file and (text := entry.file.first_lines(room)):
                room -= len(text)
                size = len(text) if room > SAMPLE_BYTES // 8 else None
                logs.append(Log(entry.name, functools.partial(io.BytesIO, text), size=size))
        return logs

    def is_quiet(self, seconds: float) -> bool:
        """Whether the log has stayed as it is for so long, as a look at all its files has just confirmed."""
        due = self.active + seconds
        if self._surveyed < due <= time.monotonic():
            self._surveyed = 0.0
        return self._surveyed >= due

    def next_unread(self) -> Entry | None:
        """The oldest file with more to read. The caller reports progress through `begin`, `advance` and `drain`."""
        now, stamp = time.monotonic(), None
        with contextlib.suppress(OSError):
            stamp = Stamp.of(self.path)
        if stamp != self._stamp:
            self._stamp, self.active = stamp, now
        elif now < self._surveyed + SURVEY_SECONDS:
            return None
        entries = self.entries()
        self._account(entries)
        self._surveyed = 0.0
        unread = next((entry for entry in entries if entry.file), None)
        self.behind = bool(unread) or not any(entry.live for entry in entries)
        if unread is None:
            self._surveyed = now
        elif unread.mark is None and self._must_wait(now):
            self.active = now
            return None
        if unread is None or unread.live:
            self._graced = 0.0
            self._let_go()
        return unread

    def begin(self, entry: Entry) -> FileOffset:
        """The mark of a file in which a row has been found."""
        if entry.mark is None:
            if self.marks and self.marks[-1].torn:
                log.warning(
                    "the file before %s ends in half a row, which is left out unless it is finished", entry.name
                )
            entry.mark = FileOffset()
            self.marks.append(entry.mark)
        if entry.live:
            entry.mark.inode, entry.mark.live = entry.stamp.inode, True
        self.active = time.monotonic()
        return entry.mark

    def drain(self, entry: Entry, torn: bool) -> None:
        self._drained[entry.stamp] = entry.mark
        if entry.mark:
            entry.mark.drained, entry.mark.torn = entry.stamp.modified, torn

    def entries(self) -> list[Entry]:
        """The log's files at one moment, the oldest first."""
        while True:
            try:
                return self._survey()
            except Shifted:
                time.sleep(0.001)
            except OSError as error:
                raise DataError(f"can't read {error.filename or self.path}: {error.strerror}") from None

    def _survey(self) -> list[Entry]:
        live, listing = self._open_live(), rotated(self.path)
        inodes = {stamp.inode for stamp in listing.values()} | {live and live.stamp.inode}
        entries = [self._entry(name, stamp) for name, stamp in listing.items() if not self._is_live(stamp, live)]
        entries += [
            self._entry(handle.name, Stamp.of(handle.descriptor), handle)
            for inode, handle in self._held.items()
            if inode not in inodes
        ]
        order = {mark: number for number, mark in enumerate(self.marks)}
        entries.sort(key=lambda one: (order[one.mark] if one.mark else len(order), age(one.name, one.stamp)))
        if live:
            renamed = {
                one.mark for one in entries if one.mark and one.mark.inode == one.stamp.inode and one.name in listing
            }
            marks = (mark for mark in self.marks if not (mark.past or mark in renamed) and mark.offset <= live.size)
            mark = likeliest(live, list(marks))
            done = live.stamp in self._drained and self._drained[live.stamp] is mark
            entries.append(Entry(self.path, live.stamp, mark, None if done or not live.head else live, live=True))
        again = rotated(self.path)
        if {name: stamp.inode for name, stamp in listing.items()} != {name: s.inode for name, s in again.items()}:
            raise Shifted
        if live and not live.is_intact():
            raise Shifted
        return entries

    def _is_live(self, stamp: Stamp, live: LogFile | None) -> bool:
        """Whether a rotated name is the live file's too, as where the log is a link to today's file."""
        if not live or stamp.inode != live.stamp.inode:
            return False
        with contextlib.suppress(FileNotFoundError):
            if Stamp.of(self.path).inode == stamp.inode:
                return True
        raise Shifted

    def _open_live(self) -> LogFile | None:
        try:
            handle = Handle(self.path)
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(os.fstat(handle.descriptor).st_mode):
            raise DataError(f"{self.path} is not a regular file, so it can't be followed")
        live = LogFile(handle)
        if live.compressed:
            raise DataError(f"{self.path} is compressed, so it can't be followed; only its rotated files may be")
        self._held.setdefault(live.stamp.inode, handle)
        return live

    def _entry(self, name: str, stamp: Stamp, handle: Handle | None = None) -> Entry:
        if stamp in self._drained:
            return Entry(name, stamp, self._drained[stamp])
        try:
            file = LogFile(handle or Handle(name))
        except FileNotFoundError:
            raise Shifted from None
        except (OSError, DataError) as error:
            log.warning("%s is passed over until it changes: %s", name, error)
            self._drained[stamp] = None
            return Entry(name, stamp, None)
        if file.stamp.inode != stamp.inode:
            raise Shifted
        mark = likeliest(file, self.marks)
        if mark and (mark.past or file.size <= mark.offset or (file.compressed and mark.drained == stamp.modified)):
            self._drained[file.stamp] = mark
            return Entry(name, file.stamp, mark)
        return Entry(name, file.stamp, mark, file)

    def _account(self, entries: list[Entry]) -> None:
        """Say where rows may have been lost, and forget the files that are gone."""
        live = next((entry for entry in entries if entry.live), None)
        found = {entry.mark for entry in entries}
        for mark in self.marks:
            if mark.past or (live and live.mark is mark):
                continue
            if mark not in found and (mark.live or not mark.drained):
                if stray := self._find_stray(mark):
                    entries.insert(0, stray)
                    continue
                log.warning(
                    "%s was truncated or replaced, and no rotated file holds what it had: any rows after its line %d "
                    "are lost, as are those of any file that has come and gone since",
                    *(self.path, mark.line),
                )
                mark.drained = 1
            elif mark.live and live and live.stamp.inode == mark.inode:
                log.warning(  # or else a new file has been given the old one's inode
                    "%s seems to have been copied and truncated, which loses any rows written between the two steps",
                    self.path,
                )
            if mark.live and (missing := missing_after(mark, entries)):
                log.warning("%s.%d is missing among the rotated files, so any rows in it are lost", self.path, missing)
            mark.live = False
        gone = [mark for mark in self.marks if mark not in found][:-SPARE_MARKS]
        self.marks = [mark for mark in self.marks if mark not in gone]
        self._drained = {one.stamp: one.mark for one in entries if one.stamp in self._drained and not one.file}

    def _find_stray(self, mark: FileOffset) -> Entry | None:
        for name in strays(self.path, mark.inode):
            with contextlib.suppress(OSError, DataError):
                file = LogFile(Handle(name))
                if mark.likeness(file) and file.size >= mark.offset:
                    self._held[file.stamp.inode] = file.handle
                    return Entry(name, file.stamp, mark, file)
        return None

    def _must_wait(self, now: float) -> bool:
        """Whether a writer may still be adding to the last file, as it does until it is told of a rotation."""
        last = self.marks[-1] if self.marks else None
        if not last or last.inode not in self._held or (self._stamp and self._stamp.inode == last.inode):
            return False
        self._graced = self._graced or now
        quiet = time.time() - os.fstat(self._held[last.inode].descriptor).st_ctime
        return (last.torn or quiet < GRACE_SECONDS) and now < self._graced + LONGEST_GRACE

    def _let_go(self) -> None:
        """Close the older files, all of which have been read, but for one that may yet be written to."""
        older = [inode for inode in self._held if not (self._stamp and inode == self._stamp.inode)]
        for inode in older:
            if inode != older[-1] or time.time() - os.fstat(self._held[inode].descriptor).st_ctime > HOLD_SECONDS:
                del self._held[inode]


def missing_after(mark: FileOffset, entries: list[Entry]) -> int | None:
    """A number that logrotate would have given to a file after this one, and that none has."""
    marks = {number_of(entry.name): entry.mark for entry in entries if not entry.live}
    newer = range(1, next((number for number in marks if marks[number] is mark), 0))
    if any(map(marks.get, newer)):  # they have been read, so the numbers rise with time
        return None
    return next((number for number in newer if number not in marks), None)


def likeliest(file: LogFile, marks: list[FileOffset]) -> FileOffset | None:
    alike = [
        (mark.inode == file.stamp.inode, score, at) for at, mark in enumerate(marks) if (score := mark.likeness(file))
    ]
    return marks[max(alike)[2]] if alike else None
