"""Impressions that wait for their clicks, in files that outlive the process."""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from onlinectr.batch import Array, Batch
from onlinectr.errors import OnlinectrError
from onlinectr.logs.outputs.files import sync, take_owner
from onlinectr.schema import Schema
from onlinectr.support.notes import stored
from onlinectr.support.spool import Spool, packed, unpacked

FRAME = struct.Struct("<QI")  # before each record: its size and its checksum

Waiting = tuple[Batch, Array]  # impressions, and their keys


@dataclass
class JournalState:
    span: list[tuple[int, int]] = stored("span", lambda: [(0, 0), (0, 0)])  # where the queue starts and ends
    count: int = stored("count", 0)
    total: int = stored("total", 0)  # of the records' checksums
    schema: Schema | None = stored("schema", None)  # of the records that format 1 wrote, which don't name their columns


class Journal(Spool[Waiting]):
    """A queue whose segments are files in a folder, and whose `state` is saved in each checkpoint.

    A file is only appended to, and is removed once the last checkpoint no longer needs it.
    """

    segment_bytes = 1 << 26

    def __init__(self, folder: Path, state: JournalState) -> None:
        super().__init__()
        self.folder, (self.first, self.last), self.count, self.total = folder, state.span, state.count, state.total
        self.before_pop = self.first, 0  # where the item that was last taken starts, and its checksum
        self.synced, self.schema = self.last, state.schema

    @classmethod
    def after_others(cls, folder: Path) -> "Journal":
        """An empty journal, which overwrites none of the files that an earlier model may need."""
        number = max((int(path.name) + 1 for path in folder.glob("*") if path.name.isdecimal()), default=0)
        return cls(folder, JournalState([(number, 0), (number, 0)]))

    def is_whole(self) -> bool:
        """Whether the folder has exactly the rows that the checkpoint left in it. A restored model's may not."""
        trial = Journal(self.folder, self.state(False))
        with contextlib.suppress(OnlinectrError):
            while trial:
                trial.pop()
        return not (trial.count or trial.total)

    @contextlib.contextmanager
    def opened(self, number: int) -> Iterator[IO[bytes]]:
        try:
            if not (path := self.folder / str(number)).exists():
                self.folder.mkdir(exist_ok=True)
                path.touch()
                for made in self.folder, path:
                    take_owner(made, self.folder.parent.stat())
            with path.open("r+b") as file:
                yield file
        except OSError as error:
            raise OnlinectrError(f"can't keep waiting impressions in {self.folder}: {error.strerror}") from None

    def dump(self, item: Waiting, file: IO[bytes]) -> None:
        record = packed(*item)
        file.writelines((FRAME.pack(len(record), checksum := zlib.crc32(record)), record))
        self.total += checksum

    def load(self, file: IO[bytes]) -> Waiting:
        size, checksum = FRAME.unpack(file.read(FRAME.size).ljust(FRAME.size, b"\0"))
        record = file.read(min(size, os.fstat(file.fileno()).st_size))
        if not record or zlib.crc32(record) != checksum:
            raise OnlinectrError(f"{self.folder} is damaged; the next run will continue without its rows")
        self.last_checksum = checksum
        batch, keys = unpacked(record)
        if self.schema and not batch.arrangement:
            batch = replace(batch, arrangement=self.schema.arrangement)
        return batch, keys

    def pop(self) -> Waiting:
        first, item = self.start(self.first), super().pop()
        self.before_pop, self.total = (first, self.last_checksum), self.total - self.last_checksum
        return item

    def state(self, with_popped: bool) -> JournalState:
        first, checksum = self.before_pop if with_popped else (self.first, 0)
        return JournalState([first, self.last], self.count + with_popped, self.total + checksum, self.schema)

    @contextlib.contextmanager
    def checkpointing(self, state: JournalState, kept: Iterable[JournalState] = ()) -> Iterator[None]:
        """Sync the new rows before a checkpoint. Then delete the files that neither it nor the `kept` ones need."""
        if self.synced != self.last:
            for number in range(self.start(self.synced)[0], self.last[0] + 1):
                sync(self.folder / str(number))
            sync(self.folder)
        yield
        self.synced = self.last
        first = min(one.span[0][0] for one in (state, *kept))
        for path in self.folder.glob("[0-9]*"):
            if path.name.isdecimal() and not first <= int(path.name) <= self.last[0]:
                path.unlink()
