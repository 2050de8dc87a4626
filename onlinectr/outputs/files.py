"""Opening a run's output files, none of which may be one of its inputs."""

import contextlib
import io
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from onlinectr.errors import OnlinectrError, UsageError
from onlinectr.options.declare import flag


def identity(path: str | int) -> object:
    """A key that is equal for any two paths to one regular file, existing or not. None for a device or a pipe."""
    try:
        status = os.fstat(0) if path == "-" else os.stat(path)
    except OSError:
        return os.path.realpath(str(path))
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def check_paths(inputs: Sequence[str], outputs: Mapping[str, str | None]) -> None:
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


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """An atomic write: yields a temporary path, which replaces `path` on success.

    It is in a folder with a fixed name, so that the next run removes whatever a killed one left.
    """
    path = Path(path).resolve()
    folder = path.with_name(f".{path.name}.draft")
    draft = folder / str(os.getpid())
    try:
        folder.mkdir(exist_ok=True)
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        draft.chmod(mode)
        draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def write_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnlinectrError(f"can't write {path}: {error.strerror}") from None


class Output(io.FileIO):
    """An output file whose errors name it."""

    def __init__(self, file: str | Path, title: str) -> None:
        self.title = title
        with write_errors(title):
            super().__init__(file, "w")

    def write(self, data: Any) -> int:
        with write_errors(self.title):
            return super().write(data)


def create(path: str, files: contextlib.ExitStack, keep_on_failure: bool = False) -> BinaryIO:
    """An output that appears when `files` closes. A failed run leaves the old file, and no part of a new one."""
    with write_errors(path):
        file = path if keep_on_failure or not identity(path) else files.enter_context(replacing(path))
    return files.enter_context(io.BufferedWriter(Output(file, path)))
