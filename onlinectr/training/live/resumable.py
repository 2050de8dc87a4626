"""Output files that hold each row once, however a run ends: a restart cuts them back to the last checkpoint."""

import contextlib
import io
import os
import stat
import zlib
from typing import Any, BinaryIO

from onlinectr.logs.outputs.files import write_errors
from onlinectr.support.notes import restoring

TAIL_BYTES = 1 << 10


class LiveOutput(io.FileIO):
    """A file whose failure is raised by `check`, so that it never leaves a batch half learned."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.error else super().write(data)
        except OSError as error:
            self.error = error
            return len(data)

    def check(self) -> None:
        if self.error:
            with write_errors(str(self.name)):
                raise self.error


class Resumable:
    """Opens a live run's output files. `extents` has each one's size at the checkpoint, and a checksum of its end.

    A file without one starts afresh. One that no longer fits its extent has been rotated, and is only added to.
    """

    def __init__(self, extents: dict[str, list[int]], files: contextlib.ExitStack) -> None:
        self.extents, self.files = dict(extents), files
        self.regular: dict[str, BinaryIO] = {}
        self.outputs: dict[str, LiveOutput] = {}

    def open(self, name: str, path: str) -> tuple[BinaryIO, bool]:
        """The file, and whether it has rows already."""
        with write_errors(path):
            regular = not os.path.exists(path) or stat.S_ISREG(os.stat(path).st_mode)
            raw = self.outputs[name] = LiveOutput(path, "a+" if regular else "w")
            file: BinaryIO = io.BufferedRandom(raw) if regular else io.BufferedWriter(raw)
            self.files.enter_context(file)
        if not regular:
            return file, False
        self.regular[name] = file
        with restoring("the model's record of its outputs"):
            size, expected = self.extents.get(name, (0, 0))
        if size <= file.seek(0, os.SEEK_END) and checksum(file, size) == expected:
            file.truncate(size)
        return file, file.seek(0, os.SEEK_END) > 0

    def check(self) -> None:
        for output in self.outputs.values():
            output.check()

    def give_up_failed(self) -> None:
        """So that a last checkpoint can be made. A restart cuts such a file back to the checkpoint before."""
        self.outputs = {name: output for name, output in self.outputs.items() if not output.error}
        self.regular = {name: file for name, file in self.regular.items() if name in self.outputs}

    def sync(self) -> dict[str, list[int]]:
        """Put all that has been written on the disk, and give the extents."""
        for name, file in self.regular.items():
            file.flush()
            self.outputs[name].check()
            with write_errors(str(file.name)):
                os.fsync(file.fileno())
            size = os.fstat(file.fileno()).st_size
            self.extents[name] = [size, checksum(file, size)]
        return dict(self.extents)


def checksum(file: BinaryIO, size: int) -> int:
    start = max(size - TAIL_BYTES, 0)
    return zlib.crc32(os.pread(file.fileno(), size - start, start))
