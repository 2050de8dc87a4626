"""The first and last bytes of a log's text, and the checksums of them by which it is recognised later."""

import itertools
import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

HEAD_BYTES = 1 << 17
TAIL_BYTES = 1 << 15
MARKS = 32  # at most, in a file
MARK_BYTES = 128  # that a mark covers
LINE_END = re.compile(rb"[\r\n](?<!\r\n)")


class Start(NamedTuple):
    """Checksums of a file's first bytes.

    Files share a header, so the first checksum covers the first row too. Each further one covers four times as many
    bytes, so that a part of the file is recognised as well, as while it is being copied.
    """

    first: int = 0  # bytes that the first checksum covers
    size: int = 0  # and the last
    checksums: bytes = b""

    @classmethod
    def of(cls, head: bytes, first_line: int) -> "Start":
        """For the header and the first row, which is on this line."""
        end = next(itertools.islice(LINE_END.finditer(head), first_line - 1, None), None)
        first = end.end() if end else len(head)
        return cls(first).extended(head[:first])

    def sizes(self) -> list[int]:
        return [size for power in range(6) if (size := self.first * 4**power) < self.size] + [self.size]

    @property
    def last_checksum(self) -> int:
        """That of the first `size` bytes."""
        return int.from_bytes(self.checksums[4 * len(self.sizes()) - 4 :][:4], "little")

    def extended(self, head: bytes) -> "Start":
        longer = Start(self.first, len(head))
        return longer._replace(checksums=checksums(head, longer.sizes())) if len(head) > self.size else self


class End(NamedTuple):
    """An offset in a file, and a checksum of the bytes before it."""

    offset: int = 0
    size: int = 0  # bytes that the checksum covers
    checksum: int = 0

    @classmethod
    def of(cls, offset: int, tail: bytes) -> "End":
        return cls(offset, len(tail), zlib.crc32(tail))


class Marks(NamedTuple):
    """Checksums of the bytes before each multiple of `step`, which tell a shorter file from a part of a known one."""

    step: int = MARK_BYTES  # it doubles as the file grows
    checksums: bytes = bytes(2 * MARKS)  # of 16 bits each; 0 where the text wasn't seen

    @staticmethod
    def checksum(text: bytes) -> int:
        return zlib.crc32(text) % 0xFFFF + 1

    def by_offset(self) -> dict[int, int]:
        numbers = enumerate(np.frombuffer(self.checksums, "<u2").tolist(), 1)
        return {number * self.step: checksum for number, checksum in numbers if checksum}

    @classmethod
    def of(cls, step: int, by_offset: dict[int, int]) -> "Marks":
        return cls(step, np.array([by_offset.get(step * (at + 1), 0) for at in range(MARKS)], "<u2").tobytes())

    def merged(self, other: "Marks") -> "Marks":
        """Those of two readings of one file."""
        return Marks.of(max(self.step, other.step), self.by_offset() | other.by_offset())


class Fingerprint(NamedTuple):
    start: Start
    end: End
    last_line_end: End
    marks: Marks


def checksums(head: bytes, sizes: Iterable[int]) -> bytes:
    """Of the first so many bytes, for each of the rising sizes."""
    found, checksum = b"", 0
    for start, stop in itertools.pairwise((0, *sizes)):
        checksum = zlib.crc32(memoryview(head)[start:stop], checksum)
        found += checksum.to_bytes(4, "little")
    return found


class Excerpt:
    """Kept while a stream is read. The text starts after any NULs, which a writer leaves in a truncated file."""

    def __init__(self) -> None:
        self.head = self.tail = b""
        self.nuls = self.size = 0
        self._step, self._marks = MARK_BYTES, dict[int, int]()
        self.first_line = 0  # of the first row, for whoever has read the header to set; Parquet has no lines

    def add(self, data: memoryview) -> None:
        if not self.size and data[:1] == b"\0":
            text = bytes(data).lstrip(b"\0")
            self.nuls, data = self.nuls + len(data) - len(text), memoryview(text)
        if self.size == len(self.head) < HEAD_BYTES:
            self.head += data[: HEAD_BYTES - self.size]
        self._mark(data)
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self.size += len(data)

    def _mark(self, data: memoryview) -> None:
        end = self.size + len(data)
        while end > MARKS * self._step:
            self._step *= 2
        for offset in range((self.size // self._step + 1) * self._step, end + 1, self._step):
            stop = offset - self.size
            text = (self.tail[-MARK_BYTES:] + data[max(stop - MARK_BYTES, 0) : stop])[-MARK_BYTES:]
            if len(text) == MARK_BYTES:
                self._marks[offset] = Marks.checksum(text)

    def marks(self) -> Marks:
        return Marks.of(self._step, self._marks)

    def skip(self, size: int) -> None:
        self.size, self.tail = self.size + size, b""

    def fingerprint(self) -> Fingerprint:
        tail, start = self.tail, Start.of(self.head, self.first_line or 1).extended(self.head)
        lines = tail[: max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1] if self.first_line else b""
        end = End.of(self.size, tail)
        unended = len(tail) - len(lines) if lines else 0
        return Fingerprint(start, end, End.of(self.size - unended, lines) if unended else end, self.marks())
