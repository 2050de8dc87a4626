"""Cuts a stream of text into blocks of whole rows, each of which can be parsed independently."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Array, Place
from onlinectr.logs.formats.limits import ROW_BYTES, ROW_LINES, too_long
from onlinectr.logs.sources.logs import Stream
from onlinectr.native.bytes import PADDING, byte_at, count_bits, matches
from onlinectr.native.jit import U64, kernel

LF, CR, QUOTE = b'\n\r"'
LINE_END = re.compile(rb"\r\n?|\n")
# JSON objects without line ends are separated at each }{" whose quote can't be closing a string.
AFTER_STRING = tuple(b",:}] \t")
OBJECT_END = re.compile(rb'\r\n?|\n|\}[ \t]*(?=\{"[^%s])' % re.escape(bytes(AFTER_STRING)))

BLOCK_BYTES = 1 << 22
BLOCK_LINES = 1 << 15
BLOCK_CELLS = 1 << 20
ROOM = 4  # times the size of some rows: enough for them and for any cells that are put together from them


@dataclass(frozen=True, slots=True)
class Block:
    text: Array  # uint8: whole rows, each with a line end, and then PADDING arbitrary bytes
    start: Place
    end: Place
    quoted: bool  # whether there may be a quote in it
    tolerant: bool = False  # these two are its log's
    keeps_blanks: bool = False

    @property
    def size(self) -> int:
        return len(self.text) - PADDING

    @property
    def lines(self) -> int:
        return self.end.line - self.start.line

    def with_room(self) -> Array:
        """A copy of the text, followed by room for the cells that a kernel has to put together."""
        data = np.empty(ROOM * len(self.text), np.uint8)
        data[: len(self.text)] = self.text
        return data


# Given padded lines that contain quotes, returns how many of the bytes form complete rows.
WholeRows = Callable[[Array], int]
CountLines = Callable[[Array, int, int], tuple[int, int, bool]]  # as `count_lines`


def rows_per_block(columns: int) -> int:
    return min(BLOCK_LINES, max(BLOCK_CELLS // max(columns, 1), ROW_LINES + 1))


class Text:
    """A buffer over a stream. `peek` and `lines` look ahead; `take` and `next_block` consume."""

    def __init__(self, source: str, stream: Stream) -> None:
        self.source, self.stream, self.log = source, stream, stream.raw.log
        self.place = Place()
        self.ended = False
        self._buffer = np.empty(PADDING, np.uint8)
        self._begin = self._end = 0
        self._added = 0  # 1 if a line end was appended to an unterminated last line

    def peek(self, size: int) -> bytes:
        """The next bytes: fewer than `size` only at the end."""
        while self._end - self._begin < size and not self.ended:
            self._read()
        return self._buffer[self._begin : min(self._begin + size, self._end)].tobytes()

    def rest(self) -> Iterator[bytes]:
        """All the unread bytes, for a binary format."""
        yield self._buffer[self._begin : self._end - self._added].tobytes()
        buffer = memoryview(bytearray(BLOCK_BYTES))
        while not self.ended and (size := self.stream.readinto(buffer)):
            yield bytes(buffer[:size])

    def lines(self, line_end: re.Pattern[bytes] = LINE_END) -> Iterator[bytes]:
        """The next lines, with their ends. None is consumed."""
        at, line = 0, self.place.line + 1
        while True:
            unread = self._buffer[self._begin + at : self._end].data
            found = line_end.search(unread)
            if (found.start() if found else len(unread)) > ROW_BYTES:
                if not self.log.tolerant:
                    raise too_long(self.source, line)
                if not found:
                    self._end = self._begin + at + ROW_BYTES + 1  # what is kept of the line is still too long
            if found and (self.ended or found.end() < len(unread) or found[0] != b"\r"):
                yield bytes(unread[: found.end()])
                at, line = at + found.end(), line + 1
            elif self.ended:
                return
            else:
                self._read()

    def take(self, size: int, lines: int) -> None:
        self._begin += size
        added = self._added if size and self._begin == self._end else 0
        self.place = Place(self.place.offset + size - added, self.place.line + lines)

    def go_to(self, place: Place) -> None:
        """Skip forward, if the place lies ahead."""
        if (ahead := place.offset - self.place.offset) > 0:
            held = self._end - self._begin
            if ahead > held and not self.ended:
                self.stream.skip(ahead - held)
            self._begin += min(ahead, held)
            self.place = place

    def next_block(
        self, columns: int, whole_rows: WholeRows | None = None, count: CountLines | None = None
    ) -> Block | None:
        """None at the end. A row is a line, unless `whole_rows` says otherwise. `count` replaces `count_lines`."""
        limit, count = rows_per_block(columns), count or count_lines
        while True:
            unread = self._buffer[self._begin : self._end + PADDING]
            held = self._end - self._begin
            undecided = held and not self.ended and unread[held - 1] == CR  # it may be half of a CRLF
            size, lines, quoted = count(unread, held - int(undecided), limit)
            if quoted and size and whole_rows and not (self.ended and size == held):
                whole = whole_rows(unread[: size + PADDING])
                size, lines = whole, lines - count_lines(unread[whole:], size - whole, limit)[1]
            if size:
                start = self.place
                self.take(size, lines)
                return Block(
                    unread[: size + PADDING], start, self.place, quoted, self.log.tolerant, self.log.keeps_blanks
                )
            if held > 2 * ROW_BYTES:
                if not self.log.tolerant:
                    raise too_long(self.source, self.place.line + 1 + count_lines(unread, held, limit)[1])
                self._end = self._begin + 2 * ROW_BYTES + 1
            if self.ended:
                return None
            self._read()

    def _read(self) -> None:
        """Blocks are views of the buffer, so it is only appended to or replaced, never overwritten."""
        if len(self._buffer) - self._end < PADDING + BLOCK_BYTES // 8:
            unread = self._buffer[self._begin : self._end]
            self._buffer = np.empty(len(unread) + BLOCK_BYTES + PADDING, np.uint8)
            self._buffer[: len(unread)] = unread
            self._begin, self._end = 0, len(unread)
        size = self.stream.readinto(self._buffer[self._end : -PADDING].data)
        self._end += size
        self.ended = not size
        if self.ended and self._end > self._begin and self._buffer[self._end - 1] not in (LF, CR):
            self._buffer[self._end] = LF
            self._end += 1
            self._added = 1


@kernel
def count_lines(text: Array, size: int, limit: int) -> tuple[int, int, bool]:
    """Scan about `limit` complete lines at most. Returns their size, their number, and whether a quote was seen."""
    at, lines, quotes = 0, 0, U64(0)
    while at + 64 < size and lines < limit:
        ends = matches(text, at, (LF,))
        if matches(text, at, (CR, QUOTE)):
            ends |= matches(text, at, (CR,)) & ~matches(text, at + 1, (LF,))
            quotes |= matches(text, at, (QUOTE,))
        lines += count_bits(ends)
        at += 64
    while at < size and lines < limit:
        byte = byte_at(text, at)
        at += 1
        lines += byte == LF or (byte == CR and (at == size or byte_at(text, at) != LF))
        quotes |= U64(byte == QUOTE)
    while at > 0:
        byte = byte_at(text, at - 1)
        if byte == LF or (byte == CR and (at == size or byte_at(text, at) != LF)):
            break
        at -= 1
    return at, lines, quotes != 0
