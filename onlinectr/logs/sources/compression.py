"""Decompression, chosen by a stream's first bytes. Each format is read to the end of its input, or raises an error."""

import bz2
import io
import lzma
import re
from collections.abc import Callable
from typing import Any

MAGIC_SIZE = 6  # bytes that identify any compression format
READ_BYTES = 1 << 16


class Concatenated(io.RawIOBase):
    """Compressed streams end to end, with any NUL padding between them.

    `lzma.open` and `bz2.open` take padding, or damage near the start of a later stream, for the end of the file.
    """

    def __init__(self, file: Any, decompressor: Callable[[], Any]) -> None:
        self.file, self.decompressor, self.stream = file, decompressor, decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = b""
        while not text:
            if self.stream.eof:
                data = self.stream.unused_data.lstrip(b"\0")
                while not data and (more := self.file.read(READ_BYTES)):
                    data = more.lstrip(b"\0")
                if not data:
                    return 0
                self.stream = self.decompressor()
            elif not self.stream.needs_input:
                data = b""
            elif not (data := self.file.read(READ_BYTES)):
                raise EOFError
            text = self.stream.decompress(data, len(buffer))
        buffer[: len(text)] = text
        return len(text)


def with_xopen(file: Any, format: str) -> Any:
    from xopen import xopen

    # With threads, xopen may run a program that takes a truncated file for a whole one.
    return xopen(file, "rb", threads=0, format=format)


OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": lambda file: with_xopen(file, "gz"),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: with_xopen(file, "zst"),  # or a skippable frame (pzstd)
    rb"BZh[1-9](1A|\x17r)": lambda file: io.BufferedReader(Concatenated(file, bz2.BZ2Decompressor)),
    rb"\xfd7zXZ\0": lambda file: io.BufferedReader(Concatenated(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ))),
}


def decompressed(file: Any, head: bytes) -> Any:
    """A reader of the plain bytes of a file that starts with `head`. It is the file itself if that isn't compressed."""
    return next((opener(file) for magic, opener in OPENERS.items() if re.match(magic, head)), file)
