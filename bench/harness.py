"""What every benchmark needs: simulated logs kept on disk, whole-process timing, and a table to print."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array
from tests.simulators.shapes import SHAPES
from tests.simulators.simulation import Simulation

HERE = Path(__file__).parent
SIMULATORS = HERE.parent / "tests" / "simulators"
DATA = Path(os.environ.get("ONLINECTR_BENCH_DATA", HERE / "data"))
Command = Sequence[object]

# A process inherits its parent's peak memory, so a bare interpreter stands between us and the command.
STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(time.perf_counter() - start, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10), file=out)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Run(NamedTuple):
    seconds: float
    mib: float  # the peak resident memory of the largest process
    stdout: str
    stderr: str

    def json(self) -> Any:
        return json.loads(self.stdout)


def log(rows: int, shape: str = "avazu", form: str = "log", rate: float = 0.17, seed: int = 0) -> Path:
    """The file of a simulated log, written on first use. Its name changes with the generator's source."""
    source = b"".join((SIMULATORS / f"{name}.py").read_bytes() for name in ("shapes", "world", "spelling"))
    suffix = "vw" if form == "vw" else SHAPES[shape]().suffix
    path = DATA / f"{shape}_{rows}_{rate}_{seed}_{form}_{hashlib.sha256(source).hexdigest()[:6]}.{suffix}"
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        Simulation(rows, shape, rate, seed).write(path.with_suffix(f".{os.getpid()}"), form).replace(path)
    return path


def onlinectr(*words: object) -> Command:
    return ["onlinectr", *words]


def wabbit(*words: object) -> Command:
    """Vowpal Wabbit's native program on logistic loss, with onlinectr's table size."""
    return [sys.executable, "-m", "vowpalwabbit", "--loss_function", "logistic", "-b", 22, *words]


def run(command: Command) -> Run:
    """Run a command once. For a pipe or a redirection, pass `["sh", "-c", line]`."""
    words = list(map(str, command))
    with tempfile.NamedTemporaryFile("r") as figures:
        timed = [sys.executable, "-S", "-c", STOPWATCH, figures.name, *words]
        done = subprocess.run(timed, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
        seconds, mib = map(float, figures.read().split())
    return Run(seconds, mib, done.stdout, done.stderr)


def measure(command: Command, repeats: int = 1, warm_up: Command | None = None) -> Run:
    """The median run, after the command's files are in the page cache and `warm_up` (or the command) has run once."""
    run(warm_up or command)
    for word in command:
        if isinstance(word, Path) and word.is_file():
            with word.open("rb", buffering=0) as file:
                while file.read(2**20):
                    pass
    return sorted(run(command) for _ in range(repeats))[repeats // 2]


def log_loss(labels: Array, probabilities: Array) -> float:
    return float(-np.log(np.where(labels, probabilities, 1 - probabilities).clip(1e-15)).mean(dtype=float))


def true_loss(simulation: Simulation) -> float:
    """The log loss of the true probabilities, which no learner can expect to beat."""
    sums = (log_loss(rows.labels, rows.probabilities) * len(rows.labels) for rows in simulation.chunks())
    return sum(sums) / simulation.rows


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |")
    print()
