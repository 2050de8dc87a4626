"""A billion simulated rows piped through the default model: exact counts, flat memory, and no loss of skill at the end.

The log is made as it is read, so its generator shares the cores with `fit`.
"""

import itertools
import resource
import subprocess
import sys
import time
from typing import NamedTuple

import click
import numpy as np

from bench import harness
from onlinectr.logs.sources.logs import logs_at
from onlinectr.model.scorecard import PREDICTED
from onlinectr.model.steps import Progress
from onlinectr.options.config import Config
from onlinectr.training.runs import fit as fitting
from tests.simulators.simulation import Simulation


class Mark(NamedTuple):
    rows: int = 0
    loss: float = 0
    clicks: float = 0
    predicted: float = 0
    mib: float = 0


def truth(simulation: Simulation, start: int, stop: int) -> np.ndarray:
    """The true probabilities' summed loss, the clicks, and the sum of those probabilities."""
    return sum(
        np.array([harness.log_loss(y, p) * len(y), np.count_nonzero(y), p.sum(dtype=float)])
        for _, _, p, y in simulation.chunks(start, stop)
    )


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000_000, show_default=True)
def main(rows: int) -> None:
    marks = [Mark()]

    def tell(now: Progress) -> None:
        if now.tally and now.rows >= len(marks) * rows // 10:
            tally, mib = now.tally, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            marks.append(Mark(now.rows, tally.loss, tally.clicks, tally.bins[:, PREDICTED].sum(), mib))

    began, spent = time.perf_counter(), time.process_time()
    with subprocess.Popen([sys.executable, "-m", "bench.simulate", f"--rows={rows}"], stdout=subprocess.PIPE) as writer:
        summary = fitting.fit(logs_at([f"/dev/fd/{writer.stdout.fileno()}"]), Config.parse({}), tell).summary
    print(f"{time.perf_counter() - began:.0f} s; fit used {time.process_time() - spent:.0f} s of CPU.\n", flush=True)
    lines, true_clicks = [], 0
    for number, (before, after) in enumerate(itertools.pairwise(marks), 1):
        size, loss, clicks, predicted, _ = np.subtract(after, before)
        least, drawn, due = truth(Simulation(rows), before.rows, after.rows)
        true_clicks += drawn
        figures = f"{loss / size:.5f}", f"{least / size:.5f}", f"{loss / least - 1:.3%}", f"{predicted / due:.5f}"
        lines.append([number, *figures, f"{predicted / clicks:.5f}", f"{after.mib:.0f}"])
    titles = ["tenth", "log loss", "true loss", "excess", "predicted over true", "calibration", "peak MiB"]
    harness.table(titles, lines)
    counted = summary["rows"]["trained"], summary["progressive"]["clicks"]
    print(f"Counted {counted[0]:,} rows and {counted[1]:,} clicks; the log has {rows:,} and {true_clicks:,.0f}.")
    sys.exit(counted != (rows, true_clicks))


if __name__ == "__main__":
    main()
