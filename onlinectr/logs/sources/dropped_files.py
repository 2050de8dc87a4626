"""What the record of files keeps of its oldest ones: enough to tell them from files that arrive with an old date."""

import hashlib
import struct
import zlib
from collections.abc import Iterable

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.sources.excerpt import Start
from onlinectr.logs.sources.logs import Stamp


class DroppedFiles:
    """Two digests for each: of its size with its date, which saves opening it, and of the start of its text."""

    def __init__(self, digests: Array | None = None) -> None:
        self.digests = np.empty(0, np.int64) if digests is None else digests  # sorted

    def __len__(self) -> int:
        return len(self.digests) // 2

    def add(self, files: Iterable[tuple[Stamp, Start]]) -> None:
        new = []
        for stamp, start in files:
            new += [digest(stamp.size, stamp.modified), digest(start.size, start.last_checksum)]
        self.digests = np.union1d(self.digests, np.array(new, np.int64))

    def has_stamp(self, stamp: Stamp) -> bool:
        return self._has(digest(stamp.size, stamp.modified))

    def has_head(self, head: bytes) -> bool:
        return self._has(digest(len(head), zlib.crc32(head)))

    def _has(self, wanted: int) -> bool:
        at = self.digests.searchsorted(wanted)
        return bool(at < len(self.digests) and self.digests[at] == wanted)


def digest(size: int, value: int) -> int:
    return int.from_bytes(hashlib.blake2b(struct.pack("<2q", size, value), digest_size=8).digest(), signed=True)
