"""Lets a pipe be read more than once, by copying it to an unnamed temporary file."""

import contextlib
import io
import os
import tempfile
from typing import Any

from onlinectr.sources.logs import Log, read_errors
from onlinectr.spool import spooling


class Cursor(io.RawIOBase):
    """Reads a shared file from a position of its own."""

    def __init__(self, file: io.FileIO) -> None:
        self.file, self.offset = file, 0

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self.file.fileno(), [buffer], self.offset)
        self.offset += size
        return size


def rereadable(log: Log, files: contextlib.ExitStack) -> Log:
    if log.rereadable:
        return log
    buffer = memoryview(bytearray(1 << 20))
    with read_errors(log.name):
        source = log.opener()
    with spooling(), contextlib.closing(source):
        copy = files.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115 - `files` closes it
        with open(copy.fileno(), "wb", closefd=False) as writer:
            while size := source.readinto(buffer):
                writer.write(buffer[:size])
    return Log(log.name, lambda: Cursor(copy), rereadable=True, size=copy.tell())
