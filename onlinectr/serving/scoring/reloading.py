"""Taking up each new checkpoint of a model file."""

import functools
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from onlinectr.errors import OnlinectrError
from onlinectr.model import store
from onlinectr.model.store import Checkpoint

log = logging.getLogger(__name__)

T = TypeVar("T")
POLL_SECONDS = 0.2
RETRY_SECONDS = 60  # a load may also fail for want of memory or file descriptors


class WatchedModel(Generic[T]):
    """`current` is what `prepare` made of the last good checkpoint. It is replaced in one step, once it is ready.

    Given a `current` of unknown age, as from a pickle, it uses that until the first look at the file.
    """

    def __init__(self, path: str, prepare: Callable[[Checkpoint], T], current: T | None = None) -> None:
        self.path = os.path.abspath(path)
        self.prepare = prepare
        self.on_failure: Callable[[], None] = lambda: None
        self.stamp = self.stamp_now()  # before loading, or a checkpoint in between would be missed
        self.retry = math.inf if current is None else 0.0
        self.current = prepare(store.load_checkpoint(path)) if current is None else current

    def stamp_now(self) -> tuple[int, ...] | None:
        """Identifies the file's version. Unlike mtime, ctime can't be set back by `cp -p`, and `chmod` moves it."""
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    def newest(self) -> T:
        """Load the file if it has changed."""
        stamp = self.stamp_now()
        if stamp == self.stamp and time.monotonic() < self.retry:
            return self.current
        self.stamp = stamp
        self.retry = math.inf
        try:
            self.current = self.prepare(store.load_checkpoint(self.path))
        except Exception as error:  # whatever is wrong with a file, the model before still works
            # Only its text is kept, since its traceback holds all that was read of the file.
            reason = str(error) if isinstance(error, OnlinectrError) else f"can't load {self.path} ({error!r})"
            log.warning("%s; going on with the model before", reason)
            self.on_failure()
            self.retry = time.monotonic() + RETRY_SECONDS
        return self.current

    def watch(self) -> None:
        """Go on loading in the background, in this process and in any that it forks, until nothing refers to this."""
        reloader().add(self)


class Reloader:
    """The one thread that reloads a process's watched models. It runs only while there are any.

    A fork waits for a load to end, so that the child inherits neither half a load nor the locks that one holds.
    """

    def __init__(self) -> None:
        self.models: weakref.WeakSet[WatchedModel[Any]] = weakref.WeakSet()
        self.lock = threading.RLock()
        self.running = False
        os.register_at_fork(before=self.lock.acquire, after_in_parent=self.lock.release, after_in_child=self.restart)

    def add(self, model: WatchedModel[Any]) -> None:
        with self.lock:
            self.models.add(model)
            self.start()

    def restart(self) -> None:
        self.running = False
        self.start()
        self.lock.release()

    def start(self) -> None:
        if self.models and not self.running:
            self.running = True
            threading.Thread(target=self.run, name="reloader", daemon=True).start()

    def run(self) -> None:
        while self.poll():
            time.sleep(POLL_SECONDS)

    def poll(self) -> bool:
        with self.lock:
            for model in self.models:
                model.newest()
            self.running = bool(self.models)
            return self.running


@functools.cache
def reloader() -> Reloader:
    return Reloader()
