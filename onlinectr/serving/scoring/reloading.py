"""Taking up each new checkpoint of a model file."""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from onlinectr.errors import OnlinectrError
from onlinectr.model import store
from onlinectr.model.store import Checkpoint

log = logging.getLogger(__name__)

T = TypeVar("T")
POLL_SECONDS = 0.2
RETRY_SECONDS = 60  # a load may also fail for want of memory or file descriptors


class WatchedModel(Generic[T]):
    """`current` is what `prepare` made of the last good checkpoint. It is replaced in one step, once it is ready."""

    def __init__(self, path: str, prepare: Callable[[Checkpoint], T]) -> None:
        self.path, self.prepare = os.path.abspath(path), prepare
        self.stamp = self.stamp_now()  # before loading, or a checkpoint in between would be missed
        self.current = prepare(store.load_checkpoint(path))
        self.retry = math.inf
        self.on_failure: Callable[[], None] = lambda: None

    def stamp_now(self) -> tuple[int, ...] | None:
        """With the time of the last change of any kind, which `cp -p` can't set back, and which `chmod` moves."""
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    def newest(self) -> T:
        """Load the file if it has changed."""
        if (stamp := self.stamp_now()) != self.stamp or time.monotonic() > self.retry:
            self.stamp, self.retry = stamp, math.inf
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
        reference = weakref.ref(self)

        def poll() -> None:
            while watched := reference():
                watched.newest()
                del watched
                time.sleep(POLL_SECONDS)

        def start() -> None:
            if reference():
                threading.Thread(target=poll, name="reloader", daemon=True).start()

        start()
        os.register_at_fork(after_in_child=start)
