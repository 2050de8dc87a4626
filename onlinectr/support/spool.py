"""Temporary storage for rows that must wait. The files have no names, so they vanish however the process ends."""

import contextlib
import functools
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any, Generic, TypeVar

import numpy as np
import orjson
from safetensors.numpy import load, save

from onlinectr.batch import ROW_ARRAYS, Array, Batch, Cells, Fault, Lists
from onlinectr.errors import OnlinectrError

T = TypeVar("T")

LISTS = ("starts", "hashes", "columns", "values")
MEMORY_BYTES = 1 << 24  # a segment this small never touches the disk


@contextlib.contextmanager
def spooling() -> Iterator[None]:
    """Explain a temporary file that can't be written."""
    try:
        yield
    except OSError as error:
        raise OnlinectrError(
            f"can't set rows aside in {tempfile.gettempdir()}: {error.strerror}; point TMPDIR at a disk with room"
        ) from None


class Segment(tempfile.SpooledTemporaryFile):
    def __del__(self) -> None:
        with contextlib.suppress(OSError):  # closing retries a write that a full disk refused
            self.close()


class Spool(Generic[T]):
    """A first-in, first-out queue on disk, in numbered segments. A position is a segment's number and an offset."""

    segment_bytes = 1 << 28  # a segment's space is given back once all its items have left
    memory_bytes = MEMORY_BYTES

    def __init__(self) -> None:
        self.first = self.last = (0, 0)
        self.count = 0
        self.segments: dict[int, Segment] = defaultdict(functools.partial(Segment, self.memory_bytes))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[T]:
        """Each item in order, leaving it in the queue."""
        position = self.first
        for _ in range(self.count):
            item, position = self.fetch(position)
            yield item

    def push(self, item: T) -> None:
        number, offset = self.start(self.last)
        with self.opened(number) as file:
            file.seek(offset)
            self.dump(item, file)
            file.flush()
            self.last, self.count = (number, file.tell()), self.count + 1

    def pop(self) -> T:
        item, self.first = self.fetch(self.first)
        self.segments.pop(self.first[0] - 1, None)
        self.count -= 1
        return item

    def clear(self) -> None:
        """Empty the queue but keep its files, since writing over pages is quicker than getting new ones."""
        self.first, self.last, self.count = (0, 0), (0, 0), 0

    def fetch(self, position: tuple[int, int]) -> tuple[T, tuple[int, int]]:
        number, offset = self.start(position)
        with self.opened(number) as file:
            file.seek(offset)
            return self.load(file), (number, file.tell())

    def peek(self, position: tuple[int, int]) -> tuple[T, tuple[int, int]]:
        """As `fetch`, for an item that stays in the queue and will be read again."""
        return self.fetch(position)

    def start(self, position: tuple[int, int]) -> tuple[int, int]:
        return position if position[1] < self.segment_bytes else (position[0] + 1, 0)

    @contextlib.contextmanager
    def opened(self, number: int) -> Iterator[IO[bytes]]:
        with spooling():
            yield self.segments[number]

    def dump(self, item: T, file: IO[bytes]) -> None:
        pickle.dump(item, file, protocol=5)

    def load(self, file: IO[bytes]) -> T:
        return pickle.load(file)


class Tape:
    """Numbers of one type, written and then read back in runs of any length."""

    def __init__(self, kind: type = np.float32) -> None:
        self.kind: np.dtype = np.dtype(kind)
        self.file = Segment(MEMORY_BYTES)

    def write(self, values: Array) -> None:
        with spooling():
            self.file.write(values.data)
            self.file.flush()

    def rewind(self) -> None:
        self.file.seek(0)

    def read(self, count: int) -> Array:
        return np.frombuffer(self.file.read(self.kind.itemsize * count), self.kind)


def packed(batch: Batch, keys: Array) -> bytes:
    """A batch, and an array with an entry for each row, in a form that outlives the process."""
    arrays = batch.arrays() | {"keys": keys}
    faults = [(row, fault.line, fault.reason, fault.text.hex()) for row, fault in batch.faults.items()]
    about: dict[str, Any] = {"source": os.fsencode(batch.source).hex(), "faults": faults}
    if batch.arrangement:
        about["arrangement"] = batch.arrangement
    if lists := batch.lists:
        arrays |= {f"lists.{name}": getattr(lists, name) for name in LISTS}
        if (lists.values == 1).all():  # as they are in all but sparse logs
            del arrays["lists.values"]
    if cells := batch.cells:
        arrays |= {"cells.data": cells.data, "cells.starts": cells.starts, "cells.ends": cells.ends}
        about["cells"] = cells.names, cells.titles
    arrays["about"] = np.frombuffer(orjson.dumps(about), np.uint8)
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def unpacked(record: bytes) -> tuple[Batch, Array]:
    return batch_from(load(record))


def batch_from(arrays: dict[str, Array]) -> tuple[Batch, Array]:
    """The same, from the record's tensors."""
    about = orjson.loads(arrays["about"].tobytes())
    lists = cells = None
    if "lists.starts" in arrays:
        arrays.setdefault("lists.values", np.ones(len(arrays["lists.hashes"]), np.float32))
        lists = Lists(*(arrays[f"lists.{name}"] for name in LISTS))
    if "cells" in about:
        names, titles = map(tuple, about["cells"])
        cells = Cells(names, titles, arrays["cells.data"], arrays["cells.starts"], arrays["cells.ends"])
    faults = {row: Fault(line, reason, bytes.fromhex(text)) for row, line, reason, text in about["faults"]}
    columns: dict[str, Any] = {name: arrays.get(name) for name in ROW_ARRAYS}
    if "arrangement" in about:
        columns["arrangement"] = tuple(map(tuple, about["arrangement"]))
    source = os.fsdecode(bytes.fromhex(about["source"]))
    return Batch(source, lists=lists, cells=cells, faults=faults, **columns), arrays["keys"]
