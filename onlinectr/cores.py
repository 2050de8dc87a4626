"""Counting the usable cores, and spreading calls over them. joblib and Dask do both, but take 30 ms to import."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
        for folder in (path := PurePath(group.lstrip("/")), *path.parents):
            with contextlib.suppress(OSError, ValueError):  # a group without a quota has "max", -1 or no such file
                text = " ".join((CGROUPS / controllers / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def each(function: Callable[[T], R], items: Sequence[T], at_once: bool = True) -> list[R]:
    """The function of each item. This thread takes the first, and others the rest, where there are cores for them."""
    if not at_once or (helpers := min(len(items), usable_cores()) - 1) < 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(helpers) as threads:
        rest = threads.map(function, items[1:])
        return [function(items[0]), *rest]


def pieces(length: int, count: int) -> list[slice]:
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
