"""Output files that hold each row once, however a run ends: a restart cuts them back to the last checkpoint."""

import contextlib
import os
import stat
import zlib
from typing import BinaryIO

from onlinectr.logs.outputs.files import write_errors
from onlinectr.support.notes import restoring

TAIL_BYTES = 1 << 10


class Resumable:
    """Opens a live run's output files. `extents` has each one's size at the checkpoint, and a checksum of its end.

    A file without one starts afresh. One that no longer fits its extent has been rotated, and is only added to.
    """

    def __init__(self, extents: dict[str, list[int]], files: contextlib.ExitStack) -> None:
        self.extents, self.files = dict(extents), files
        self.regular: dict[str, BinaryIO] = {}

    def open(self, name: str, path: str) -> tuple[BinaryIO, bool]:
        """The file, and whether it has rows already."""
        with write_errors(path):
            regular = not os.path.exists(path) or stat.S_ISREG(os.stat(path).st_mode)
            file = self.files.enter_context(open(path, "a+b" if regular else "wb"))  # noqa: SIM115
        if not regular:
            return file, False
        self.regular[name] = file
        with restoring("the model's record of its outputs"):
            size, expected = self.extents.get(name, (0, 0))
        if size <= file.seek(0, os.SEEK_END) and checksum(file, size) == expected:
            file.truncate(size)
        return file, file.seek(0, os.SEEK_END) > 0

    def sync(self) -> dict[str, list[int]]:
        """Put all that has been written on the disk, and give the extents."""
        for name, file in self.regular.items():
            file.flush()
            os.fsync(file.fileno())
            size = os.fstat(file.fileno()).st_size
            self.extents[name] = [size, checksum(file, size)]
        return dict(self.extents)


def checksum(file: BinaryIO, size: int) -> int:
    start = max(size - TAIL_BYTES, 0)
    return zlib.crc32(os.pread(file.fileno(), size - start, start))
