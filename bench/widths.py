"""`fit` and `predict` with `--learner ftrl` beside Vowpal Wabbit, on as many rows of each shape of simulated log."""

import click

from bench.harness import Command, log, measure, onlinectr, table
from bench.paths import FTRL, LEARN, SCRATCH, piped, quietly, trained
from tests.simulators.shapes import SHAPES


def seconds(command: Command) -> float:
    return measure(command, warm_up=["true"]).seconds


def figures(shape: str, rows: int) -> list[str]:
    plain, text, model = log(rows, shape), log(rows, shape, "vw"), SCRATCH / "model"
    testing = trained(shape, rows, model)
    measure(quietly(onlinectr("predict", "--model", model, log(1000, shape))))
    fit = seconds(onlinectr("fit", plain, *FTRL))
    pipe = seconds(piped(plain, onlinectr("fit", *FTRL)))
    predict = seconds(quietly(onlinectr("predict", "--model", model, plain)))
    learning, scoring = seconds([*LEARN, "-d", text]), seconds([*testing, "-d", text, "-p", SCRATCH / "out"])
    return [
        f"{plain.stat().st_size / rows:.0f}",
        f"{rows / fit / 1e6:.2f}M/s, {learning / fit:.1f}x",
        f"{rows / predict / 1e6:.2f}M/s, {scoring / predict:.1f}x",
        f"{fit / pipe:.0%}",
    ]


@click.command(help=__doc__)
@click.option("--rows", default=10_000_000, show_default=True)
def main(rows: int) -> None:
    titles = ["shape", "bytes a row", "fit, against --ftrl", "predict, against -t -p", "a pipe, against the file"]
    table(titles, ([shape, *figures(shape, rows)] for shape in SHAPES))


if __name__ == "__main__":
    main()
