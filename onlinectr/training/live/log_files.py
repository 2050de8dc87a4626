"""One file of a followed log or folder, as it was at one moment."""

import contextlib
import functools
import io
import math
import os
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from onlinectr.batch import Place
from onlinectr.errors import DataError
from onlinectr.logs.sources.content import Content
from onlinectr.logs.sources.excerpt import HEAD_BYTES, TAIL_BYTES
from onlinectr.logs.sources.logs import Log, Stamp, read_errors

PROBE_BYTES = 1 << 10
CHUNK_BYTES = 1 << 20
UNPACKED_BYTES = 1 << 25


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
    """A byte range of a file, as a file with its own read position."""

    def __init__(self, handle: Handle, start: int, stop: int) -> None:
        self.handle, self.start, self.size, self.at = handle, start, stop - start, 0

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(self.size - self.at, 0)]
        size = os.preadv(self.handle.descriptor, [view], self.start + self.at)
        self.at += size
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.at = offset + (0, self.at, self.size)[whence]
        return self.at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class LogFile(Content):
    """A snapshot of a file: what is added later isn't read."""

    def __init__(self, handle: Handle) -> None:
        self.handle, self.name = handle, handle.name
        self.stamp, self.hole = Stamp.of(handle.descriptor), 0  # a leading sparse hole needn't be read
        with contextlib.suppress(OSError):
            self.hole = os.lseek(handle.descriptor, 0, os.SEEK_DATA)
        opener = functools.partial(Bytes, handle, self.hole, self.stamp.size)
        super().__init__(Log(self.name, opener, size=self.stamp.size - self.hole))

    def unpacked(self) -> Self:
        """Keep a small compressed file's text in memory, if all of it can be read."""
        if self.compressed and self.stamp.size <= UNPACKED_BYTES // 8:
            with contextlib.suppress(DataError), self.log.open() as stream, read_errors(self.name):
                if len(text := stream.plain.read(UNPACKED_BYTES)) < UNPACKED_BYTES:
                    self.log = Log(self.name, functools.partial(io.BytesIO, text), size=len(text))
        return self

    def at(self, start: int, stop: int) -> bytes:
        if self.compressed:
            return super().at(start, stop)
        start, stop = (min(self.hole + self.origin + offset, self.stamp.size) for offset in (start, stop))
        return os.pread(self.handle.descriptor, stop - start, start)

    def ends_in_brace(self) -> bool:
        """A JSON object needs no line end to show that it is whole. For a compressed file, this is a guess."""
        return self.head.startswith(b"{") if self.compressed else self._ends_in(b"}")

    def _ends_in(self, end: bytes) -> bool:
        return os.pread(self.handle.descriptor, len(end), max(self.stamp.size - len(end), 0)) == end

    def is_readable(self) -> bool:
        """A Parquet file can't be read until its index has been written, at its end."""
        return not self.parquet or self.compressed or self._ends_in(b"PAR1")

    def before(self, offset: int) -> bytes:
        """The text just before an offset, if it can be had at little cost."""
        start = max(offset - TAIL_BYTES, 0)
        text = b"" if self.compressed else self.at(start, offset)
        return text if len(text) == offset - start and self.is_intact() else b""

    def is_intact(self) -> bool:
        """Whether the file hasn't been truncated since the snapshot. It may have regrown, so content is compared."""
        start = max(len(self.head) - 4 * PROBE_BYTES, 0)
        return self.compressed or self.at(start, len(self.head)) == self.head[start:]

    def first_lines(self, size: int) -> bytes:
        pieces, left = [], size
        with Tail(self, from_top=True) as tail, contextlib.suppress(CaughtUp):
            while left > 0:
                pieces.append(tail.read(min(left, HEAD_BYTES)) or b"")
                left -= len(pieces[-1])
        text = b"".join(pieces)
        if not self.is_intact():
            return b""
        if len(text) < size and text.endswith(b"}") and b"\n" not in text:  # JSON objects without line ends
            return text
        return text[: text.rfind(b"\n") + 1 or text.rfind(b"}{") + 1]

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
    """Reads a LogFile up to the offset `stop`, and then raises `CaughtUp`, unless the file is known to have `ended`."""

    def __init__(self, file: LogFile, stop: float = math.inf, ended: bool = False, from_top: bool = False) -> None:
        self.file, self.left, self.ended, self.opened = file, stop, ended, contextlib.ExitStack()
        self.stream = self.opened.enter_context(file.open())
        self.torn = False  # whether the last byte read was in the middle of a line
        self.damage = ""  # why a compressed file couldn't be read to its end
        self.reads = 8 * from_top

    def readinto(self, buffer: Any) -> int:
        self.reads += 1
        most = PROBE_BYTES << 2 * min(self.reads, 8)  # unless all is read, only the header is wanted at first
        view = memoryview(buffer)[: int(max(min(most, self.left), 0))]
        size = self.fill(view)
        if not ((size or (self.ended and not self.damage)) and self.file.is_intact()):
            raise CaughtUp
        if size:
            self.left, self.torn = self.left - size, view[size - 1] not in b"\r\n\0"
        return size

    def fill(self, view: memoryview) -> int:
        """A read that meets the end of an unfinished compressed file gives nothing, so that is read in pieces."""
        size, step = 0, HEAD_BYTES if self.file.compressed else len(view)
        with contextlib.suppress(CaughtUp), self.unpacking():
            while size < len(view) and not self.damage and (read := self.stream.readinto(view[size : size + step])):
                size += read
        return size

    def seek(self, offset: int, whence: int = os.SEEK_CUR) -> int:
        """Only forward from here."""
        with self.unpacking():
            self.stream.skip(offset)
        self.left, self.torn = self.left - offset, False
        return 0

    @contextlib.contextmanager
    def unpacking(self) -> Iterator[None]:
        """A compressed file that is unfinished or damaged must not block the later files."""
        try:
            yield
        except DataError as error:
            if not self.file.compressed:
                raise
            self.damage = str(error)
            raise CaughtUp from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self.opened.close()
        super().close()
