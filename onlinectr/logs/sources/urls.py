"""Opens URLs through fsspec."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from onlinectr.errors import DataError

SILENT_SECONDS = 300  # for which an HTTP server may send nothing


def filesystem(url: str) -> tuple[Any, str]:
    """A URL's fsspec filesystem, and its path there."""
    try:
        from fsspec.core import url_to_fs

        if not url.startswith(("http://", "https://")):
            files, path = url_to_fs(url)
            files.invalidate_cache()  # fsspec reuses a filesystem, with the listings of an earlier run
            return files, path
        from aiohttp import ClientTimeout
    except ModuleNotFoundError as error:
        raise DataError(f"a URL needs the package {error.name}: install onlinectr[cluster]") from None
    # By default aiohttp ends a download after five minutes, however well it is going.
    timeout = ClientTimeout(total=None, sock_connect=30, sock_read=SILENT_SECONDS)
    return url_to_fs(url, client_kwargs={"timeout": timeout, "read_bufsize": 1 << 20})


def decoded(files: Any, path: str) -> str:
    """A path with its names as they are on disk. An HTTP server may write `dt=1` as `dt%3D1`."""
    return unquote(path.partition("?")[0]) if "http" in files.protocol else path


@contextlib.contextmanager
def http_errors() -> Iterator[None]:
    """fsspec reports any failed HTTP request as a missing file. Raise the actual reason."""
    try:
        yield
    except FileNotFoundError as error:
        cause: Any = error.__cause__
        if hasattr(cause, "status"):
            raise OSError(f"HTTP {cause.status} {cause.message}") from None
        raise OSError(str(cause or "No such file or directory")) from None


def size_of(files: Any, path: str) -> int | None:
    with http_errors():
        return files.size(path)


def open_url(files: Any, path: str, size: int | None) -> io.BufferedReader:
    """Read by ranges, so that no connection has to last, or in one request if an HTTP server offers no ranges."""
    with http_errors():
        if "http" in files.protocol and not serves_ranges(files, path):
            return io.BufferedReader(Remote(files.open(path, "rb", block_size=0), size, ranges=False))
        return io.BufferedReader(Remote(files.open(path, "rb"), size, ranges=True))


def serves_ranges(files: Any, path: str) -> bool:
    with files.open(path, "rb", cache_type="none") as file, contextlib.suppress(ValueError):
        file.seek(1)
        return bool(file.read(1))
    return False


class Remote(io.RawIOBase):
    """An fsspec file, which must not end before the size in its listing."""

    def __init__(self, file: Any, size: int | None, ranges: bool) -> None:
        self.file, self.size, self.ranges = file, size or 0, ranges

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.ranges

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        size = self.file.readinto(buffer)
        if not size and self.file.tell() < self.size:
            raise OSError(f"it ended after {self.file.tell():,} of its {self.size:,} bytes")
        return size

    def close(self) -> None:
        self.file.close()
        super().close()
