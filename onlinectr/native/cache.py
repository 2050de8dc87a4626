"""A disk cache for compiled kernels.

numba's own cache misses edits in other files, fails on a read-only install and raises on a damaged entry. Here an entry
is keyed by all its inputs and carries a checksum, so a stale or damaged one is simply a miss.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from platformdirs import user_cache_path

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parent.parent
INSTALLED = PACKAGE / "__pycache__"  # where `onlinectr compile` puts kernels, for every user
NO_CACHE = OSError, RuntimeError  # platformdirs raises RuntimeError for a user without a home folder
MOVED = ImportError, AttributeError  # another version's entry may name an argument's class by where it was then
CHECKSUM_BYTES = hashlib.sha256().digest_size
IMPORT = re.compile(rb"^from onlinectr\.([\w.]+) import", re.MULTILINE)


@functools.cache
def source_digest(path: Path) -> bytes:
    """A digest of a module and, recursively, of the package's modules that it imports from."""
    source = path.read_bytes()
    imported = (PACKAGE.joinpath(*name.decode().split(".")).with_suffix(".py") for name in IMPORT.findall(source))
    return hashlib.sha256(source + b"".join(source_digest(module) for module in imported if module.exists())).digest()


def own_folder() -> Path:
    return Path(numba.config.CACHE_DIR or user_cache_path("onlinectr"))


def shared_folder() -> Path:
    """From now on, keep kernels where the most users will find them. Raises an error if that can't be written."""
    installed = not numba.config.CACHE_DIR and os.access(PACKAGE, os.W_OK)
    folder = (INSTALLED if installed else own_folder()).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = str(folder)
    return folder


class KernelCache(NullCache):
    """The compiled versions of one function. numba calls `load_overload` and `save_overload`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in own_folder, lambda: INSTALLED:
            with contextlib.suppress(*NO_CACHE, *MOVED):
                entry = (folder() / self.name(signature, context.codegen())).read_bytes()
                checksum, payload = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
                if checksum == hashlib.sha256(payload).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        log.info("compiling code that this run needs and the cache lacks")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Left out are the annotated source, which is slow to write, and the last part: the Python environments of
        # numba's own functions, which kernels don't use and which are slow to import.
        payload = serialize.dumps((*compiled._replace(type_annotation=None)._reduce()[:-1], ()))
        with contextlib.suppress(*NO_CACHE):
            path = own_folder() / self.name(signature, compiled.codegen)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.urandom(8).hex()}")  # tempfile's would be unreadable for other users
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)

    def name(self, signature: Any, codegen: Any) -> str:
        source = source_digest(Path(self.function.__code__.co_filename))
        key = source, str(signature), codegen.magic_tuple(), sys.version, numba.__version__, numba.config.BOUNDSCHECK
        return f"{self.function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc"
