"""What --baseline, --group, --serve-as and --backtest add to the time of a fit: python -m bench.comparing"""

import statistics
from pathlib import Path

import click
import numpy as np

from bench import harness

CASES = {
    "plain": ["--ignore", "pctr,request"],
    "--baseline": ["--ignore", "request", "--baseline", "pctr"],
    "--group": ["--ignore", "pctr", "--group", "request"],
    "--serve-as": ["--ignore", "pctr,request", "--serve-as", "banner_pos=0"],
    "--backtest": ["--ignore", "pctr,request", "--backtest"],
}


def log(rows: int) -> Path:
    """The simulated log, with a random prediction for each row, and a request for every ten."""
    plain, draw = harness.log(rows), np.random.default_rng(0)
    if not (path := plain.with_stem(f"{plain.stem}_compared")).exists():
        with plain.open("rb") as lines, path.with_suffix(".part").open("wb") as out:
            out.write(next(lines).rstrip() + b",pctr,request\n")
            for row, (line, p) in enumerate(zip(lines, draw.beta(2, 10, rows), strict=True)):
                out.write(b"%s,%.6f,%x\n" % (line[:-1], p, 2**40 + row // 10))
        path.with_suffix(".part").replace(path)
    return path


@click.command()
@click.option("--rows", default=10_000_000, help="Rows of the simulated log.")
@click.option("--repeats", default=5, help="Runs of each command, taken in turns.")
def main(rows: int, repeats: int) -> None:
    for options in CASES.values():  # fills the compile cache
        harness.run(harness.onlinectr("fit", log(rows // 20), *options))
    commands = [harness.onlinectr("fit", log(rows), *options) for options in CASES.values()]
    turns = [[harness.run(command) for command in commands] for _ in range(repeats)]
    seconds = [statistics.median(run.seconds for run in runs) for runs in zip(*turns, strict=True)]
    harness.table(
        [f"fit of {rows:,} rows", "seconds", "added", "peak MiB"],
        [
            [name, f"{own:.2f}", f"{own / seconds[0] - 1:.0%}", f"{run.mib:.0f}"]
            for name, own, run in zip(CASES, seconds, turns[-1], strict=True)
        ],
    )


if __name__ == "__main__":
    main()
