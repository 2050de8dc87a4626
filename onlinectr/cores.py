"""The number of cores that this process can use. joblib and Dask count them too, but take 30 ms or more to import."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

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
