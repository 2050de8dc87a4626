"""Lets a pipe be read more than once, by copying all of it to an unnamed temporary file, or its start to memory."""

import contextlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onlinectr.logs.sources.logs import Log, read_errors
from onlinectr.support.spool import spooling

KEPT_BYTES = 1 << 25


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


class Replay:
    """Opens a pipe at its start, any number of times, as long as no more than `KEPT_BYTES` have been read from it."""

    def __init__(self, opener: Callable[[], Any]) -> None:
        self.opener = opener
        self.pipe: Any = None
        self.copy: bytearray | None = bytearray()
        self.reader: ReplayReader | None = None
        self.wanted = False  # it is about to be opened again, so the copy must stay
        self.reading, self.copying = threading.Lock(), threading.Lock()

    def __call__(self) -> "ReplayReader":
        self.pipe, self.reader = self.pipe or self.opener(), ReplayReader(self)
        self.wanted = False
        return self.reader

    def reserve(self) -> bool:
        with self.copying:
            self.wanted = self.copy is not None
            return self.wanted

    def read(self, reader: "ReplayReader", buffer: memoryview) -> int:
        """An abandoned reader's thread may still be waiting on the pipe. What it gets is kept for its successor."""
        if size := self.replay(reader, buffer):
            return size
        with self.reading:
            if reader is not self.reader or (size := self.replay(reader, buffer)):
                return size
            size = self.pipe.readinto(buffer)
            with self.copying:
                if self.copy is not None and (self.wanted or reader is not self.reader or len(self.copy) < KEPT_BYTES):
                    self.copy += buffer[:size]
                else:
                    self.copy = None
            return size

    def replay(self, reader: "ReplayReader", buffer: memoryview) -> int:
        with self.copying:
            part = (self.copy or b"")[reader.offset : reader.offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)


class ReplayReader(io.RawIOBase):
    def __init__(self, replay: Replay) -> None:
        self.replay, self.offset = replay, 0

    def readinto(self, buffer: Any) -> int:
        size = self.replay.read(self, memoryview(buffer))
        self.offset += size
        return size


def restartable(logs: Sequence[Log]) -> list[Log]:
    return [log if log.rereadable else replace(log, opener=Replay(log.opener)) for log in logs]


def can_restart(logs: Sequence[Log]) -> bool:
    """Whether the logs can be read again from their start. If so, they stay that way until they are."""
    pipes = [log.opener for log in logs if not log.rereadable]
    replays = [pipe for pipe in pipes if isinstance(pipe, Replay) and pipe.copy is not None]
    return len(replays) == len(pipes) and all(replay.reserve() for replay in replays)
