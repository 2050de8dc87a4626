"""onlinectr beside Vowpal Wabbit, datatable and River: time, memory and log loss on one simulated log.

Every FTRL gets the same settings and, where it has one, a table of 2^22 slots. Vowpal Wabbit reads its own format,
written beforehand and off the clock. Needs the `bench` extra.
"""

import re
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import click

from bench.harness import Command, Run, log, measure, onlinectr, table, true_loss, wabbit
from tests.simulators.simulation import Simulation

ALPHA, BETA, L1, L2 = 0.1, 1.0, 1.0, 1.0
AGREEMENT = 0.0005
WARM_UP_ROWS = 5000

DATATABLE = f"""
import sys
import datatable as dt
from datatable.models import Ftrl
rows = dt.fread(sys.argv[1])
labels = rows[:, "click"]
rows["hour"] = rows[:, dt.f.hour % 100]
del rows[:, ["id", "click"]]
Ftrl(alpha={ALPHA}, beta={BETA}, lambda1={L1}, lambda2={L2}, nbins=2**22).fit(rows, labels)
"""
RIVER = f"""
import csv, sys
from river import linear_model, metrics, optim
model = linear_model.LogisticRegression(optim.FTRLProximal(alpha={ALPHA}, beta={BETA}, l1={L1}, l2={L2}))
loss = metrics.LogLoss()
for row in csv.DictReader(open(sys.argv[1])):
    label = row.pop("click") == "1"
    del row["id"]
    row["hour"] = row["hour"][-2:]
    features = {{f"{{column}}={{value}}": 1 for column, value in row.items()}}
    loss.update(label, model.predict_proba_one(features))
    model.learn_one(features, label)
print(loss.get())
"""


def wabbit_ftrl(rows: int, *more: object) -> Command:
    settings = "--ftrl_alpha", ALPHA, "--ftrl_beta", BETA, "--l1", L1, "--l2", L2
    return wabbit("-d", log(rows, form="vw"), "--ftrl", *settings, *more)


def our_ftrl(rows: int, *more: object) -> Command:
    settings = "--alpha", ALPHA, "--beta", BETA, "--l1", L1, "--l2", L2
    return onlinectr("fit", log(rows), "--json", "--learner", "ftrl", *settings, *more)


def wabbit_loss(run: Run) -> float:
    return float(re.findall(r"average loss = ([\d.]+)", run.stderr + run.stdout)[0])


def our_loss(run: Run) -> float:
    return run.json()["progressive"]["logloss"]


class Tool(NamedTuple):
    name: str
    command: Callable[[int], Command]
    loss: Callable[[Run], float] | None  # None where the tool gives no progressive loss
    most: int = sys.maxsize  # rows


FTRL = Tool("onlinectr --learner ftrl", our_ftrl, our_loss)
DEFAULT = Tool("onlinectr, default", lambda rows: onlinectr("fit", log(rows), "--json"), our_loss)
TOOLS = (
    Tool("Vowpal Wabbit --ftrl", wabbit_ftrl, wabbit_loss),
    FTRL,
    DEFAULT,
    Tool("onlinectr --learner all", lambda rows: onlinectr("fit", log(rows), "--json", "--learner", "all"), our_loss),
    Tool("datatable Ftrl", lambda rows: [sys.executable, "-c", DATATABLE, log(rows)], None, 8_000_000),
    Tool("River FTRL", lambda rows: [sys.executable, "-c", RIVER, log(rows)], lambda run: float(run.stdout), 200_000),
)


def from_another_install(tool: Tool, program: str) -> Tool:
    return tool._replace(name=f"{tool.name} ({program})", command=lambda rows: [program, *tool.command(rows)[1:]])


def median_runs(tools: Sequence[Tool], rows: int, repeats: int) -> list[Run]:
    """The tools take turns, so that a slow spell of the machine falls on them all."""
    runs: list[list[Run]] = [[] for _ in tools]
    for _ in range(repeats):
        for tool, own in zip(tools, runs, strict=True):
            own.append(measure(tool.command(min(rows, tool.most)), warm_up=tool.command(WARM_UP_ROWS)))
    return [sorted(own)[repeats // 2] for own in runs]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1000), default=40_000_000)
@click.option("--repeats", type=click.IntRange(1), default=1, help="Take the median of this many runs.")
@click.option("--beside", metavar="PROGRAM", help="Also time this onlinectr command, such as an earlier release's.")
def main(rows: int, repeats: int, beside: str | None) -> None:
    tools = list(TOOLS)
    if beside:
        tools[1:1] = [from_another_install(tool, beside) for tool in (FTRL, DEFAULT)]
    runs = median_runs(tools, rows, repeats)
    lines = []
    for tool, run in zip(tools, runs, strict=True):
        done = min(rows, tool.most)
        speed = done / run.seconds
        loss = f"{tool.loss(run):.5f}" if tool.loss else "not given"
        figures = f"{run.seconds:.2f}", f"{speed:,.0f}", f"{speed * runs[0].seconds / rows:.2f}x", f"{run.mib:,.0f}"
        lines.append([tool.name, f"{done:,}", *figures, loss])
    table(["tool", "rows", "seconds", "rows/s", "speed", "peak MiB", "progressive log loss"], lines)
    print(f"The true probabilities have a log loss of {true_loss(Simulation(rows)):.5f}.")
    if any(tool.most < rows for tool in TOOLS):
        print("datatable holds the whole log in memory and River is slow, so they may get a shorter log;")
        print("losses can be compared only between logs of one length.")
    gap = abs(our_loss(runs[tools.index(FTRL)]) - wabbit_loss(runs[0]))
    print(f"FTRL's loss differs from Vowpal Wabbit's by {gap:.6f}; {AGREEMENT} is allowed.")
    sys.exit(gap > AGREEMENT)


if __name__ == "__main__":
    main()
