"""Follows a log through its rotations, by keeping a position in each of its files and finding which have more to read.

Nothing here blocks: the caller polls. The first scan after a restart is an ordinary scan, so there is no recovery code.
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
from onlinectr.live.rotation import age, moved_files, number_of, rotated
from onlinectr.sources.logs import Log, Stamp

log = logging.getLogger(__name__)

SCAN_SECONDS = 0.5  # between scans of the rotated files, while the live one is unchanged
GRACE_SECONDS = 1.5  # for which a renamed file must be quiet before the next is begun
LONGEST_GRACE = 5.0
HOLD_SECONDS = 60.0  # for which a quiet file that was moved or deleted stays open
SAMPLE_BYTES = 1 << 24
SPARE_POSITIONS = 16  # kept for files that are gone, in case one comes back


class RenameRace(Exception):
    """Files were renamed during a scan."""


@dataclass
class Entry:
    """One of the log's files. It is open only if it may have something to read."""

    name: str
    stamp: Stamp
    position: FileOffset | None
    file: LogFile | None = None
    live: bool = False


class Follower:
    def __init__(self, path: str, positions: list[FileOffset]) -> None:
        self.path = path
        self.positions = positions  # in the order in which their files were begun
        self.behind = False  # whether the last scan left rows for later, or found no log
        self.active = time.monotonic()  # when the log was last seen to change
        self._drained: dict[Stamp, FileOffset | None] = {}
        self._held: dict[int, Handle] = {}  # files that have been live, by inode
        self._stamp: Stamp | None = None
        self._idle_at = 0.0  # when a scan last found nothing to read, or 0
        self._grace_start = 0.0

    def titles(self) -> tuple[str, ...]:
        return tuple(self.positions[-1].titles) if self.positions else ()

    def skip_rotated(self) -> None:
        """Never read the files that have been rotated so far."""
        for file in (entry.file for entry in self.entries() if not entry.live):
            if file and file.head.count(b"\n") > 1:
                self.positions.append(FileOffset(heads=[[len(file.head), zlib.crc32(file.head)]], past=True))

    def first_rows(self) -> list[Log]:
        """Copies of the first whole lines, from which to find the columns. A partial copy has no `size`."""
        logs, budget = [], SAMPLE_BYTES
        for entry in self.entries():
            if budget > SAMPLE_BYTES // 8 and entry.file and (text := entry.file.first_lines(budget)):
                budget -= len(text)
                size = len(text) if budget > SAMPLE_BYTES // 8 else None
                logs.append(Log(entry.name, functools.partial(io.BytesIO, text), size=size))
        return logs

    def is_quiet(self, seconds: float) -> bool:
        """Whether the log has been unchanged for this long, as confirmed by a scan of all its files."""
        due = self.active + seconds
        if self._idle_at < due <= time.monotonic():
            self._idle_at = 0.0
        return self._idle_at >= due

    def next_unread(self) -> Entry | None:
        """The oldest file with more to read. The caller reports progress through `begin`, `advance` and `drain`."""
        now, stamp = time.monotonic(), None
        with contextlib.suppress(OSError):
            stamp = Stamp.of(self.path)
        if stamp != self._stamp:
            self._stamp, self.active = stamp, now
        elif now < self._idle_at + SCAN_SECONDS:
            return None
        entries = self.entries()
        self._reconcile(entries)
        self._idle_at = 0.0
        unread = next((entry for entry in entries if entry.file), None)
        self.behind = bool(unread) or not any(entry.live for entry in entries)
        if unread is None:
            self._idle_at = now
        elif unread.position is None and self._must_wait(now):
            self.active = now
            return None
        if unread is None or unread.live:
            self._grace_start = 0.0
            self._close_old()
        return unread

    def begin(self, entry: Entry) -> FileOffset:
        """Record that a row was read from a file, and return its position, which is created if need be."""
        if entry.position is None:
            if self.positions and self.positions[-1].torn:
                log.warning(
                    "the file before %s ends in half a row, which is left out unless it is finished", entry.name
                )
            entry.position = FileOffset()
            self.positions.append(entry.position)
        if entry.live:
            entry.position.inode, entry.position.live = entry.stamp.inode, True
        self.active = time.monotonic()
        return entry.position

    def drain(self, entry: Entry, torn: bool) -> None:
        self._drained[entry.stamp] = entry.position
        if entry.position:
            entry.position.drained, entry.position.torn = entry.stamp.modified, torn

    def entries(self) -> list[Entry]:
        """The log's files at one moment, the oldest first."""
        while True:
            try:
                return self._scan()
            except RenameRace:
                time.sleep(0.001)
            except OSError as error:
                raise DataError(f"can't read {error.filename or self.path}: {error.strerror}") from None

    def _scan(self) -> list[Entry]:
        live, listing = self._open_live(), rotated(self.path)
        inodes = {stamp.inode for stamp in listing.values()} | {live and live.stamp.inode}
        entries = [self._entry(name, stamp) for name, stamp in listing.items() if not self._is_live(stamp, live)]
        entries += [
            self._entry(handle.name, Stamp.of(handle.descriptor), handle)
            for inode, handle in self._held.items()
            if inode not in inodes
        ]
        order = {position: number for number, position in enumerate(self.positions)}
        entries.sort(key=lambda one: (order[one.position] if one.position else len(order), age(one.name, one.stamp)))
        if live:
            listed = (one for one in entries if one.name in listing)
            renamed = {one.position for one in listed if one.position and one.position.inode == one.stamp.inode}
            candidates = [one for one in self.positions if not (one.past or one in renamed) and one.offset <= live.size]
            position = best_match(live, candidates)
            done = live.stamp in self._drained and self._drained[live.stamp] is position
            entries.append(Entry(self.path, live.stamp, position, None if done or not live.head else live, live=True))
        again = rotated(self.path)
        if {name: stamp.inode for name, stamp in listing.items()} != {name: s.inode for name, s in again.items()}:
            raise RenameRace
        if live and not live.is_intact():
            raise RenameRace
        return entries

    def _is_live(self, stamp: Stamp, live: LogFile | None) -> bool:
        """Whether a rotated name is the live file's too, as where the log is a link to today's file."""
        if not live or stamp.inode != live.stamp.inode:
            return False
        with contextlib.suppress(FileNotFoundError):
            if Stamp.of(self.path).inode == stamp.inode:
                return True
        raise RenameRace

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
            raise RenameRace from None
        except (OSError, DataError) as error:
            log.warning("%s is skipped until it changes: %s", name, error)
            self._drained[stamp] = None
            return Entry(name, stamp, None)
        if file.stamp.inode != stamp.inode:
            raise RenameRace
        known = best_match(file, self.positions)
        if known and (known.past or file.size <= known.offset or (file.compressed and known.drained == stamp.modified)):
            self._drained[file.stamp] = known
            return Entry(name, file.stamp, known)
        return Entry(name, file.stamp, known, file)

    def _reconcile(self, entries: list[Entry]) -> None:
        """Warn where rows may have been lost, and forget the files that are gone."""
        live = next((entry for entry in entries if entry.live), None)
        found = {entry.position for entry in entries}
        for position in self.positions:
            if position.past or (live and live.position is position):
                continue
            if position not in found and (position.live or not position.drained):
                if moved := self._find_moved(position):
                    entries.insert(0, moved)
                    continue
                log.warning(
                    "%s was truncated or replaced, and no rotated file holds what it had: any rows after its line %d "
                    "are lost, as are those of any file that has come and gone since",
                    *(self.path, position.line),
                )
                position.drained = 1
            elif position.live and live and live.stamp.inode == position.inode:
                log.warning(  # or else a new file has been given the old one's inode
                    "%s seems to have been copied and truncated, which loses any rows written between the two steps",
                    self.path,
                )
            if position.live and (missing := missing_after(position, entries)):
                log.warning("%s.%d is missing among the rotated files, so any rows in it are lost", self.path, missing)
            position.live = False
        gone = [position for position in self.positions if position not in found][:-SPARE_POSITIONS]
        self.positions = [position for position in self.positions if position not in gone]
        self._drained = {one.stamp: one.position for one in entries if one.stamp in self._drained and not one.file}

    def _find_moved(self, position: FileOffset) -> Entry | None:
        for name in moved_files(self.path, position.inode):
            with contextlib.suppress(OSError, DataError):
                file = LogFile(Handle(name))
                if position.match_score(file) and file.size >= position.offset:
                    self._held[file.stamp.inode] = file.handle
                    return Entry(name, file.stamp, position, file)
        return None

    def _must_wait(self, now: float) -> bool:
        """Whether a writer may still be adding to the last file, as it does until it is told of a rotation."""
        last = self.positions[-1] if self.positions else None
        if not last or last.inode not in self._held or (self._stamp and self._stamp.inode == last.inode):
            return False
        self._grace_start = self._grace_start or now
        quiet = time.time() - os.fstat(self._held[last.inode].descriptor).st_ctime
        return (last.torn or quiet < GRACE_SECONDS) and now < self._grace_start + LONGEST_GRACE

    def _close_old(self) -> None:
        """Close the older files, which have all been read, except the newest while it may still be written to."""
        older = [inode for inode in self._held if not (self._stamp and inode == self._stamp.inode)]
        for inode in older:
            if inode != older[-1] or time.time() - os.fstat(self._held[inode].descriptor).st_ctime > HOLD_SECONDS:
                del self._held[inode]


def missing_after(position: FileOffset, entries: list[Entry]) -> int | None:
    """A gap in logrotate's numbering among the files newer than this one, if there is one."""
    positions = {number_of(entry.name): entry.position for entry in entries if not entry.live}
    newer = range(1, next((number for number in positions if positions[number] is position), 0))
    if any(map(positions.get, newer)):  # they have been read, so the numbers rise with time
        return None
    return next((number for number in newer if number not in positions), None)


def best_match(file: LogFile, positions: list[FileOffset]) -> FileOffset | None:
    scores = [(one.inode == file.stamp.inode, one.match_score(file), at) for at, one in enumerate(positions)]
    matches = [score for score in scores if score[1]]
    return positions[max(matches)[2]] if matches else None
