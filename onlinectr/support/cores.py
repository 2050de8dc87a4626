"""Counting the usable cores, and spreading calls over them. joblib and Dask do both, but take 30 ms to import."""

import contextlib
import functools
import math
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path, PurePath
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
MOST_PENDING = 3


@functools.cache
def usable_cores() -> int:
    """The cores in the process's affinity mask, or fewer if a container or a service has a CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *quotas()])


def quotas() -> Iterator[int]:
    """The CPU quotas, rounded up to cores, of the process's control groups (versions 1 and 2) and their ancestors."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        path = PurePath(group.lstrip("/"))
        for folder in (path, *path.parents):
            with contextlib.suppress(OSError, ValueError):  # a group without a quota has "max", -1 or no such file
                text = " ".join((CGROUPS / controllers / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def run_in_background() -> None:
    """On Linux, waking the calling thread will no longer interrupt another, such as the one that learns."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@functools.cache
def helpers(process_id: int) -> ThreadPoolExecutor:
    """A pool for each process, since a fork copies no thread. It is kept, as new threads start on a busy core."""
    return ThreadPoolExecutor(usable_cores() - 1, "helper")


def each(function: Callable[[T], R], items: Sequence[T], at_once: bool = True) -> list[R]:
    """The function of each item. Other threads start from the last, and this one does all that they haven't begun."""
    if not at_once or len(items) < 2 or usable_cores() == 1:
        return [function(item) for item in items]
    futures = [helpers(os.getpid()).submit(function, item) for item in reversed(items[1:])]
    try:
        results = [function(items[0])]
        for item, future in zip(items[1:], reversed(futures), strict=True):
            results.append(function(item) if future.cancel() else future.result())
        return results
    finally:
        wait([one for one in futures if not one.cancel()])


class CallList(list[Callable[[], object]]):
    """A `run` that only keeps the calls (`native/replay.py`)."""

    def __call__(self, function: Callable[..., object], *arguments: object) -> None:
        self.append(functools.partial(function, *arguments))


class CallQueue:
    """Makes lists of calls in order, on a thread of its own. The caller goes on, but never gets far ahead."""

    def __init__(self) -> None:
        self.pending: deque[Future[None]] = deque(maxlen=MOST_PENDING)
        self.threads: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1, "calls"))  # by process

    def submit(self, calls: Sequence[Callable[[], object]]) -> Future[None]:
        """An error ends all the later calls too."""
        if len(self.pending) == MOST_PENDING:
            self.pending[0].result()
        previous = self.pending[-1] if self.pending else None

        def make_calls() -> None:
            if previous:
                previous.result()
            for call in calls:
                call()

        self.pending.append(self.threads[os.getpid()].submit(make_calls))
        return self.pending[-1]

    def finish(self) -> None:
        """Wait for all the calls so far. Any thread may, except from within one of them."""
        for future in tuple(self.pending):
            future.result()


def pieces(length: int, count: int) -> list[slice]:
    """`count` slices of nearly equal size, which cover `length` items."""
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
