"""The fingerprints of the latest rows, in the order in which they came."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.duplicates import index
from onlinectr.native.jit import U32, U64, kernel
from onlinectr.support.saved import fixed_name

SEGMENT = 1 << 18  # rows that are saved together
SAMPLE_BITS = 6
SAMPLE_STEP = 1 << SAMPLE_BITS  # one id in so many is sampled
FULLEST = 0.8  # share of an index's slots that are used before it is built again
LARGEST_INDEX = 1 << index.PLACE_BITS


class FingerprintRing:
    """Writing a row costs next to nothing. Looking one up needs an index, which is built when it is first needed."""

    def __init__(self, capacity: int) -> None:
        self.ring = np.zeros(capacity, U64)
        self.written = 0  # rows ever
        self._table: Array | None = None
        self._entries = 0  # in the table, at most
        self._names: dict[int, str] = {}  # of the full segments that have been saved, by their first row's number

    def in_order(self) -> tuple[Array, Array]:
        """The older rows, and the newer."""
        place = self.written % len(self.ring)
        return self.ring[place : self.written], self.ring[:place]

    def append(self, rows: Array) -> None:
        """Add rows without looking them up."""
        self._table = None
        while len(rows):
            room = self.ring[self.written % len(self.ring) :][: len(rows)]
            room[:], rows = rows[: len(room)], rows[len(room) :]
            self.written += len(room)

    def look_up_and_add(self, rows: Array) -> Array:
        """What each row is, as in `index.py`. Those that the ring lacks are added."""
        kinds = np.empty(len(rows), np.uint8)
        added = index.add_new(self.ring, self.index(len(rows)), self.written % len(self.ring), rows, kinds)
        self.count_added(added)
        return kinds

    def count_added(self, rows: int) -> None:
        self.written += rows
        self._entries += rows

    def index(self, room: int) -> Array:
        """The table, with room for so many more rows."""
        if self._table is None or self._entries + room > FULLEST * len(self._table):
            self._table = None  # so that its memory is free for the next
            self._entries = min(self.written, len(self.ring))
            size = 1 << (2 * (self._entries + room) + 1024).bit_length()
            self._table = np.zeros(min(size, LARGEST_INDEX), U32)
            index.enter_all(self.ring, self._table, self._entries)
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
            self.written = self.written or int(name.removeprefix(prefix)[:16])
            self.append(arrays[name].view(U64))


def sampled(rows: Array) -> Array:
    """The places of the sample's rows. It goes by value, so a row that comes twice is in it twice, or never."""
    places = np.empty(len(rows) // 16 + 64, np.int64)
    while (count := _sample(rows, places)) == len(places):
        places = np.empty(len(rows) + 1, np.int64)
    return places[:count]


@kernel
def _sample(rows: Array, places: Array) -> int:
    count = 0
    for at in range(len(rows)):
        if rows[at] >> U64(64 - SAMPLE_BITS) == U64(1):
            places[count] = at
            count += 1
            if count == len(places):
                break
    return count
