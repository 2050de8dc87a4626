"""Opening a run's output files, none of which may be one of its inputs."""

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import BinaryIO

from onlinectr.errors import OnlinectrError, UsageError
from onlinectr.options.declare import flag


def identity(path: str) -> object:
    """The same for any two names of one regular file, or of one that is yet to be made. None for a device or a pipe."""
    try:
        status = os.fstat(0) if path == "-" else os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def check_apart(inputs: Sequence[str], outputs: dict[str, str | None]) -> None:
    """Refuse, before any reading, outputs that can't be made or would overwrite an input or each other."""
    taken = {identity(path): "an input" for path in inputs}
    for name, path in outputs.items():
        if path == "-":
            raise UsageError(f"{flag(name)} needs a path: standard output is for the result")
        if path and (file := identity(path)):
            if file in taken:
                raise UsageError(f"{flag(name)} {path} is also {taken[file]}; choose another path")
            if not os.path.isdir(folder := os.path.dirname(path) or "."):
                raise UsageError(f"{flag(name)} {path}: there is no folder {folder}")
            taken[file] = f"the path of {flag(name)}"


def create(path: str, files: contextlib.ExitStack) -> BinaryIO:
    try:
        return files.enter_context(open(path, "wb"))
    except OSError as error:
        raise OnlinectrError(f"can't write {path}: {error.strerror}") from None
