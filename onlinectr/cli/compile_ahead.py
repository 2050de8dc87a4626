"""A first run's second process, which compiles the learners' kernels while the run compiles those that read.

Both keep their kernels in the cache, and the run compiles any that it doesn't find there. So nothing depends on the
second process, and nothing waits for it.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from numba.core import event

from onlinectr.batch import Batch
from onlinectr.checks.noise.changes import ChangeDetector
from onlinectr.cli.main import collect_garbage_seldom
from onlinectr.logs.encoding.encoder import encode
from onlinectr.logs.formats.blocks import count_lines
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.support.cores import usable_cores
from onlinectr.support.routing import Routed
from onlinectr.support.saved import SavedComponents
from onlinectr.training.loop import LearningLoop

FIRST_KERNELS = count_lines, encode  # only a first run has to compile these
ROWS = 3000


class SecondCompiler(event.Listener):
    def __init__(self, config: Config) -> None:
        self.learners = config.learning.learner
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] in FIRST_KERNELS and not self.process and usable_cores() > 1:
            command = [sys.executable, "-P", "-m", __name__, *self.learners]
            settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            nowhere = subprocess.DEVNULL
            with contextlib.suppress(OSError):
                self.process = subprocess.Popen(command, env=settings, stdin=nowhere, stdout=nowhere, stderr=nowhere)

    def on_end(self, compilation: event.Event) -> None:
        pass

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def compiling_ahead(config: Config) -> Iterator[None]:
    with contextlib.closing(SecondCompiler(config)) as compiler, event.install_listener("numba:compile", compiler):
        yield


def learn_simulated_rows(learners: list[str]) -> None:
    """They are made as a batch, since no kernel that reads is to be compiled."""
    config = Config.parse({"learner": ",".join(learners) or None, "bits": 12})
    schema = Schema("click", time="time", id="id", categorical=("ad", "site"))
    random = np.random.default_rng(0)
    hashes = random.integers(1, 6, (ROWS, len(schema.fields)), np.uint32)
    rates = 0.1 + 0.6 * (hashes[:, 0] == hashes[:, 1])  # for a cross to be found
    batch = Batch(
        source="simulated",
        lines=np.arange(ROWS),
        hashes=hashes,
        numbers=np.empty((ROWS, 0)),
        labels=(random.random(ROWS) < rates).astype(np.float32),
        weights=np.ones(ROWS, np.float32),
        times=120.0 * np.arange(ROWS),
        fingerprints=random.integers(1 << 63, size=ROWS, dtype=np.uint64),
        arrangement=schema.arrangement,
    )
    list(ChangeDetector(schema).scan(batch))  # first, since the run may reach the last kernels before this does
    loop = LearningLoop(Model(config.layout, schema, config.learning), SavedComponents(), config)
    list(loop.run([Routed.of(batch)]))


if __name__ == "__main__":
    collect_garbage_seldom()
    learn_simulated_rows(sys.argv[1:])
