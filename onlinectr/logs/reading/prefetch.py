"""Runs a generator a few items ahead of its consumer, on another thread."""

import contextlib
import queue
import threading
from collections.abc import Generator
from typing import TypeVar

from onlinectr.support.cores import run_in_background

Item = TypeVar("Item")


def prefetched(items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """Yield the same items, and re-raise any error of the generator.

    The thread is a daemon, since it may block on a pipe for ever. If the consumer stops, it ends at its next item.
    """
    ready: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        run_in_background()
        try:
            with contextlib.closing(items):
                for item in items:
                    ready.put((item,))
                    if abandoned.is_set():
                        return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=produce, name="reader", daemon=True).start()
    try:
        while (message := ready.get()) is not None:
            if isinstance(message, BaseException):
                raise message
            yield message[0]
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
