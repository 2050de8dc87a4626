"""Files and stdin as streams of decompressed bytes."""

import contextlib
import functools
import io
import os
import select
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xopen import xopen

from onlinectr.batch import Place
from onlinectr.errors import DataError, UsageError

STDIN = "<stdin>"
MAGIC_SIZE = 6  # bytes that tell any compression
PIPE_SIZE = 1 << 20
PIPE_PATIENCE = 0.002  # seconds for which a read gathers more from a pipe, so that a fast one gives full batches


class Stamp(NamedTuple):
    """What changes whenever a file does."""

    inode: int
    size: int
    modified: int  # nanoseconds

    @classmethod
    def of(cls, file: str | int) -> "Stamp":
        status = os.stat(file)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass
class Log:
    """A named stream of bytes, compressed or not.

    `opener` gives a binary stream with `readinto` and `close`. A read may block, and may return less than was asked,
    whereupon the rows so far are handed on; a read of nothing is the end.
    """

    name: str
    opener: Callable[[], Any]
    rereadable: bool = False
    size: int | None = None  # bytes on disk
    start: Place = field(default_factory=Place)  # where to go on from, once the header is read
    consumed: int = 0  # bytes on disk read so far

    @contextlib.contextmanager
    def open(self) -> Iterator["Stream"]:
        with contextlib.ExitStack() as stack:
            with named_failures(self.name):
                stored = Stored(self, stack.enter_context(contextlib.closing(self.opener())))
                # With threads, xopen may run a program that takes a truncated file for a whole one.
                plain = stack.enter_context(xopen(stored, "rb", threads=0))  # type: ignore[call-overload]
            yield Stream(stored, plain)


@contextlib.contextmanager
def named_failures(name: str) -> Iterator[None]:
    """Each decompressor and file system has errors of its own, with no base class in common."""
    try:
        yield
    except DataError:
        raise
    except EOFError:
        raise DataError(f"{name} is cut short: its compressed data ends in the middle. Fetch it again") from None
    except Exception as error:
        raise DataError(f"can't read {name}: {getattr(error, 'strerror', None) or error}") from error


class Stored(io.RawIOBase):
    """A log's bytes as they are stored, counted, and with the first few open to view however slowly they come."""

    def __init__(self, log: Log, file: Any) -> None:
        self.log, self.file, self.head = log, file, b""
        log.consumed = 0
        room = memoryview(bytearray(MAGIC_SIZE))
        while len(self.head) < MAGIC_SIZE and (size := file.readinto(room[len(self.head) :])):
            self.head += room[len(self.head) : len(self.head) + size]

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        return self.head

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

    stored: Stored
    plain: Any

    @property
    def compressed(self) -> bool:
        return self.plain is not self.stored

    def readinto(self, buffer: memoryview) -> int:
        with named_failures(self.stored.log.name):
            return self.plain.readinto(buffer)

    def seekable_file(self) -> Any:
        """The file itself, if its bytes are the log's and can be read in any order."""
        file = self.stored.file
        return file if not self.compressed and hasattr(file, "seekable") and file.seekable() else None

    def skip(self, size: int) -> None:
        if not self.stored.head and (file := self.seekable_file()):
            file.seek(size, os.SEEK_CUR)
            self.stored.log.consumed += size
            return
        waste = memoryview(bytearray(PIPE_SIZE))
        while size and (read := self.readinto(waste[:size])):
            size -= read


class Pipe(io.FileIO):
    """A pipe, socket or terminal, read in large pieces where the writer is quick and at once where it is slow."""

    def __init__(self, file: str | int) -> None:
        super().__init__(file, closefd=isinstance(file, str))
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(self, fcntl.F_SETPIPE_SZ, PIPE_SIZE)

    def readinto(self, buffer: Any) -> int:
        select.select([self], [], [])  # the parent process may have left it non-blocking
        room, filled = memoryview(buffer), 0
        deadline = time.monotonic() + PIPE_PATIENCE
        while size := super().readinto(room[filled:]):
            filled += size
            left = max(deadline - time.monotonic(), 0)
            if filled == len(room) or not select.select([self], [], [], left)[0]:
                break
        return filled


def logs_at(paths: Sequence[str]) -> list[Log]:
    """The logs that a user named. None, or "-", is stdin, and one with "://" is a URL for fsspec."""
    if list(paths).count("-") > 1:
        raise UsageError("stdin (-) can be read only once")
    return [_log_at(os.fspath(path)) for path in paths or ["-"]]


def _log_at(path: str) -> Log:
    if "://" in path:
        return _log_at_url(path)
    name = STDIN if path == "-" else path
    with named_failures(name):
        # Not sys.stdin's own buffer: a thread that waits on it holds a lock, which Python needs in order to exit.
        file = sys.stdin.fileno() if path == "-" else os.path.join(os.getcwd(), path)
        status = os.stat(file)
    if stat.S_ISDIR(status.st_mode):
        raise DataError(f"{name} is a folder. Name the logs in it, as in {os.path.join(name, '*')}")
    if not stat.S_ISREG(status.st_mode):
        return Log(name, functools.partial(Pipe, file))
    named = path != "-"
    return Log(name, functools.partial(io.FileIO, file, closefd=named), rereadable=named, size=status.st_size)


def _log_at_url(url: str) -> Log:
    try:
        from fsspec.core import url_to_fs
    except ImportError:
        raise DataError(f"{url} is a URL, which needs fsspec: install onlinectr[cluster]") from None
    with named_failures(url):
        files, path = url_to_fs(url)
        return Log(url, functools.partial(files.open, path, "rb"), rereadable=True, size=files.size(path))
