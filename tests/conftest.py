import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from onlinectr.cli.dispatch import run
from onlinectr.model import store

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "onlinectr"]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
os.environ["ONLINECTR_DEBUG"] = "1"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children


def learned_state(path):
    """The bytes of a model and its state, less its record of the files that it came from."""
    checkpoint = store.load_checkpoint(path, with_state=True)
    del checkpoint.components["files"]
    return store.contents_of(checkpoint.model, checkpoint.components).to_bytes()


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def metrics(self):
        """The summary, less what may differ between two runs."""
        return {key: value for key, value in self.json.items() if key != "timing"}


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run a command in a scratch folder: in this process, or in its own when it is given `stdin`."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words, stdin=None):
        arguments = list(map(str, words))
        if stdin is not None:
            done = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, timeout=120)
            return Result(done.returncode, done.stdout.decode(), done.stderr.decode())
        capfd.readouterr()
        return Result(run(arguments), *capfd.readouterr())

    return invoke


@pytest.fixture(scope="session")
def samples():
    return ROOT / "sample_logs"


@pytest.fixture(scope="session")
def sample(samples):
    return samples / "avazu_like.csv"


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("ONLINECTR_TEST_DATA")):
        pytest.skip("ONLINECTR_TEST_DATA names no folder of real logs")
    return Path(folder)
