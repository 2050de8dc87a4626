"""Room on disk for rows that must wait. The files have no names, so they vanish however the process ends."""

import contextlib
import pickle
import tempfile
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import OnlinectrError

T = TypeVar("T")

SEGMENT_BYTES = 1 << 28  # a segment's space is given back once all its items have left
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
    """A queue."""

    def __init__(self) -> None:
        self.places: deque[tuple[Segment, int]] = deque()
        self.segment = Segment(MEMORY_BYTES)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[T]:
        """Each item in order, leaving it in the queue."""
        return (self.fetch(*place) for place in self.places)

    def push(self, item: T) -> None:
        if (start := self.segment.seek(0, 2)) > SEGMENT_BYTES:
            self.segment, start = Segment(MEMORY_BYTES), 0
        with spooling():
            pickle.dump(item, self.segment, protocol=5)
            self.segment.flush()
        self.places.append((self.segment, start))

    def pop(self) -> T:
        return self.fetch(*self.places.popleft())

    @staticmethod
    def fetch(segment: Segment, start: int) -> T:
        segment.seek(start)
        return pickle.load(segment)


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
