"""How much of the gap between plain FTRL and the true probabilities each learner closes, on a simulated log.

Losses are progressive, over every row, the first included. The log has pairwise interactions and drift; part of the gap
lies in values too rare for any learner.
"""

import click

from bench.harness import log, onlinectr, run, table, true_loss
from tests.simulators.shapes import SHAPES
from tests.simulators.simulation import Simulation


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1000), default=10_000_000)
@click.option("--shape", type=click.Choice(list(SHAPES)), default="avazu")
@click.option("--rate", type=click.FloatRange(1e-5, 0.5), default=0.17)
@click.option("--seed", default=0)
@click.option("--learner", "learners", multiple=True, default=["default", "fm", "deepfm", "ffm", "all"])
def main(rows: int, shape: str, rate: float, seed: int, learners: tuple[str, ...]) -> None:
    path, best = log(rows, shape, rate=rate, seed=seed), true_loss(Simulation(rows, shape, rate, seed))
    losses = {}
    for name in ("ftrl", *learners):
        choice = [] if name == "default" else ["--learner", name]
        losses[name] = run(onlinectr("fit", path, "--json", *choice)).json()["progressive"]["logloss"]
    losses["true probabilities"] = best
    gap = losses["ftrl"] - best
    lines = ([name, f"{loss:.5f}", f"{(losses['ftrl'] - loss) / gap:.1%}"] for name, loss in losses.items())
    table(["learner", "log loss", "gap closed"], lines)


if __name__ == "__main__":
    main()
