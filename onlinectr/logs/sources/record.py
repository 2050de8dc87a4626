"""The record of which files a model has learned, and how far. Rotation, followed folders and `--resume` all use it.

A file is known by checksums of its text, so it may be renamed, copied, compressed or added to. No text is stored.
"""

import logging
import operator
import os
import struct
import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from onlinectr.batch import Place
from onlinectr.logs.sources.content import Content
from onlinectr.logs.sources.dropped_files import DroppedFiles
from onlinectr.logs.sources.excerpt import End, Marks, Start
from onlinectr.logs.sources.logs import Stamp
from onlinectr.logs.sources.start_index import StartIndex
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.saved import Saved

FILES = "files"  # the name of the record among a model's saved components
log = logging.getLogger(__name__)

MOST_FILES = 50_000  # that are known in full
MOST_DROPPED = 2_000_000  # older ones, of which 16 bytes are kept
CHANCE_BYTES = 512  # two files may begin with so many of the same bytes by chance
BANNER_BYTES = 1 << 14  # or with so many, if they have no row yet
PACKED = struct.Struct("<2I28s q2I q 2q I Q2q 4?")  # a Position's fields, in order
DETAILS = struct.Struct("<I q64s")  # its path and marks


@dataclass(eq=False, slots=True)
class Position:
    """How far one file has been learned, and the checksums that identify it."""

    start: Start
    end: End = End()  # of the text that has been read
    line: int = 0  # the last that has been learned; in Parquet, a row
    header: Place = Place()  # of the header in force, if a later one has replaced the first
    partition: int = 0  # a checksum of the values that the file's path gives to its rows
    stamp: Stamp = Stamp(0, 0, 0)  # only the inode is set until all of the file has been read
    partly: bool = False  # rows between `line` and `end` were read but not learned, as when they were held out
    followed: bool = False  # it was read as a file of a followed log
    live: bool = False  # it was that log's newest file when last seen
    foreign: bool = False  # it lay beside a followed log without being taken for part of it, and wasn't learned
    path: int = 0  # a checksum of the path that it was learned under, if that is known
    marks: Marks = Marks()

    @property
    def size(self) -> int:
        return self.end.offset

    @property
    def place(self) -> Place:
        return Place(self.size, self.line)

    @property
    def inode(self) -> int:
        return self.stamp.inode

    def move(self, place: Place, tail: bytes, inode: int) -> None:
        """`tail` is the text just before the place, or as much of it as is at hand."""
        self.end, self.line, self.stamp, self.partly = End.of(place.offset, tail), place.line, Stamp(inode, 0, 0), False

    def packed(self) -> bytes:
        flags = self.partly, self.followed, self.live, self.foreign
        return PACKED.pack(*self.start, *self.end, self.line, *self.header, self.partition, *self.stamp, *flags)

    @classmethod
    def unpacked(cls, row: tuple[Any, ...]) -> Self:
        return cls(Start(*row[:3]), End(*row[3:6]), row[6], Place(*row[7:9]), row[9], Stamp(*row[10:13]), *row[13:])


class Match(NamedTuple):
    """A file that is known, or that is at least the start of one."""

    position: Position
    size: int = 0  # the position's, if the file had all of that text when they were compared
    longer: bool = False
    in_line: bool = False  # that text ends without a line end

    @property
    def whole(self) -> bool:
        return self.size == self.position.size

    @property
    def unread(self) -> bool:
        return self.whole and not self.position.foreign and (self.longer or self.position.partly)

    def start(self, content: Content) -> Place:
        """Where the rows that haven't been learned begin."""
        position = self.position
        if content.parquet:
            return Place(position.line, position.line)
        if position.partly:
            return Place(content.after_lines(0, position.line), position.line)
        return Place(content.after_lines(position.size, 1), position.line) if self.in_line else position.place


@dataclass
class RecordState:
    dropped: int = stored("dropped", 0)  # the latest modification time among the files that the record has dropped
    floor: int = stored("floor", 0)  # the same for those of which it has kept nothing
    deleted: int = stored("deleted", 0)  # the same for a followed log's files, which are dropped once they are gone
    began: int = stored("began", 0)  # when a log was first followed
    paths: list[str] = stored("paths", list)  # where that log's files have been found, relative to its folder
    others: list[str] = stored("others", list)  # the words with which the names of other logs there begin
    titles: list[str] = stored("titles", list)  # its latest columns, for a next file that has no header
    torn: bool = stored("torn", False)  # whether its latest file ends in half a row
    revision: int = stored("revision", 0)  # rises whenever a follower has something new to save


class FileRecord:
    """Positions in the order in which their files were begun."""

    def __init__(self, state: RecordState | None = None) -> None:
        self.state = state or RecordState()
        self.positions: list[Position] = []
        self.dropped = DroppedFiles()
        self._starts = StartIndex[Position]()
        self._paths: set[int] = set()

    @classmethod
    def load(cls, saved: Saved) -> Self:
        with restoring("the model's record of files"):
            record = cls(saved.read(RecordState))
            record.dropped = DroppedFiles(saved.arrays.get("dropped"))
            packed = bytes(saved.arrays.get("positions", b""))
            if len(packed) % PACKED.size:
                raise ValueError("it has the wrong size")
            record.keep(map(Position.unpacked, PACKED.iter_unpack(packed)))
            details = DETAILS.iter_unpack(bytes(saved.arrays.get("details", b"")))
            for position, (path, *marks) in zip(record.positions, details, strict=False):
                position.path, position.marks = path, Marks(*marks)
            record._paths = {position.path for position in record.positions}
        return record

    def save(self) -> Saved:
        packed = b"".join(map(Position.packed, self.positions))
        details = b"".join(DETAILS.pack(position.path, *position.marks) for position in self.positions)
        arrays = {"positions": np.frombuffer(packed, np.uint8), "details": np.frombuffer(details, np.uint8)}
        return Saved(to_json(self.state), arrays | {"dropped": self.dropped.digests})

    def add(self, position: Position) -> Position:
        self.positions.append(position)
        self._starts.add(position.start, position)
        self._paths.add(position.path)
        return position

    def set_start(self, position: Position, start: Start) -> None:
        """Once more of a file has been seen."""
        if start != position.start:
            self._starts.remove(position.start, position)
            self._starts.add(start, position)
            position.start = start

    def note_if_changed(self, path: str) -> None:
        """For a file whose text is not known."""
        if path_checksum(path) in self._paths:
            log.warning(
                "%s has changed since it was learned, and is read from its start. Unless its rows have unique ids, any "
                "that it had before are learned twice",
                path,
            )

    def keep(self, positions: Iterable[Position]) -> None:
        """Drop all the others."""
        kept, self.positions = list(positions), []
        self._starts, self._paths = StartIndex(), set()
        for position in kept:
            self.add(position)

    def trim(self) -> None:
        """Call this only while no file waits to be read, since those that are older than the floor never will be."""
        if len(self.positions) > MOST_FILES:
            count = len(self.positions) - MOST_FILES * 9 // 10
            dropped = [one for one in self.positions[:count] if not one.foreign]
            if len(self.dropped) > MOST_DROPPED:
                self.dropped, self.state.floor = DroppedFiles(), self.state.dropped
            self.dropped.add((one.stamp, one.start) for one in dropped)
            self.state.dropped = max([self.state.dropped, self.state.floor, *(one.stamp.modified for one in dropped)])
            self.keep(self.positions[count:])

    def by_stamp(self) -> dict[Stamp, Match]:
        """The files that have been read to their ends, which needn't be opened while they are unchanged."""
        return {one.stamp: Match(one, one.size) for one in self.positions if one.stamp.modified}

    def is_too_old(self, stamp: Stamp) -> bool:
        return 0 < stamp.modified <= self.state.floor

    def has_dropped(self, stamp: Stamp | None, head: bytes | None = None) -> bool:
        """Whether a file is one of those dropped. Without its `head`, only an unchanged file is recognised."""
        if not (stamp and 0 < stamp.modified <= self.state.dropped):
            return False
        return self.dropped.has_stamp(stamp) if head is None else self.dropped.has_head(head)

    def knows_start(self, head: bytes) -> bool:
        return any(self._starts.within(head)) or any(self._starts.longer_than(head))

    def matches(self, content: Content, inode: int, partition: int = 0, present: Container[Stamp] = ()) -> list[Match]:
        """What a file may be, the likeliest first. `present` has the stamps of the files beside it."""
        found = []
        candidates = list(self._starts.within(content.head))
        for positions, checked in self._starts.longer_than(content.head):
            sure = checked >= CHANCE_BYTES
            candidates += [(one, checked) for one in positions if sure or one.foreign or one.stamp.inode == inode]
        for position, checked in candidates:
            if position.partition != partition or not (match := compare(position, content)):
                continue
            if position.foreign:
                by_chance = match.longer and checked < BANNER_BYTES
            else:
                by_chance = checked < CHANCE_BYTES and (not match.whole or position.stamp in present)
            if not by_chance or position.inode == inode:
                found.append(((match.whole, not position.foreign, position.inode == inode, position.size), match))
        return [match for _, match in sorted(found, key=operator.itemgetter(0))][::-1]


def path_checksum(path: str) -> int:
    return zlib.crc32(os.fsencode(path if "://" in path else os.path.abspath(path))) or 1


def compare(position: Position, content: Content) -> Match | None:
    """Check the end of what was read, in a file that begins alike."""
    start = position.size - max(position.end.size, 1)
    text, size = content.at(start, position.size + 1), position.size - start
    if len(text) < size:
        return None if content.parquet or content.differs_from(position.marks) else Match(position)
    if position.end.size and zlib.crc32(text[:size]) != position.end.checksum:
        return None
    return Match(position, position.size, len(text) > size, text[size - 1] not in b"\r\n\0}")
