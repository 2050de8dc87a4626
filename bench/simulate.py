"""Write a simulated ten-day click log of any size, whose true click probabilities are known.

    python -m bench.simulate --rows 1_000_000 --out log.csv --truth log.truth
    python -m bench.simulate --shape criteo --rate 0.005 --rows 1_000_000_000 | onlinectr fit

From Python, `Simulation(rows=5000).write(path)` makes a log and `.truth()` gives its probabilities and labels.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click
import numpy as np

from bench.shapes import SHAPES
from bench.spelling import Delimited, Wabbit
from bench.world import Rows, World
from onlinectr.batch import Array

CHUNK = 8000  # rows; no power of two, which would send every column to the same cache sets
FORMS = ("log", "unlabelled", "vw")


@dataclass(frozen=True)
class Simulation:
    """The seed decides the weights as well as the rows, so only logs of one seed can train and test one model."""

    rows: int
    shape: str = "avazu"
    rate: float = 0.17
    seed: int = 0

    @cached_property
    def world(self) -> World:
        return World(SHAPES[self.shape](), self.rows, self.rate, self.seed)

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[Rows]:
        """The rows from `start` to `stop`, a few thousand at a time."""
        stop = self.rows if stop is None else stop
        for first in range(start, stop, CHUNK):
            yield self.world.draw(np.arange(first, min(first + CHUNK, stop)))

    def truth(self, start: int = 0, stop: int | None = None) -> tuple[Array, Array]:
        """The true probabilities and the labels."""
        pairs = [(rows.probabilities, rows.labels) for rows in self.chunks(start, stop)]
        return np.concatenate([pair[0] for pair in pairs]), np.concatenate([pair[1] for pair in pairs])

    def text(self, form: str = "log", start: int = 0) -> Iterator[bytes | memoryview]:
        """The header, then whole lines from row `start` on. Each piece is valid until the next is taken."""
        spell = Wabbit(self.world) if form == "vw" else Delimited(self.world, labelled=form == "log")
        yield spell.header
        yield from map(spell, self.chunks(start))

    def write(self, path: Path, form: str = "log", start: int = 0) -> Path:
        with path.open("wb") as out:
            out.writelines(self.text(form, start))
        return path


@click.command(help=__doc__.splitlines()[0], context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1, 2**32), default=1_000_000)
@click.option("--shape", type=click.Choice(list(SHAPES)), default="avazu")
@click.option("--rate", type=click.FloatRange(1e-5, 0.5), default=0.17, help="The share of rows that are clicked.")
@click.option("--seed", default=0)
@click.option("--form", type=click.Choice(FORMS), default="log", help="vw is Vowpal Wabbit's text format.")
@click.option("--start", type=click.IntRange(0), default=0, help="Leave out this many rows at the start.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--truth", type=click.Path(dir_okay=False, path_type=Path), help="Write the probabilities, as float32.")
def main(form: str, start: int, out: Path | None, truth: Path | None, **settings: object) -> None:
    simulation = Simulation(**settings)
    if out:
        simulation.write(out, form, start)
    else:
        sys.stdout.buffer.writelines(simulation.text(form, start))
    if truth:
        with truth.open("wb") as side:
            side.writelines(rows.probabilities for rows in simulation.chunks(start))


if __name__ == "__main__":
    main()
