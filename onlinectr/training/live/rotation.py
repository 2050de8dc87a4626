"""Follows one log through its rotations."""

import contextlib
import itertools
import logging
import os
import stat
import time
from collections import deque
from collections.abc import Collection, Iterator

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.sources.folders import is_beside_original
from onlinectr.logs.sources.logs import Stamp
from onlinectr.logs.sources.record import CHANCE_BYTES, FileRecord, Match, Position
from onlinectr.training.live.follower import Entry, Follower
from onlinectr.training.live.log_files import Handle, LogFile
from onlinectr.training.live.names import RotatedNames
from onlinectr.training.live.scan import FoundFile, Scan, mark

log = logging.getLogger(__name__)

GRACE_SECONDS = 1.5  # for which a renamed file must be quiet before the next is begun
LONGEST_GRACE = 5.0
HOLD_SECONDS = 60.0  # for which a quiet file that was moved or deleted stays open
SPARE_POSITIONS = 64  # kept for files that are gone, in case one comes back


class RenameRace(Exception):
    """Files were renamed during a scan."""


class LogFollower(Follower):
    def __init__(self, path: str, record: FileRecord, outputs: Collection[str]) -> None:
        super().__init__(path, record, outputs)
        self.names = RotatedNames(path, record.state.paths, record.state.others)
        self._queue: deque[FoundFile] = deque()  # the rotated files that the last scan found to have more rows
        self._rotated: list[FoundFile] = []  # all that it found
        self._live: FoundFile | None = None
        self._held: dict[int, Handle] = {}  # files that have been live, by inode
        self._gone: set[Position] = set()
        self._stamp: Stamp | None = None
        self._grace_start = 0.0

    def version(self) -> object:
        return [one.stamp for one in (*self._scan(), self._live) if one]

    def unread(self) -> Iterator[Entry]:
        for one in filter(None, (*self._rotated, self._live)):
            with contextlib.suppress(OSError, DataError):
                yield Entry(one.open(), one.position, live=one is self._live)

    def next_unread(self) -> Entry | None:
        now, stamp = time.monotonic(), None
        with contextlib.suppress(OSError):
            stamp = Stamp.of(self.path)
        if changed := stamp != self._stamp:
            self._stamp, self.active = stamp, now
        if not self._queue and now < self._scan_at:
            if not changed:
                return None
            if (live := self._open_live()) and self._is_unrotated(live):
                return self._entry(live, live=True)
        entry = self._next_rotated(fresh=False) or self._after_scan(now)
        if entry and entry.position is None and self._must_wait(now):
            self._queue.clear()
            self.behind, self.active, self._scan_at = True, now, 0.0
            return None
        if not self.behind:
            self._grace_start = 0.0
            self._close_old()
        return entry

    def _is_unrotated(self, live: FoundFile) -> bool:
        if not (before := self._live) or not live.position:
            return False
        return live.position is before.position and live.stamp.inode == before.stamp.inode

    def _after_scan(self, now: float) -> Entry | None:
        self._queue = deque(one for one in self._scan() if one.stamp not in self._done)
        self._scanned(now)
        self.behind = bool(self._queue) or not self._live
        if self._queue:
            return self._next_rotated(fresh=True)
        entry = self._entry(self._live, live=True) if self._live else None
        self._idle_at = 0.0 if entry else now
        return entry

    def _next_rotated(self, fresh: bool) -> Entry | None:
        """The next file in the queue. If the files have changed since the scan, there must be another scan."""
        while self._queue:
            one, self._scan_at, self.behind = self._queue.popleft(), 0.0, True
            try:
                file = one.open()
            except (OSError, DataError):
                break
            if file.stamp != one.stamp and not (fresh and file.stamp.inode == one.stamp.inode):
                break
            match = next((match for match in self._matches(file) if not match.position.foreign), None)
            if entry := self._entry(FoundFile(one.name, file.stamp, match, file)):
                return entry
        self._queue.clear()
        return None

    def _entry(self, one: FoundFile, live: bool = False) -> Entry | None:
        """None if the file has nothing to read."""
        if live and one.position:
            one.position.followed = one.position.live = True
            one.position.stamp = one.position.stamp._replace(inode=one.stamp.inode)
        if one.stamp in self._done and ((done := self._done[one.stamp]) and done.position) is one.position:
            return None
        if one.match and one.match.whole and not one.match.unread:
            self._finish(one.stamp, one.position)
        elif (one.match and not one.match.whole) or not one.open().head:
            self._done[one.stamp] = one.match
        else:
            return Entry.of(one.open(), one.match, live)
        return None

    def advance(self, entry: Entry, batch: Batch) -> Position:
        if entry.position is None and self.record.state.torn:
            name = entry.file.name
            log.warning("the file before %s ends in half a row, which is left out unless it is finished", name)
        position = super().advance(entry, batch)
        position.followed, position.live = True, entry.live
        if position is self._latest():
            self.record.state.torn = False
        return position

    def drain(self, entry: Entry, torn: bool, damage: str) -> None:
        super().drain(entry, torn, damage)
        if damage:
            log.warning("%s. Unless it changes, the rest of its rows are lost", damage)
        elif entry.position and entry.position is self._latest():
            self.record.state.torn = torn

    def _latest(self) -> Position | None:
        return next((one for one in reversed(self.record.positions) if one.followed), None)

    def _scan(self) -> list[FoundFile]:
        """The rotated files at one moment, the oldest first."""
        while True:
            try:
                self._live, found = self._look()
                scan = Scan(self.record, self.names, self._live, found)
                if not any(map(self._find_moved, scan.missing())):
                    break
            except RenameRace:
                time.sleep(0.001)
            except OSError as error:
                raise DataError(f"can't read {error.filename or self.path}: {error.strerror}") from None
        scan.report_losses()
        self._rotated = rotated = scan.rotated(self.trained)
        if rotated and scan.first and not self.trained:
            log.info("a new model learns the rotated files of %s first, from %s on", self.path, rotated[0].name)
        for one in rotated:
            if one.match and not one.match.unread:
                self._finish(one.stamp, one.position)
        self._done |= {one.stamp: one.match for one in found if one.match and not one.match.unread}
        self._done |= {one.stamp: None for one in scan.unrelated}
        if self._live and all(one.position for one in rotated):
            self._forget({one.position for one in (*found, self._live) if one})
        return rotated

    def _look(self) -> tuple[FoundFile | None, list[FoundFile]]:
        """The live file, and the others that may have rows."""
        if live := self._open_live():
            self.names.add_target(os.path.realpath(self.path))
        listing = self._listing()
        inodes = {stamp.inode for stamp in listing.values()} | {live and live.stamp.inode}
        files = [(name, stamp) for name, stamp in listing.items() if not self._is_live(stamp, live)]
        files += [(one.name, Stamp.of(one.descriptor)) for inode, one in self._held.items() if inode not in inodes]
        self._present = {stamp for _, stamp in files} | ({live.stamp} if live else set())
        found = [one for name, stamp in files if (one := self._identify(name, stamp))]
        if live and (position := live.position) and position.size < CHANCE_BYTES:
            renamed = any(one.position is position and one.stamp.inode == position.inode for one in found)
            live.match = None if renamed else live.match
        moves = {(name, stamp.inode) for name, stamp in listing.items()}
        moves ^= {(name, stamp.inode) for name, stamp in self._listing().items()}
        if any(itertools.starmap(self._may_be_own, moves)):
            raise RenameRace
        if live and not live.open().is_intact():
            raise RenameRace
        return live, found

    def _listing(self) -> dict[str, Stamp]:
        found = {}
        for folder in self.names.folders():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder or ".") as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):
                        if stat.S_ISREG((status := entry.stat(follow_symlinks=False)).st_mode):
                            found[os.path.join(folder, entry.name)] = Stamp.from_status(status)
        own = set(map(os.path.basename, self.outputs))
        return {
            name: stamp
            for name, stamp in found.items()
            if not (name == self.path or is_beside_original(name, found))
            and not (os.path.basename(name) in own and os.path.realpath(name) in self.outputs)
        }

    def _is_named(self, name: str) -> bool:
        return self.names.is_numbered(name) or self.names.is_in_series(name)

    def _may_be_own(self, name: str, inode: int) -> bool:
        """Other files may come and go at any rate without disturbing a scan."""
        return self._is_named(name) or any(one.inode == inode and one.followed for one in self.record.positions)

    def _is_live(self, stamp: Stamp, live: FoundFile | None) -> bool:
        """Whether another name is the live file's too, as where the log is a link to today's file."""
        if not live or stamp.inode != live.stamp.inode:
            return False
        with contextlib.suppress(FileNotFoundError):
            if Stamp.of(self.path).inode == stamp.inode:
                return True
        raise RenameRace

    def _open_live(self) -> FoundFile | None:
        try:
            handle = Handle(self.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DataError(f"can't read {self.path}: {error.strerror}") from None
        if not stat.S_ISREG(os.fstat(handle.descriptor).st_mode):
            raise DataError(f"{self.path} is not a regular file, so it can't be followed")
        file = LogFile(handle)
        if file.compressed or file.parquet:
            raise DataError(f"{self.path} is compressed or Parquet, so it can't be followed; follow its folder")
        self._held.setdefault(file.stamp.inode, handle)
        matches = (match for match in self._matches(file) if match.whole and not match.position.foreign)
        return FoundFile(self.path, file.stamp, next(matches, None), file)

    def _matches(self, file: LogFile) -> list[Match]:
        """A file that is like a foreign one is that file only if no other is."""
        return [
            match
            for match in self.record.matches(file, file.stamp.inode)
            if not match.position.foreign or (match.whole and match.position.stamp not in self._present)
        ]

    def _identify(self, name: str, stamp: Stamp) -> FoundFile | None:
        """None for a file that holds no rows, or none that can be read."""
        handle = self._held.get(stamp.inode)
        if stamp in self._done:
            return (match := self._done[stamp]) and FoundFile(name, stamp, match)
        try:
            file = LogFile(handle or Handle(name))
        except FileNotFoundError:
            file = None
        except (OSError, DataError) as error:
            if self._is_named(name):
                log.warning("%s is skipped until it changes: %s", name, error)
            self._done[stamp] = None
            return None
        if not file or file.stamp.inode != stamp.inode:
            if self._may_be_own(name, stamp.inode):
                raise RenameRace
            return None
        match = next((one for one in self._matches(file) if not (handle and one.position.foreign)), None)
        if match and match.position.foreign:
            if file.stamp.size > match.position.stamp.size and not file.compressed:  # it is being written
                self.names.add_other(name)
            match = mark(self.record, match.position, file)
        return FoundFile(name, file.stamp, match, file if handle else None)

    def _find_moved(self, position: Position) -> bool:
        for name in self.names.in_subfolders(position.inode):
            with contextlib.suppress(OSError, DataError):
                matches = self._matches(LogFile(Handle(name)))
                searched = os.path.dirname(name) in self.names.folders()
                if not searched and any(match.whole and match.position is position for match in matches):
                    self.names.add(name)
                    return True
        return False

    def _forget(self, seen: set[Position | None]) -> None:
        """Drop the files that two scans running haven't found, but for the latest."""
        gone = [one for one in self.record.positions if (one.followed or one.foreign) and one not in seen]
        if len(gone) > 2 * SPARE_POSITIONS:
            dropped = self._gone.intersection(gone[:-SPARE_POSITIONS])
            state = self.record.state
            state.deleted = max([state.deleted, *(one.stamp.modified for one in dropped if one.followed)])
            self.record.keep(one for one in self.record.positions if one not in dropped)
        self._gone = set(gone)
        self._done = {stamp: match for stamp, match in self._done.items() if stamp in self._present}
        self.names.trim()
        self.record.trim()

    def _must_wait(self, now: float) -> bool:
        """Whether a writer may still be adding to the last file, as it does until it is told of a rotation."""
        last = self._latest()
        if not last or last.inode not in self._held or (self._stamp and self._stamp.inode == last.inode):
            return False
        self._grace_start = self._grace_start or now
        quiet = time.time() - os.fstat(self._held[last.inode].descriptor).st_ctime
        return (self.record.state.torn or quiet < GRACE_SECONDS) and now < self._grace_start + LONGEST_GRACE

    def _close_old(self) -> None:
        """Close the older files, which have all been read, except the newest while it may still be written to."""
        older = [inode for inode in self._held if not (self._stamp and inode == self._stamp.inode)]
        for inode in older:
            if inode != older[-1] or time.time() - os.fstat(self._held[inode].descriptor).st_ctime > HOLD_SECONDS:
                del self._held[inode]
