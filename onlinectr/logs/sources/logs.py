"""Files and stdin as streams of decompressed bytes."""

import contextlib
import functools
import io
import os
import select
import stat
import sys
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onlinectr.batch import Place
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.lake.backlog import by_time
from onlinectr.logs.lake.table_folders import table_at
from onlinectr.logs.sources.compression import MAGIC_SIZE, decompressed
from onlinectr.logs.sources.excerpt import TAIL_BYTES, Excerpt, Fingerprint
from onlinectr.logs.sources.folders import COMPRESSED, files_at, files_in, is_beside_original
from onlinectr.logs.sources.partitions import NO_PARTITION, Partition
from onlinectr.logs.sources.side_files import is_odd, main_file
from onlinectr.logs.sources.urls import decoded, filesystem, open_url, size_of
from onlinectr.support.wording import without_secrets

STDIN = "<stdin>"
CHECKED_BYTES = 256  # of the last read from a file, which must still be there after the next
PIPE_SIZE = 1 << 20
PIPE_WAIT = 0.002  # seconds for which a read waits for more from a pipe, so that a fast one gives full batches


class ReadError(DataError):
    """A log's bytes can't be had, as opposed to understood."""


class Stamp(NamedTuple):
    """A file's identity and version, for detecting changes."""

    inode: int
    size: int
    modified: int  # nanoseconds

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        return cls.from_status(os.stat(file))

    @classmethod
    def from_status(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass
class Log:
    """A named stream of bytes, compressed or not.

    `opener` returns a binary stream with `readinto` and `close`. A read may block. After a short read the rows so far
    are passed on, and an empty read is the end.
    """

    name: str
    opener: Callable[[], Any]
    rereadable: bool = False
    size: int | None = None  # bytes on disk
    start: Place = field(default_factory=Place)  # where to resume, once the header is read
    tolerant: bool = False  # a row past a limit is a bad row, not the end of the run
    keeps_blanks: bool = False  # and so is a blank line
    prompt: bool = False  # the writer of a pipe awaits an answer to each row, so no read waits for more
    consumed: int = 0  # bytes on disk read so far
    partition: Partition = NO_PARTITION
    in_memory: bool = False  # rows that Python gave, which are no file
    stamp: Stamp | None = None  # of a file that was found in a folder
    fingerprint: Fingerprint | None = None  # once it has been read to its end
    may_lack_columns: bool = False  # it is one of several files, whose columns may change from one to the next
    main: "Log | None" = None  # its folder's main file, if this one may be a side file such as a manifest
    passed_over: bool = False  # it has proved to be one

    @contextlib.contextmanager
    def open(self) -> Iterator["Stream"]:
        with contextlib.ExitStack() as stack:
            with read_errors(self.name):
                raw = RawFile(self, stack.enter_context(contextlib.closing(self.opener())))
                plain = stack.enter_context(decompressed(raw, raw.head))
            yield Stream(raw, plain)


@contextlib.contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Turn any failure into a DataError that names the log. Decompressors' errors have no common base class."""
    try:
        yield
    except DataError:
        raise
    except EOFError:
        raise ReadError(f"{name} is cut short: its compressed data ends in the middle. Fetch it again") from None
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ReadError(without_secrets(f"can't read {name}: {reason}")) from None


class RawFile(io.RawIOBase):
    """A log's raw bytes. It counts them, and buffers the first few to detect the compression."""

    def __init__(self, log: Log, file: Any) -> None:
        self.log, self.file, self.head = log, file, b""
        log.consumed = 0
        if log.prompt and isinstance(file, Pipe):
            file.wait = 0
        view = memoryview(bytearray(MAGIC_SIZE))
        while len(self.head) < MAGIC_SIZE and (size := file.readinto(view[len(self.head) :])):
            self.head += view[len(self.head) : len(self.head) + size]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.head:
            size = min(len(buffer), len(self.head))
            buffer[:size], self.head = self.head[:size], self.head[size:]
        else:
            size = self.file.readinto(buffer)
        self.log.consumed += size
        return size


@dataclass
class Stream:
    """An open log."""

    raw: RawFile
    plain: Any
    excerpt: Excerpt = field(default_factory=Excerpt)

    @property
    def compressed(self) -> bool:
        return self.plain is not self.raw

    def readinto(self, buffer: memoryview) -> int:
        with read_errors(self.raw.log.name):
            size = self.plain.readinto(buffer)
        if self.raw.log.in_memory:  # only a file has to be known again
            return size
        self.excerpt.add(buffer[:size])
        if not size:
            self.raw.log.fingerprint = self.excerpt.fingerprint()
        return size

    def seekable_file(self) -> Any:
        """The underlying file, if it is uncompressed and seekable."""
        file = self.raw.file
        return file if not self.compressed and hasattr(file, "seekable") and file.seekable() else None

    def skip(self, size: int) -> None:
        """Seek where that is possible, but read what the excerpt needs."""
        discarded, file = memoryview(bytearray(min(size, PIPE_SIZE))), self.seekable_file()
        while size:
            if file and size > TAIL_BYTES and self.excerpt.size and not self.raw.head:
                file.seek(gap := size - TAIL_BYTES, os.SEEK_CUR)
                self.excerpt.skip(gap)
                self.raw.log.consumed, size = self.raw.log.consumed + gap, TAIL_BYTES
            if not (read := self.readinto(discarded[: min(size, TAIL_BYTES) if file else size])):
                return
            size -= read


class RegularFile(io.FileIO):
    """A file that had `size` bytes when the run began. It may grow, but what it held must stay."""

    def __init__(self, file: str | int, size: int) -> None:
        super().__init__(file, closefd=isinstance(file, str))
        self.size, self.last, self.last_offset = size, b"", 0

    def readinto(self, buffer: Any) -> int:
        size, descriptor = super().readinto(buffer) or 0, self.fileno()
        if (
            os.fstat(descriptor).st_size < self.size
            or os.pread(descriptor, len(self.last), self.last_offset) != self.last
        ):
            raise OSError("it was truncated or overwritten during the run")
        if size:
            self.last = bytes(memoryview(buffer)[:size][-CHECKED_BYTES:])
            self.last_offset = self.tell() - len(self.last)
        return size


class Pipe(io.FileIO):
    """A pipe, socket or terminal, read in large pieces where the writer is quick and at once where it is slow."""

    wait = PIPE_WAIT

    def __init__(self, file: str | int) -> None:
        super().__init__(file, closefd=isinstance(file, str))
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self, fcntl.F_SETPIPE_SZ, PIPE_SIZE)

    def readinto(self, buffer: Any) -> int:
        select.select([self], [], [])  # the parent process may have left it non-blocking
        view, filled = memoryview(buffer), 0
        deadline = time.monotonic() + self.wait
        while size := super().readinto(view[filled:]):
            filled += size
            left = max(deadline - time.monotonic(), 0)
            if filled == len(view) or not select.select([self], [], [], left)[0]:
                break
        return filled


def logs_at(paths: Sequence[str], outputs: Collection[str] = ()) -> list[Log]:
    """The logs that a user named. No path, or "-", is stdin, and one with "://" is a URL for fsspec.

    A folder, or a URL's glob, stands for its files, and a Delta or Iceberg table for its current ones. `outputs` are
    the real paths of files that are never among them.
    """
    if list(paths).count("-") > 1:
        raise UsageError("stdin (-) can be read only once")
    logs = [log for path in paths or ["-"] for log in _without_copies(_logs_at(os.fspath(path), outputs))]
    for log in logs:
        log.may_lack_columns = len(logs) > 1
    return logs


def with_main_file(logs: list[Log]) -> list[Log]:
    """A folder's logs, with `main` set for those that may be side files."""
    named = {log.name: log for log in logs}
    main = main_file({log.name: log.size or 0 for log in logs})
    return [replace(log, main=named[main]) if is_odd(log.name, log.size or 0, main) else log for log in logs]


def _without_copies(logs: list[Log]) -> list[Log]:
    """Leave out a folder's `x.gz` if it begins as `x` does, or can't be read yet."""
    named = {log.name: log for log in logs}

    def start(log: Log) -> bytes:
        with log.open() as stream:
            stream.skip(TAIL_BYTES)
            return stream.excerpt.head

    def is_copy(log: Log) -> bool:
        try:
            return is_beside_original(log.name, named) and start(log) == start(named[COMPRESSED.sub("", log.name)])
        except DataError:
            return True

    return [log for log in logs if not is_copy(log)]


def _logs_at(path: str, outputs: Collection[str]) -> list[Log]:
    if path.startswith("kafka://"):
        raise UsageError("a Kafka topic has no end, so only `fit --follow` can read it")
    if path != "-" and (table := table_at(path)):
        if not (files := by_time(table.files_at(table.version))):
            raise DataError(f"the table {table.name} has no rows")
        return list(files)
    if "://" in path:
        return _logs_at_url(path)
    if path == "-" or not os.path.isdir(path):
        return [_log_at(path)]
    try:
        found, root, here = list(files_in(path, outputs)), os.path.abspath(path), os.getcwd()
    except OSError as error:
        raise DataError(f"can't read {error.filename}: {error.strerror}") from None
    if not found:
        raise DataError(f"there is no log in the folder {path}")
    logs = [
        Log(
            name,
            functools.partial(RegularFile, os.path.join(here, name), status.st_size),
            rereadable=True,
            size=status.st_size,
            partition=Partition.of(os.path.abspath(name), root),
            stamp=Stamp.from_status(status),
        )
        for name, status in found
    ]
    return with_main_file(logs)


def _log_at(path: str) -> Log:
    name = STDIN if path == "-" else path
    with read_errors(name):
        # Not sys.stdin's own buffer: a thread that waits on it holds a lock, which Python needs in order to exit.
        file = sys.stdin.fileno() if path == "-" else os.path.join(os.getcwd(), path)
        status = os.stat(file)
    if not stat.S_ISREG(status.st_mode):
        return Log(name, functools.partial(Pipe, file))
    opener = functools.partial(RegularFile, file, status.st_size)
    return Log(name, opener, path != "-", status.st_size, partition=Partition.of(os.path.abspath(path)))


def _logs_at_url(url: str) -> list[Log]:
    """The logs' names, which messages and outputs show, lack the URL's password and query."""
    with read_errors(name := without_secrets(url.partition("?")[0])):
        files, path = filesystem(url)
        if (listing := files_at(files, path)) is None:
            opener = functools.partial(open_url, files, path, size := size_of(files, path))
            return [Log(name, opener, rereadable=True, size=size, partition=Partition.of(decoded(files, name)))]
    root, found = listing
    if not found:
        raise DataError(f"there is no log at {name}")
    logs = [
        Log(
            without_secrets(files.unstrip_protocol(file.path).partition("?")[0]),
            functools.partial(open_url, files, file.path, file.size),
            rereadable=True,
            size=file.size,
            partition=Partition.of(decoded(files, file.path), decoded(files, root)),
            stamp=Stamp(zlib.crc32(file.path.encode()), file.size or 0, file.modified) if file.modified else None,
        )
        for file in found
    ]
    return with_main_file(logs)
