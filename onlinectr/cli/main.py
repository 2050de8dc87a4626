"""The entry point, and the process's start and end. It imports little, so that it is soon there to catch Ctrl-C."""

import contextlib
import ctypes
import gc
import io
import os
import sys
from typing import Any, NoReturn

SHOW_CURSOR = b"\r\x1b[K\x1b[?25h"  # and wipe the progress bar that hid it
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


class StandardStream(io.FileIO):
    """Standard output or error. Once its reader or terminal has gone it discards text, so the run goes on."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            if self.fileno() == 1 and self.seekable():  # the result was meant for a file
                raise
            return len(data)


def guarded(stream: Any) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(StandardStream(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)


def interrupted() -> NoReturn:
    if os.isatty(2):
        os.write(2, SHOW_CURSOR)
    print("onlinectr: interrupted", file=sys.stderr, flush=True)
    os._exit(130)


def unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C inside one of LLVM's callbacks can't be raised. It would be lost, or break the compilation."""
    if event.exc_type is KeyboardInterrupt:
        interrupted()
    sys.__unraisablehook__(event)


def keep_freed_memory() -> None:
    """Make glibc keep a batch's freed arrays for reuse, and give larger ones back to the system.

    Otherwise each batch would cost a page fault every 4 kB, or training the head would leave the process swollen.
    """
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 9 << 20)
        mallopt(M_TRIM_THRESHOLD, 32 << 20)


def collect_garbage_seldom() -> None:
    """Importing numba and compiling make many objects, and most of them stay."""
    gc.set_threshold(200_000)


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on our cores
    collect_garbage_seldom()
    keep_freed_memory()
    sys.unraisablehook = unraisable
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    sys.stdout, sys.stderr = guarded(sys.stdout), guarded(sys.stderr)
    try:
        from onlinectr.cli.dispatch import run

        status = run()
    except KeyboardInterrupt:
        interrupted()
    sys.stderr.flush()
    os._exit(status)  # every file is closed; don't wait for a reader stuck on a pipe, or for numba to be torn down
