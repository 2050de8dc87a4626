"""The fingerprints of the latest rows, in the order in which they came."""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.duplicates import index
from onlinectr.logs.encoding.fingerprints import FEATURE_MASK
from onlinectr.model.learners.contract import zeros
from onlinectr.native.buckets import BUCKET
from onlinectr.native.jit import U32, U64
from onlinectr.support.saved import fixed_name

SEGMENT = 1 << 18  # rows that are saved together
SMALL_INDEXES = 2**11, 2**16, 2**20  # the rows that they hold: an index grows in few steps, as each is built anew
SLOTS_PER_ROW = 1.85  # with fewer, many buckets overflow, and each then costs a second cache line


class FingerprintRing:
    """Looking a row up needs an index, which is built when it is first needed."""

    def __init__(self, capacity: int) -> None:
        self.ring = np.zeros(capacity, U64)
        self.counter = np.zeros(1, np.int64)  # of the rows ever written
        self._count = self.counter.data  # quicker to read
        self._table = np.empty(0, U32)
        self._room_until = -1.0  # the number of rows written at which the table is too full
        self._names: dict[int, str] = {}  # of the full segments that have been saved, by their first row's number

    @property
    def written(self) -> int:
        return self._count[0]

    def in_order(self) -> tuple[Array, Array]:
        """The older rows, and the newer."""
        place = self.written % len(self.ring)
        return self.ring[place : self.written], self.ring[:place]

    def append(self, rows: Array) -> None:
        """Add rows without looking them up."""
        self._room_until = -1
        while len(rows):
            room = self.ring[self.written % len(self.ring) :][: len(rows)]
            room[:], rows = rows[: len(room)], rows[len(room) :]
            self.counter += len(room)

    def forget_features(self) -> None:
        """From now on, know the rows so far by their id, label and time alone."""
        self.ring[: self.written] &= ~FEATURE_MASK
        self._room_until, self._names = -1, {}

    def look_up_and_add(self, rows: Array) -> Array:
        """What each row is, as in `index.py`. Those that the ring lacks are added."""
        kinds = np.empty(len(rows), np.uint8)
        index.add_new(self.ring, self.index(len(rows)), self.counter, rows, kinds)
        return kinds

    def index(self, room: int) -> Array:
        """The table, with room for so many more rows."""
        if self._count[0] + room > self._room_until:
            enough = (rows for rows in SMALL_INDEXES if self.written + room <= rows < len(self.ring))
            rows = next(enough, len(self.ring))
            table = zeros(BUCKET * math.ceil(SLOTS_PER_ROW * rows / BUCKET)).view(U32)  # each bucket is one cache line
            index.enter_all(self.ring, table, self.written)
            self._table, self._room_until = table, rows if rows < len(self.ring) else math.inf
        return self._table

    def arrays(self, prefix: str) -> dict[str, Array]:
        """For a checkpoint. A full segment never changes, so it is written to the disk only once."""
        names, arrays = {}, {}
        newest = self.written - self.written % SEGMENT
        for first in range(max(newest + SEGMENT - len(self.ring), 0), newest, SEGMENT):
            segment = self.ring[first % len(self.ring) :][:SEGMENT]
            names[first] = self._names.get(first) or fixed_name(f"{prefix}{first:016}", segment)
            arrays[names[first]] = segment
        self._names = names
        start = newest % len(self.ring)
        arrays[f"{prefix}{newest:016}"] = self.ring[start : start + self.written - newest]
        return arrays

    def restore(self, arrays: dict[str, Array], prefix: str) -> None:
        """Take up what `arrays` gave."""
        for name in sorted(name for name in arrays if name.startswith(prefix)):
            self.counter[0] = self.written or int(name.removeprefix(prefix)[:16])
            self.append(arrays[name].view(U64))
