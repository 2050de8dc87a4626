import os
import subprocess
import sys

import pytest
from platformdirs import user_cache_path

from tests.conftest import COMMAND

UNUSED_KERNELS = """
import importlib, pkgutil, onlinectr
from numba.core.dispatcher import Dispatcher
from onlinectr.cli.dispatch import run
from onlinectr.native.cache import KernelCache

assert run(["compile"]) == 0
names = [one.name for one in pkgutil.walk_packages(onlinectr.__path__, "onlinectr.") if "__main__" not in one.name]
found = {one for name in names for one in vars(importlib.import_module(name)).values() if isinstance(one, Dispatcher)}
called = {name for one in found for name in one.__code__.co_names}  # and so compiled into their callers
for one in found:
    if isinstance(one._cache, KernelCache) and not one.signatures and one.__name__ not in called:
        print("cli/warm_up.py calls no", one.__module__, one.__name__)
"""


@pytest.mark.timeout(600)
def test_every_kernel_is_compiled_and_nothing_is_left_behind(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(user_cache_path("onlinectr"))} | os.environ  # which other tests have filled
    done = subprocess.run([sys.executable, "-c", UNUSED_KERNELS], cwd=tmp_path, env=settings, capture_output=True)
    assert (done.returncode, done.stdout.decode(), os.listdir(tmp_path)) == (0, "", []), done.stderr.decode()


def test_a_folder_that_cannot_be_written_is_an_error():
    settings = os.environ | {"NUMBA_CACHE_DIR": f"{os.devnull}/cache"}
    done = subprocess.run([*COMMAND, "compile"], env=settings, capture_output=True, text=True)
    assert done.returncode == 1 and "can't keep compiled code" in done.stderr
