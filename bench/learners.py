"""The speed of the heavier learners and of `tune`, from raw simulated Avazu-shaped CSV, whole process.

Vowpal Wabbit runs on its own format, written beforehand. With all pairs it is slow, so both tools get a fifth of the
rows there, and knn gets a fiftieth.
"""

from collections.abc import Callable
from typing import NamedTuple

import click

from bench.harness import Command, log, measure, onlinectr, table
from bench.peers import wabbit_ftrl


class Case(NamedTuple):
    command: Callable[[int], Command]
    against: str | None = None
    target: float | None = None  # the least speed, as a multiple of the other's
    fewer: int = 1


def ours(line: str) -> Callable[[int], Command]:
    return lambda rows: onlinectr(*line.split(), log(rows))


WABBIT, PAIRS, FTRL = "Vowpal Wabbit --ftrl", "Vowpal Wabbit --ftrl -q", "fit --learner ftrl"
CASES = {
    WABBIT: Case(wabbit_ftrl),
    PAIRS: Case(lambda rows: wabbit_ftrl(rows, "-q", "ff"), fewer=5),
} | {
    line: Case(ours(line), *more)
    for line, *more in [
        (FTRL, WABBIT),
        ("fit --learner fm", WABBIT),
        ("fit --learner ffm", WABBIT, 1.25),
        ("fit --learner deepfm", WABBIT),
        ("fit --learner all", WABBIT, 1),
        ("fit --learner knn", WABBIT, None, 50),
        ("fit --learner ftrl --cross all", PAIRS, 4, 5),
        ("tune --learner ftrl --crosses 0", FTRL, 1 / 5),
        ("tune", FTRL),
    ]
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1000), default=10_000_000)
@click.option("--only", default="", help="Run just the cases whose names end with this, and their yardsticks.")
def main(rows: int, only: str) -> None:
    asked = {name for name in CASES if name.endswith(only)}
    asked |= {CASES[name].against for name in asked}
    speeds, lines = {}, []
    for name, case in CASES.items():
        if name in asked:
            run = measure(case.command(rows // case.fewer), warm_up=case.command(1000))
            speeds[name] = rows // case.fewer / run.seconds
            ratio = f"{speeds[name] / speeds[case.against]:.2f}x {case.against}" if case.against in speeds else ""
            target = f"{case.target:.2f}x" if case.target else ""
            lines.append([name, f"{rows // case.fewer:,}", f"{speeds[name]:,.0f}", f"{run.mib:,.0f}", ratio, target])
    table(["", "rows", "rows/s", "peak MiB", "speed", "target"], lines)


if __name__ == "__main__":
    main()
