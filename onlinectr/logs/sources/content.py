"""Random access to a log's decompressed text."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from onlinectr.errors import DataError
from onlinectr.logs.sources.excerpt import HEAD_BYTES, MARK_BYTES, Marks
from onlinectr.logs.sources.logs import Log, Stream

PARQUET = rb"PAR1[^\t -~]"  # unlike a column of that name


def read_up_to(stream: Stream, size: int) -> bytes:
    view, filled = memoryview(bytearray(size)), 0
    while filled < size and (read := stream.readinto(view[filled:])):
        filled += read
    return bytes(view[:filled])


class Rest(io.RawIOBase):
    """Some bytes that were taken from a stream, and then the rest of it."""

    def __init__(self, stream: Stream, taken: bytes = b"") -> None:
        self.stream, self.taken = stream, io.BytesIO(taken)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.taken.readinto(buffer) or self.stream.readinto(buffer)


class Content:
    """The text of a log that can be opened again. Offsets count from `origin`, which is past any leading NULs."""

    def __init__(self, log: Log) -> None:
        self.log = log
        with log.open() as stream:
            while len(stream.excerpt.head) < HEAD_BYTES and read_up_to(stream, HEAD_BYTES):
                pass
            self.head, self.origin, self.compressed = stream.excerpt.head, stream.excerpt.nuls, stream.compressed
        self.parquet = bool(re.match(PARQUET, self.head))

    @contextlib.contextmanager
    def open(self, offset: int = 0) -> Iterator[Stream]:
        with self.log.open() as stream:
            stream.skip(self.origin + offset)
            yield stream

    def at(self, start: int, stop: int) -> bytes:
        """Fewer bytes, or none, if the text ends or is damaged before `stop`."""
        if stop <= len(self.head) or len(self.head) < HEAD_BYTES:
            return self.head[start:stop]
        with contextlib.suppress(DataError), self.open(start) as stream:
            return read_up_to(stream, stop - start)
        return b""

    def differs_from(self, marks: Marks) -> bool:
        """Whether the text has other bytes at a mark of a known file's. It may end, or be damaged, before any."""
        with contextlib.suppress(DataError), self.open() as stream:
            at = 0
            for offset, checksum in marks.by_offset().items():
                stream.skip(offset - MARK_BYTES - at)
                text, at = read_up_to(stream, MARK_BYTES), offset
                if len(text) < MARK_BYTES:
                    break
                if Marks.checksum(text) != checksum:
                    return True
        return False

    def after_lines(self, offset: int, count: int) -> int:
        """The offset so many line ends later, or else that of the end."""
        with self.open(offset) as stream:
            lines = io.TextIOWrapper(io.BufferedReader(Rest(stream)), "latin-1", newline="")
            return offset + sum(map(len, itertools.islice(lines, count)))
