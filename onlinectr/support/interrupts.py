"""Work that Ctrl-C must not cut in two.

Python runs signal handlers on the main thread only, between any two of its instructions. So such work runs on another
thread, while the main one waits. No signal handler is changed.
"""

import functools
import os
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class SteppedJob(Generic[T]):
    """It uses plain locks, since an interrupt can leave a `Future` or a `Condition` locked for good."""

    def __init__(self, steps: Iterable[T]) -> None:
        self.steps = steps
        self.results: list[T] = []
        self.error: BaseException | None = None
        self.cancelled = False
        self.running = threading.Lock()
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        with self.running:
            try:
                for result in () if self.cancelled else self.steps:
                    self.results.append(result)
                    if self.cancelled:
                        break
            except BaseException as error:
                self.error = error
        self.unfinished.release()

    def cancel(self) -> None:
        """Wait for the current step to end, whatever further interrupts come."""
        while True:
            try:
                self.cancelled = True
                with self.running:
                    return
            except BaseException:
                continue


@functools.cache
def worker_queue(process_id: int) -> queue.SimpleQueue[SteppedJob]:
    """The queue of a thread that is kept. Each process has its own, since a fork copies no thread."""
    jobs: queue.SimpleQueue[SteppedJob] = queue.SimpleQueue()

    def work() -> None:
        while True:
            jobs.get().run()

    threading.Thread(target=work, name="learner", daemon=True).start()
    return jobs


def whole_steps(steps: Iterable[T]) -> list[T]:
    """As `list(steps)`, but an interrupt is raised only between two steps, and the rest are not taken."""
    if threading.current_thread() is not threading.main_thread():
        return list(steps)
    job = SteppedJob(steps)
    try:
        worker_queue(os.getpid()).put(job)
        job.unfinished.acquire()
    except BaseException:
        job.cancel()
        raise
    if job.error:
        raise job.error
    return job.results


def uninterrupted(function: Callable[[], T]) -> T:
    """Call a function so that an interrupt is raised before it starts or after it ends."""
    (result,) = whole_steps(call() for call in [function])
    return result
