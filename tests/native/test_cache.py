"""On a copy of the cache's own code beside two tiny modules, so that each compile is quick."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from onlinectr.logs.formats.blocks import count_lines
from onlinectr.native.cache import KernelCache
from tests.conftest import ROOT

PROGRAM = "import logging; logging.basicConfig(level='INFO'); from onlinectr.outer import twice; print(twice(5))"
OUTER = """from onlinectr.inner import step
from onlinectr.native.jit import kernel
@kernel
def twice(x):
    return step(step(x))
"""
INNER = "from onlinectr.native.jit import inline\n@inline\ndef step(x):\n    return x + {}\n"


@pytest.fixture
def start(tmp_path):
    package = tmp_path / "onlinectr"
    shutil.copytree(ROOT / "onlinectr/native", package / "native")
    (package / "__init__.py").touch()
    (package / "outer.py").write_text(OUTER)
    (package / "inner.py").write_text(INNER.format(1))

    def start(cache=tmp_path / "cache", prelude=""):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [sys.executable, "-c", prelude + PROGRAM], cwd=tmp_path, env=settings, text=True, **pipes
        )

    return start


def outcome(process):
    out, err = process.communicate()
    return out.strip() or err, "compiling" in err


def test_stale_and_damaged_entries_are_compiled_again(start, tmp_path):
    assert {outcome(process)[0] for process in [start() for _ in range(8)]} == {"7"}
    assert outcome(start()) == ("7", False)
    (entry,) = (tmp_path / "cache").iterdir()
    assert entry.stat().st_mode == (tmp_path / "onlinectr/inner.py").stat().st_mode  # other users can read it
    entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert outcome(start()) == ("7", True)
    (tmp_path / "onlinectr/inner.py").write_text(INNER.format(2))
    assert outcome(start()) == ("9", True)


def test_an_entry_that_names_a_class_that_has_moved_is_compiled_again(start, tmp_path):
    (tmp_path / "onlinectr/outer.py").write_text(OUTER + "@kernel\ndef first(pair):\n    return pair.a\n")
    for module in "before", "after":
        path = tmp_path / f"onlinectr/{module}.py"
        path.write_text("from collections import namedtuple\nPair = namedtuple('Pair', 'a b')\n")
        call = f"from onlinectr import outer, {module}; outer.first({module}.Pair(1, 2))\n"
        assert outcome(start(prelude=call))[0] == "7"
        path.unlink()


def test_a_new_kernel_can_call_one_from_the_cache(start):
    assert outcome(start()) == ("7", True)
    caller = "import numba; from onlinectr.outer import twice; print(numba.njit(lambda x: twice(twice(x)))(5))\n"
    assert outcome(start(prelude=caller)) == ("9\n7", False)


def test_what_is_compiled_for_all_is_found_by_a_user_with_another_cache(start, tmp_path):
    share = "from onlinectr.native.cache import shared_folder; shared_folder()\n"
    assert outcome(start(cache="", prelude=share)) == ("7", True)
    assert outcome(start()) == outcome(start(cache="")) == ("7", False) and not (tmp_path / "cache").exists()


def test_it_runs_with_nowhere_to_write(start):
    assert outcome(start(cache=f"{os.devnull}/cache")) == ("7", True)


def test_it_runs_for_a_user_without_a_home(start):
    homeless = "import os, pwd; os.environ.pop('HOME', 0); os.environ.pop('XDG_CACHE_HOME', 0); pwd.getpwuid = {}.pop\n"
    assert outcome(start(cache="", prelude=homeless)) == ("7", True)


def test_a_kernel_from_the_cache_has_a_native_address():
    arguments = np.zeros(200, np.uint8), 0, 1
    count_lines(*arguments)
    signature = tuple(map(count_lines.typeof_pyval, arguments))
    loaded = KernelCache(count_lines.py_func).load_overload(signature, count_lines.targetctx)
    assert loaded.library.get_pointer_to_function(loaded.fndesc.llvm_func_name)
