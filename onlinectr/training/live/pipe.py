"""Follows a pipe that has no end. A pipe can't be read again, so all that is taken from it is learned before a stop."""

import contextlib
import functools
import io
import logging
import math
import os
import queue
import re
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.content import PARQUET, Rest
from onlinectr.logs.sources.logs import STDIN, Log, Pipe, Stream, read_errors
from onlinectr.logs.sources.record import FileRecord
from onlinectr.training.live.follower import SAMPLE_BYTES, Follower
from onlinectr.training.live.log_files import CHUNK_BYTES, CaughtUp

log = logging.getLogger(__name__)

POLL_SECONDS = 0.04
DRAIN_SECONDS = 1.0  # for which the pipe is read after a signal, which its writer has probably had too


class Interruptible(Pipe):
    """Raises `CaughtUp` shortly after the run is `stopped`, or once the pipe has been quiet for `idle_exit`."""

    def __init__(self, descriptor: int, stopped: Callable[[], bool], idle_exit: float | None) -> None:
        super().__init__(descriptor)
        self.stopped, self.idle_exit = stopped, math.inf if idle_exit is None else idle_exit
        self.deadline = math.inf

    def readinto(self, buffer: Any) -> int:
        idle_at = time.monotonic() + self.idle_exit
        while True:
            ready, now = select.select([self], [], [], POLL_SECONDS)[0], time.monotonic()
            if self.stopped():
                self.deadline = min(self.deadline, now + DRAIN_SECONDS)
            if now >= (self.deadline if ready else min(self.deadline, idle_at)):
                if ready:
                    log.warning("the pipe's writer is still running, and the rows that are in the pipe are lost")
                raise CaughtUp
            if ready:
                return super().readinto(buffer)


class PipeFollower(Follower):
    def __init__(self, path: str, record: FileRecord, stopped: Callable[[], bool], idle_exit: float | None) -> None:
        super().__init__(STDIN if path == "-" else path, record, ())
        self.opened, self.taken = contextlib.ExitStack(), b""  # the rows that were read to find the columns
        with read_errors(self.path):
            descriptor = sys.stdin.fileno() if path == "-" else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        if path != "-":
            self.opened.callback(os.close, descriptor)
        self.source = Log(self.path, functools.partial(Interruptible, descriptor, stopped, idle_exit))
        self.interrupted = False

    @functools.cached_property
    def stream(self) -> Stream:
        return self.opened.enter_context(self.source.open())

    def version(self) -> object:
        """Unlike a file's, this waits for more rows."""
        view, size = memoryview(bytearray(CHUNK_BYTES)), 0
        try:
            size = self.stream.readinto(view)
        except CaughtUp:
            self.interrupted = True
        self.taken, self.ended = self.taken + view[:size], not size
        if re.match(PARQUET, self.taken):
            raise DataError(f"{self.path} is Parquet, which can't be read before its end; leave out --follow")
        return [len(self.taken), self.ended]

    def first_rows(self) -> list[Log]:
        whole = self.ended and not self.interrupted
        text = self.taken if whole else self.taken[: self.taken.rfind(b"\n") + 1]
        size = len(text) if len(text) < SAMPLE_BYTES else None
        return [Log(self.path, functools.partial(io.BytesIO, text), size=size)]

    def is_quiet(self, seconds: float) -> bool:
        return False  # the pipe itself ends then

    def is_over(self, stopped: bool, idle: bool) -> bool:
        return self.ended and idle

    def rest(self) -> Log:
        def opener() -> io.RawIOBase | io.BytesIO:
            return io.BytesIO(self.first_rows()[0].opener().read()) if finished else Rest(self.stream, self.taken)

        finished, self.ended = self.ended, False
        return Log(self.path, opener, tolerant=True)

    def close(self) -> None:
        if self.ended:  # or else a thread may still be reading
            self.opened.close()


class PipeReader(BatchReader):
    """Yields a pipe's rows, and stops whenever there is nothing new to read."""

    def __init__(self, follower: PipeFollower, read: Callable[[Log, tuple[str, ...]], Reader]) -> None:
        self.follower = follower
        self.ready: queue.Queue[Batch | BaseException | None] = queue.Queue(1)
        reader = read(follower.rest(), follower.titles())
        threading.Thread(target=self.produce, args=[iter(reader)], name="pipe", daemon=True).start()

    def produce(self, batches: Iterator[Batch]) -> None:
        try:
            with contextlib.suppress(CaughtUp):
                for batch in batches:
                    self.ready.put(batch)
            self.ready.put(None)
        except BaseException as error:
            self.ready.put(error)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        with contextlib.suppress(queue.Empty):
            if isinstance(item := self.ready.get(timeout=POLL_SECONDS), BaseException):
                raise item
            if item is not None:
                self.follower.note(item)
                return item
            self.follower.ended = True
        raise StopIteration
