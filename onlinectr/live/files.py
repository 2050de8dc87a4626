"""One file of a rotated log, and its read offset, whose checksums identify it after a rename, copy or compression."""

import contextlib
import functools
import io
import logging
import math
import os
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from onlinectr.batch import Batch, Place
from onlinectr.errors import DataError
from onlinectr.notes import stored
from onlinectr.sources.logs import Log, Stamp, Stream

log = logging.getLogger(__name__)

HEAD_BYTES = 1 << 17
PROBE_BYTES = 1 << 10
CHUNK_BYTES = 1 << 20


class CaughtUp(DataError):
    """There is no more data for now. Unlike an end of file, it leaves a half-written row unread."""


class Line(NamedTuple):
    start: int
    stop: int
    nuls: int  # at its start


class Handle:
    """An open file, which stays readable wherever it is moved, and is closed once nobody refers to it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self.descriptor)


class Bytes(io.RawIOBase):
    """A byte range of a file, with its own read position."""

    def __init__(self, handle: Handle, start: int, stop: int) -> None:
        self.handle, self.at, self.stop = handle, start, stop

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self.handle.descriptor, [memoryview(buffer)[: max(self.stop - self.at, 0)]], self.at)
        self.at += size
        return size

    def seek(self, offset: int, whence: int = os.SEEK_CUR) -> int:
        self.at += offset
        return self.at

    def seekable(self) -> bool:
        return True


def read_up_to(stream: Stream, size: int) -> bytes:
    view, filled = memoryview(bytearray(size)), 0
    while filled < size and (read := stream.readinto(view[filled:])):
        filled += read
    return bytes(view[:filled])


class LogFile:
    """A snapshot of a file. Its text starts after the NULs that a writer leaves in a truncated file."""

    def __init__(self, handle: Handle) -> None:
        self.handle, self.name = handle, handle.name
        self.stamp = Stamp.of(handle.descriptor)
        self.hole = self.origin = 0  # the size of a leading sparse hole, and the NULs after it
        with contextlib.suppress(OSError):
            self.hole = os.lseek(handle.descriptor, 0, os.SEEK_DATA)
        with self.open() as stream:
            self.compressed = stream.compressed
            while (chunk := read_up_to(stream, HEAD_BYTES)) and not chunk.lstrip(b"\0"):
                self.origin += len(chunk)
            self.head = chunk.lstrip(b"\0")
            nuls = len(chunk) - len(self.head)
            self.origin += nuls
            self.head += read_up_to(stream, nuls)

    @property
    def size(self) -> float:
        return math.inf if self.compressed else self.stamp.size - self.hole - self.origin

    @contextlib.contextmanager
    def open(self) -> Iterator[Stream]:
        with Log(self.name, functools.partial(Bytes, self.handle, self.hole, self.stamp.size)).open() as stream:
            stream.skip(self.origin)
            yield stream

    def at(self, start: int, stop: int) -> bytes:
        """Some text of a file that isn't compressed."""
        return os.pread(self.handle.descriptor, stop - start, self.hole + self.origin + start)

    def is_intact(self) -> bool:
        """Whether the file hasn't been truncated since the snapshot. It may have regrown, so content is compared."""
        start = max(len(self.head) - 4 * PROBE_BYTES, 0)
        return self.compressed or self.at(start, len(self.head)) == self.head[start:]

    def first_lines(self, size: int) -> bytes:
        with self.open() as stream:
            text = read_up_to(stream, int(max(min(size, self.size), 0)))
        return text[: text.rfind(b"\n") + 1] if self.is_intact() else b""

    def lines(self, place: Place) -> Iterator[bytes]:
        """The whole lines from a place on."""
        with Tail(self) as tail, contextlib.suppress(CaughtUp):
            tail.seek(place.offset)
            yield from (
                line.encode("latin-1") for line in io.TextIOWrapper(io.BufferedReader(tail), "latin-1", newline="")
            )

    def line(self, place: Place, number: int) -> Line | None:
        """Where a later line lies, however long it is. None if it has no end yet."""
        with Tail(self) as tail, contextlib.suppress(CaughtUp):
            tail.seek(place.offset)
            text, start = io.TextIOWrapper(io.BufferedReader(tail), "latin-1", newline=""), place.offset
            start += sum(len(text.readline()) for _ in range(number - place.line - 1))
            stop, nuls, piece = start, 0, ""
            while not piece.endswith(("\r", "\n")):
                piece = text.readline(CHUNK_BYTES)
                nuls += len(piece) - len(piece.lstrip("\0")) if start + nuls == stop else 0
                stop += len(piece)
            return Line(start, stop, nuls)
        return None


class Tail(io.RawIOBase):
    """Reads a LogFile up to the offset `stop`, and then raises `CaughtUp`."""

    def __init__(self, file: LogFile, stop: float = math.inf) -> None:
        self.file, self.left, self.opened = file, stop, contextlib.ExitStack()
        self.stream = self.opened.enter_context(file.open())
        self.torn = False  # whether the last byte read was in the middle of a line
        self.reads = 0

    def readinto(self, buffer: Any) -> int:
        self.reads += 1
        most = PROBE_BYTES << 2 * min(self.reads, 8)  # the header is all that is wanted at first
        view = memoryview(buffer)[: int(max(min(most, self.left), 0))]
        with self.unpacking():
            size = self.stream.readinto(view) if len(view) else 0
        if not (size and self.file.is_intact()):
            raise CaughtUp
        self.left, self.torn = self.left - size, view[size - 1] not in b"\r\n\0"
        return size

    def seek(self, offset: int, whence: int = os.SEEK_CUR) -> int:
        """Only forward from here."""
        with self.unpacking():
            self.stream.skip(offset)
        self.left, self.torn = self.left - offset, False
        return 0

    @contextlib.contextmanager
    def unpacking(self) -> Iterator[None]:
        """Skip the rest of a damaged archive with a warning, so that it doesn't block the later files."""
        try:
            yield
        except DataError as error:
            if not self.file.compressed:
                raise
            log.warning("%s. Unless it changes, the rest of its rows are lost", error)
            raise CaughtUp from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self.opened.close()
        super().close()


@dataclass(eq=False)
class FileOffset:
    """How far a file has been read, and checksums that identify it (a model file stores none of a log's text).

    Files share a header, so the first checksum covers the first row too. Each further one covers twice as many bytes,
    so that a truncated copy is also recognised. `tail` covers the bytes just before `offset`.
    """

    offset: int = stored("offset", 0)
    line: int = stored("line", 0)
    heads: list[list[int]] = stored("heads", list)  # a size, and the checksum of so many first bytes
    tail: list[int] | None = stored("tail", None)  # a start, a stop and a checksum
    titles: list[str] = stored("titles", list)  # its columns, for a next file that has no header
    header: list[int] = stored("header", lambda: [0, 0])  # the place of the header in force
    inode: int = stored("inode", 0)  # while it was the live file
    live: bool = stored("live", False)
    drained: int = stored("drained", 0)  # the time of its last change, once all of it has been read
    torn: bool = stored("torn", False)
    past: bool = stored("past", False)  # it was rotated before the model first followed the log, and is never read

    @property
    def place(self) -> Place:
        return Place(self.offset, self.line)

    def match_score(self, file: LogFile) -> int:
        """How many checksums the file is long enough to have, or 0 if any of them differs."""
        heads = [(size, checksum) for size, checksum in self.heads if size <= len(file.head)]
        if not heads or any(zlib.crc32(file.head[:size]) != checksum for size, checksum in heads):
            return 0
        if not self.tail or file.compressed or file.size < self.tail[1]:
            return len(heads)
        return len(heads) + 1 if zlib.crc32(file.at(*self.tail[:2])) == self.tail[2] else 0

    def advance(self, file: LogFile, batch: Batch) -> None:
        (self.offset, self.line), self.drained = batch.end, 0
        self.titles = list(batch.cells.titles) if batch.cells else self.titles
        sizes = [size for size, _ in self.heads[:1]] or [len(b"".join(file.head.splitlines(True)[: batch.lines[0]]))]
        if (last := min(self.offset, len(file.head))) > (self.heads[-1][0] if self.heads else 0):
            while sizes[-1] < last:
                sizes.append(min(2 * sizes[-1], last))
            self.heads = [[size, zlib.crc32(file.head[:size])] for size in sizes]
        if not file.compressed:
            start = max(self.offset - PROBE_BYTES, 0)
            if len(text := file.at(start, self.offset)) == self.offset - start and file.is_intact():
                self.tail = [start, self.offset, zlib.crc32(text)]
