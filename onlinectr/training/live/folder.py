"""Follows a folder, at any depth: each file is learned once, whenever it arrives and however slowly it is written."""

import contextlib
import heapq
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from onlinectr.errors import DataError
from onlinectr.logs.formats.tables import is_side_file
from onlinectr.logs.sources.folders import Contents, contents, in_order, is_beside_original, natural
from onlinectr.logs.sources.logs import Log, Stamp
from onlinectr.logs.sources.partitions import Partition
from onlinectr.logs.sources.record import FileRecord
from onlinectr.logs.sources.side_files import is_odd, main_file
from onlinectr.support.cores import run_in_background
from onlinectr.support.wording import counted
from onlinectr.training.live.follower import Entry, Follower
from onlinectr.training.live.log_files import Handle, LogFile

log = logging.getLogger(__name__)

WATCHED = 24  # of the most recently changed files, and as many folders, are checked at every look
TICK_NANOSECONDS = 20_000_000  # within which two changes may give a folder the same modification time
SETTLE_SECONDS = 60.0  # for which a file must be unchanged to count as finished
LONGEST_REST = 30.0
FILES_AHEAD = 4  # enough to keep the thread that opens them busy, and so on a core of its own


class Listing:
    """A folder's files and their stamps. `changed` collects the paths of those that are new or different."""

    def __init__(self, root: str, outputs: Collection[str]) -> None:
        self.root, self.outputs = root, outputs
        self.files: dict[str, Stamp] = {}
        self.folders: dict[str, int] = {}  # when each was modified, or minus that if it may have been modified again
        self.changed: set[str] = set()
        self._watched = Contents([], [root])

    def look_everywhere(self) -> None:
        before, self.files, self.folders = self.files, {}, {}
        changed, self.changed = self.changed, set()
        self._list(self.root)
        self.changed = {path for path, stamp in self.files.items() if path in changed or before.get(path) != stamp}
        self._watch(self.files, self.folders)

    def look_nearby(self) -> None:
        """Check only where the latest changes were, which is where the next ones usually are."""
        files, folders = len(self.files), len(self.folders)
        for folder in self._watched.folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if os.stat(folder).st_mtime_ns != self.folders.get(folder):
                    self._list(folder)
        for path in self._watched.files:
            self._check(path)
        if (files, folders) != (len(self.files), len(self.folders)):
            self._watch({*self._watched.files, *self.changed}, {*self._watched.folders, *list(self.folders)[folders:]})

    def _list(self, folder: str) -> None:
        """Add what is new in a folder."""
        try:
            modified, now = os.stat(folder).st_mtime_ns, time.time_ns()
            files, folders = contents(folder, self.outputs)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise DataError(f"can't read {folder}: {error.strerror}") from None
        self.folders[folder] = -modified if abs(now - modified) < TICK_NANOSECONDS else modified
        for path in files:
            if path not in self.files:
                self._check(path)
        for path in folders:
            if path not in self.folders:
                self._list(path)

    def _check(self, path: str) -> None:
        with contextlib.suppress(OSError):
            if (stamp := Stamp.of(path)) != self.files.get(path):
                self.files[path] = stamp
                self.changed.add(path)

    def _watch(self, files: Collection[str], folders: Collection[str]) -> None:
        files = heapq.nlargest(WATCHED, filter(self.files.get, files), lambda path: self.files[path].modified)
        watched = {self.root}
        for folder in heapq.nlargest(WATCHED, folders, lambda path: abs(self.folders.get(path, 0))):
            while folder in self.folders and folder not in watched:
                watched.add(folder)
                folder = os.path.dirname(folder)
        self._watched = Contents(files, sorted(watched))


class FolderFollower(Follower):
    def __init__(self, path: str, record: FileRecord, outputs: Collection[str]) -> None:
        super().__init__(path, record, outputs)
        self.listing = Listing(path, outputs)
        self._queue: deque[str] = deque()
        self._unfinished: dict[str, tuple[Stamp, str]] = {}  # files that end in the middle, and how
        self._opened_at = self._retry_at = 0.0
        self._main = ""  # the file that is surest to be a log
        self._side_files: set[Stamp] = set()
        self._pool = ThreadPoolExecutor(1, "opener", run_in_background)
        self._ahead: dict[str, Future[LogFile]] = {}  # the next files are opened while this one is learned
        self._done = {stamp: match for stamp, match in self._done.items() if match and not match.position.foreign}

    def titles(self) -> tuple[str, ...]:
        return ()

    def version(self) -> object:
        self._look()
        return dict(self.listing.files)

    def unread(self) -> Iterator[Entry]:
        for path in in_order(self.listing.files):
            with contextlib.suppress(OSError, DataError):
                if (file := LogFile(Handle(path))).is_readable() and not self._is_side_file(file):
                    yield Entry(file, partition=self._partition(path))

    def first_rows(self) -> list[Log]:
        logs = super().first_rows()
        return [replace(one, may_lack_columns=len(logs) > 1) for one in logs]

    def _is_side_file(self, file: LogFile) -> bool:
        """If so, it is named once, and passed over until it changes."""
        has_line = b"\n" in file.head or file.ends_in_brace()
        is_suspect = has_line and is_odd(file.name, file.stamp.size, self._main or file.name)
        if is_suspect and file.stamp not in self._side_files:
            with contextlib.suppress(OSError, DataError):  # either file may be unfinished
                if is_side_file(file.log, LogFile(Handle(self._main)).log, self.layout, self.label):
                    self._side_files.add(file.stamp)
        return file.stamp in self._side_files

    def next_unread(self) -> Entry | None:
        if not self._queue:
            self._queue.extend(self._next_round())
        while self._queue:
            if entry := self._open(self._queue.popleft()):
                return entry
        self.behind = bool(self.listing.changed) or not self.listing.folders
        return None

    def _look(self) -> bool:
        """Returns whether it looked everywhere."""
        if everywhere := (now := time.monotonic()) >= self._scan_at:
            self.listing.look_everywhere()
            self._present = set(self.listing.files.values())
            self._done = {stamp: match for stamp, match in self._done.items() if stamp in self._present}
            self._side_files &= self._present
            sizes = {path: stamp.size for path, stamp in self.listing.files.items()}
            self._main = main_file(sizes) if sizes else ""
            self._scanned(now)
        else:
            self.listing.look_nearby()
        return everywhere

    def _next_round(self) -> list[str]:
        """The files that have changed, in order."""
        now, everywhere, listing = time.monotonic(), self._look(), self.listing
        for path, (stamp, _) in list(self._unfinished.items()):
            if path not in listing.files:
                del self._unfinished[path]
            elif is_settled(path, stamp):
                self._done.pop(stamp, None)
                listing.changed.add(path)
        listing.changed = {path for path in listing.changed if listing.files[path] not in self._done}
        self._leave_out_old()
        if not listing.changed:
            if everywhere:
                self._idle_at = now
                self.record.trim()
            return []
        self.active = now
        if now < self._retry_at and listing.changed <= self._unfinished.keys():
            return []
        last = max(map(natural, listing.changed))
        listing.look_nearby()  # an earlier file may have changed between being checked and the later one being found
        paths = [path for path in listing.changed if natural(path) <= last]
        listing.changed.difference_update(paths)
        self._present.update(listing.files[path] for path in paths)
        return in_order(paths)

    def _leave_out_old(self) -> None:
        listing = self.listing
        listing.changed = {path for path in listing.changed if not self.record.has_dropped(listing.files[path])}
        if old := {path for path in listing.changed if self.record.is_too_old(listing.files[path])}:
            message = "the model's record of files doesn't reach back to %s, up to %s, which are taken as learned"
            log.warning(message, counted(len(old), "file"), max(old, key=natural))
            listing.changed -= old

    def _open(self, path: str) -> Entry | None:
        self._opened_at = time.monotonic()
        self._unfinished.pop(path, None)
        opening = self._ahead.pop(path, None)
        for later in itertools.islice(self._queue, FILES_AHEAD):
            if later not in self._ahead:
                self._ahead[later] = self._pool.submit(unpack, later)
        try:
            file = opening.result() if opening else LogFile(Handle(path))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DataError(f"can't read {path}: {error.strerror}") from None
        except DataError as error:
            self._wait_for(path, self.listing.files[path], str(error))
            return None
        if file.stamp in self._done or not file.head:
            return None
        if not file.is_readable():
            self._wait_for(path, file.stamp, f"{path} is cut short: it lacks the index that ends a Parquet file")
            return None
        partition = self._partition(path)
        others = () if is_beside_original(path, self.listing.files) else self._present
        matches = self.record.matches(file, file.stamp.inode, partition.checksum(self.columns), others)
        match = next((match for match in matches if not match.position.foreign), None)
        if not match and (self.record.has_dropped(file.stamp, file.head) or self._is_side_file(file)):
            self._done[file.stamp] = None
            return None
        if not match:
            self.record.note_if_changed(path)
        if not match or match.unread:
            return Entry.of(file, match, partition=partition)
        self._done[file.stamp] = match
        if match.position.stamp in self._present:
            log.info("%s repeats a file that has been learned, so it is skipped", path)
        elif match.whole:
            self._finish(file.stamp, match.position)
        return None

    def _partition(self, path: str) -> Partition:
        return Partition.of(os.path.abspath(path), os.path.abspath(self.path))

    def has_last_line(self, entry: Entry) -> bool:
        file = entry.file
        return file.compressed or is_settled(file.name, file.stamp) or file.ends_in_brace()

    def drain(self, entry: Entry, torn: bool, damage: str) -> None:
        file = entry.file
        if not (torn or damage):
            return super().drain(entry, torn, damage)
        if file.compressed:  # it has to be decompressed from its start each time
            self._retry_at = (now := time.monotonic()) + min(10 * (now - self._opened_at), LONGEST_REST)
        return self._wait_for(file.name, file.stamp, damage or f"{file.name} ends without a line end")

    def _wait_for(self, path: str, stamp: Stamp, problem: str) -> None:
        self._done[stamp] = None
        if is_settled(path, stamp):
            log.warning("%s. Unless it changes, the rest of it is left out", problem)
        else:
            self._unfinished[path] = stamp, problem

    def pass_over(self, entry: Entry, error: DataError) -> None:
        log.warning("%s is skipped until it changes, since it is no log like the others: %s", entry.file.name, error)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for path in self._unfinished:
            log.info("%s may still be being written, so the rest of it is left for the next run", path)


def unpack(path: str) -> LogFile:
    return LogFile(Handle(path)).unpacked()


def is_settled(path: str, stamp: Stamp) -> bool:
    """The stamp may be from long before, if the file took long to read."""
    with contextlib.suppress(OSError):
        return time.time() >= stamp.modified / 1e9 + SETTLE_SECONDS and Stamp.of(path) == stamp
    return False
