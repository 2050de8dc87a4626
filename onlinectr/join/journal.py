"""Impressions that wait for their clicks, in files that outlive the process."""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from safetensors.numpy import load, save

from onlinectr.batch import Array, Batch, Cells, Fault, Lists
from onlinectr.errors import OnlinectrError

SEGMENT_BYTES = 1 << 26
FRAME = struct.Struct("<QI")  # before each record: its size and its checksum
COLUMNS = ("lines", "hashes", "numbers", "labels", "weights", "times")

Waiting = tuple[Batch, Array]  # impressions, and their keys


def packed(batch: Batch, keys: Array) -> bytes:
    arrays = {name: getattr(batch, name) for name in COLUMNS} | {"keys": keys}
    faults = [(row, fault.line, fault.reason, fault.text.hex()) for row, fault in batch.faults.items()]
    about: dict[str, Any] = {"source": os.fsencode(batch.source).hex(), "faults": faults}
    if lists := batch.lists:
        arrays |= {"lists.starts": lists.starts, "lists.hashes": lists.hashes, "lists.columns": lists.columns}
    if cells := batch.cells:
        arrays |= {"cells.data": cells.data, "cells.starts": cells.starts, "cells.ends": cells.ends}
        about["cells"] = cells.names, cells.titles
    arrays["about"] = np.frombuffer(orjson.dumps(about), np.uint8)
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def unpacked(record: bytes) -> Waiting:
    arrays = load(record)
    about = orjson.loads(arrays["about"].tobytes())
    lists = cells = None
    if "lists.starts" in arrays:
        lists = Lists(arrays["lists.starts"], arrays["lists.hashes"], arrays["lists.columns"])
    if "cells" in about:
        names, titles = map(tuple, about["cells"])
        cells = Cells(names, titles, arrays["cells.data"], arrays["cells.starts"], arrays["cells.ends"])
    faults = {row: Fault(line, reason, bytes.fromhex(text)) for row, line, reason, text in about["faults"]}
    source, columns = os.fsdecode(bytes.fromhex(about["source"])), [arrays[name] for name in COLUMNS]
    return Batch(source, *columns, lists, cells, faults), arrays["keys"]  # type: ignore[arg-type,call-arg]


class Journal:
    """A queue in a folder of numbered files. A checkpoint holds where it starts and ends.

    A file is only added to, and is removed once a checkpoint no longer needs it, so any checkpoint finds its rows.
    """

    def __init__(self, folder: Path, state: dict[str, Any] | None) -> None:
        self.folder = folder
        self.first, self.last = map(tuple, state["span"] if state else [(0, 0), (0, 0)])  # each a file and an offset
        self.count: int = state["count"] if state else 0
        self.total: int = state["total"] if state else 0  # of the records' checksums
        self.popped = self.first, 0  # where the item that was last taken starts, and its checksum
        self.unsynced: set[int] = set()

    def __len__(self) -> int:
        return self.count

    def is_whole(self) -> bool:
        """Whether the folder has the very rows that the checkpoint left in it, as it may not for a restored model."""
        trial = Journal(self.folder, self.state(False))
        with contextlib.suppress(OnlinectrError):
            while trial:
                trial.take()
        return not (trial.count or trial.total)

    def path(self, number: int) -> Path:
        return self.folder / str(number)

    @contextlib.contextmanager
    def opened(self, number: int) -> Iterator[Any]:
        try:
            self.folder.mkdir(exist_ok=True)
            with open(os.open(self.path(number), os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                yield file
        except OSError as error:
            raise OnlinectrError(f"can't keep waiting impressions in {self.folder}: {error.strerror}") from None

    def push(self, item: Waiting) -> None:
        record = packed(*item)
        checksum = zlib.crc32(record)
        number, offset = self.last if self.last[1] < SEGMENT_BYTES else (self.last[0] + 1, 0)
        with self.opened(number) as file:
            file.seek(offset)
            file.writelines((FRAME.pack(len(record), checksum), record))
            self.last, self.count, self.total = (number, file.tell()), self.count + 1, self.total + checksum
        self.unsynced.add(number)

    def pop(self) -> Waiting:
        return unpacked(self.take())

    def take(self) -> bytes:
        number, offset = self.first if self.first[1] < SEGMENT_BYTES else (self.first[0] + 1, 0)
        with self.opened(number) as file:
            file.seek(offset)
            size, checksum = FRAME.unpack(file.read(FRAME.size).ljust(FRAME.size, b"\0"))
            record = file.read(min(size, self.path(number).stat().st_size))
        if not record or zlib.crc32(record) != checksum:
            raise OnlinectrError(f"{self.path(number)} is damaged; the next run will go on without its rows")
        self.popped, self.first = ((number, offset), checksum), (number, offset + FRAME.size + size)
        self.count, self.total = self.count - 1, self.total - checksum
        return record

    def state(self, with_popped: bool) -> dict[str, Any]:
        first, checksum = self.popped if with_popped else (self.first, 0)
        return {"span": [first, self.last], "count": self.count + with_popped, "total": self.total + checksum}

    def unsaved(self) -> list[Path]:
        """What must reach the disk before a checkpoint that holds `state`."""
        return [*map(self.path, sorted(self.unsynced)), self.folder] if self.unsynced else []

    def saved(self, state: dict[str, Any]) -> None:
        self.unsynced.clear()
        needed = range(state["span"][0][0], self.last[0] + 1)
        for path in self.folder.glob("[0-9]*"):
            if path.name.isdecimal() and int(path.name) not in needed:
                path.unlink()
