"""Opening a run's output files, none of which may be one of its inputs."""

import contextlib
import io
import logging
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from onlinectr.errors import OutputError, UsageError
from onlinectr.options.declare import flag

log = logging.getLogger(__name__)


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
    """An atomic write: yields a temporary path, which replaces `path` on success and keeps its permissions.

    It is in a folder with a fixed name, so that the next run removes whatever a killed one left.
    """
    path = Path(path).resolve()
    folder = path.with_name(f".{path.name}.draft")
    draft = folder / str(os.getpid())
    try:
        folder.mkdir(exist_ok=True)
        draft.touch()
        old = (path if path.exists() else draft).stat()
        yield draft
        sync(draft)
        draft.chmod(old.st_mode)
        take_owner(draft, old)
        draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def take_owner(path: Path, like: os.stat_result) -> None:
    """Give a file the owner of another, where that is permitted, so that a run as root doesn't lock the owner out."""
    with contextlib.suppress(OSError):
        os.chown(path, like.st_uid, like.st_gid)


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
        raise OutputError(f"can't write {path}: {error.strerror}") from None


class Output(io.FileIO):
    """A file whose failure doesn't stop the run: it takes no more data, and `check` raises the error later."""

    def __init__(self, file: str | Path, title: str) -> None:
        self.title, self.is_draft = title, isinstance(file, Path)
        self.error: OSError | None = None
        super().__init__(file, "w")

    def write(self, data: Any) -> int:
        try:
            if not self.error:
                return super().write(data)
        except OSError as error:
            self.error = error
            log.warning("can't write %s: %s. The run goes on without it", self.title, error.strerror)
            if self.is_draft:
                self.truncate(0)  # the model may need the space
        return len(data)

    def check(self) -> None:
        if self.error:
            raise self.error


def create(path: str, files: contextlib.ExitStack, keep_on_failure: bool = False) -> BinaryIO:
    """An output that replaces the old file in one step when `files` closes, unless the run has failed.

    If it can't be written, that is when `OutputError` is raised. So save the model before then. The other outputs
    still replace theirs.
    """
    with write_errors(path), contextlib.ExitStack() as stack:
        output = Output(path if keep_on_failure or not identity(path) else stack.enter_context(replacing(path)), path)
        stack.push(lambda kind, *_: None if kind else output.check())
        file = stack.enter_context(io.BufferedWriter(output))
        own = stack.pop_all()

    @files.push
    def close(kind: Any, error: BaseException | None, traceback: Any) -> None:
        with write_errors(path):
            own.close() if isinstance(error, OutputError) else own.__exit__(kind, error, traceback)

    return file
