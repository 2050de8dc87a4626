"""Impressions that wait for their clicks, in files that outlive the process."""

import contextlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import orjson

from onlinectr.batch import Array, Batch
from onlinectr.errors import OnlinectrError
from onlinectr.logs.outputs.files import sync, take_owner
from onlinectr.model import state_folder
from onlinectr.model.tensor_file import tensors_in
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring, stored
from onlinectr.support.spool import Spool, batch_from, packed, unpacked

FRAME = struct.Struct("<QI")  # before each record: its size and its checksum
WAITING = "waiting"  # the name of a join's folder

Waiting = tuple[Batch, Array]  # impressions, and their keys
Trim = Callable[[Batch], Batch]


@dataclass
class JournalState:
    span: list[tuple[int, int]] = stored("span", lambda: [(0, 0), (0, 0)])  # where the queue starts and ends
    count: int = stored("count", 0)
    total: int = stored("total", 0)  # of the records' checksums
    schema: Schema | None = stored("schema", None)  # for the records that don't name their own columns


class Journal(Spool[Waiting]):
    """A queue whose segments are files in a model's state folder, and whose `state` is saved in each checkpoint.

    A file is only appended to, and is removed once no checkpoint needs it. `trim` drops text that mustn't be stored.
    """

    segment_bytes = 1 << 26

    def __init__(self, model_path: str, state: JournalState, trim: Trim, name: str = WAITING) -> None:
        super().__init__()
        self.model_path = model_path
        self.folder = folder_of(model_path, name)
        self.trim = trim
        self.first, self.last = state.span
        self.count = state.count
        self.total = state.total
        self.schema = state.schema
        self.synced = self.last
        self.before_pop = self.first, 0  # where the item that was last taken starts, and its checksum

    @classmethod
    def after_others(cls, model_path: str, trim: Trim, name: str = WAITING) -> "Journal":
        """An empty journal, which overwrites none of the files that an earlier model may need."""
        number = max(segments_in(folder_of(model_path, name)), default=-1) + 1
        return cls(model_path, JournalState([(number, 0), (number, 0)]), trim, name)

    def is_whole(self) -> bool:
        """Whether the folder has exactly the rows that the checkpoint left in it. A restored model's may not."""
        trial = Journal(self.model_path, self.state(False), self.trim, self.folder.name)
        with contextlib.suppress(OnlinectrError):
            while trial:
                trial.pop()
        return not (trial.count or trial.total)

    @contextlib.contextmanager
    def opened(self, number: int) -> Iterator[IO[bytes]]:
        try:
            path = os.path.join(self.folder, str(number))
            if not os.path.exists(path):
                self.create(Path(path))
            with open(path, "r+b") as file:
                yield file
        except OSError as error:
            raise OnlinectrError(f"can't keep waiting impressions in {self.folder}: {error.strerror}") from None

    def create(self, path: Path) -> None:
        owner = state_folder.make(self.model_path).stat()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)
        take_owner(self.folder, owner)
        take_owner(path, owner)

    def dump(self, item: Waiting, file: IO[bytes]) -> None:
        batch, keys = item
        record = packed(self.trim(batch), keys)
        checksum = zlib.crc32(record)
        file.writelines((FRAME.pack(len(record), checksum), record))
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

    def peek(self, position: tuple[int, int]) -> tuple[Waiting, tuple[int, int]]:
        """It saves a copy and the checksum, which `is_whole` and `pop` check."""
        number, offset = self.start(position)
        with self.opened(number) as file, restoring(str(self.folder)):
            file.seek(offset)
            size, _ = FRAME.unpack(file.read(FRAME.size).ljust(FRAME.size, b"\0"))
            header = file.read(min(int.from_bytes(file.read(8), "little"), size))
            data = np.empty(min(size - 8 - len(header), os.fstat(file.fileno()).st_size), np.uint8)
            tensors = tensors_in(data[: file.readinto(data.data)], orjson.loads(header))  # type: ignore[attr-defined]
            return batch_from(tensors), (number, file.tell())

    def pop(self) -> Waiting:
        first, item = self.start(self.first), super().pop()
        self.before_pop, self.total = (first, self.last_checksum), self.total - self.last_checksum
        return item

    def state(self, with_popped: bool) -> JournalState:
        first, checksum = self.before_pop if with_popped else (self.first, 0)
        return JournalState([first, self.last], self.count + with_popped, self.total + checksum, self.schema)

    def sync(self) -> None:
        """Put the new rows on the disk, before a checkpoint."""
        if self.synced != self.last:
            for number in range(self.start(self.synced)[0], self.last[0] + 1):
                sync(self.folder / str(number))
            sync(self.folder)
        self.synced = self.last

    def prune(self, needed: Iterable[JournalState]) -> None:
        """After a checkpoint, delete the files that neither it nor a kept checkpoint needs."""
        first = min(state.span[0][0] for state in needed)
        for number in segments_in(self.folder):
            if not first <= number <= self.last[0]:
                (self.folder / str(number)).unlink()

    def cut_back(self, state: JournalState) -> None:
        """Delete what has been written since this state, as after a run that failed."""
        last, size = state.span[1]
        with contextlib.suppress(OSError):
            for number in segments_in(self.folder):
                if (number, 0) >= (last, size) and number <= self.last[0]:
                    (self.folder / str(number)).unlink()
            self.folder.rmdir()  # these two only if they are empty
            self.folder.parent.rmdir()


def folder_of(model_path: str, name: str = WAITING) -> Path:
    return state_folder.folder_of(model_path) / name


def segments_in(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.glob("*") if path.name.isdecimal()]
