"""A simulated ten-day click log of any size, whose true click probabilities are known.

`Simulation(rows=5000).write(path)` makes a log, and `.truth()` gives its probabilities and labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from onlinectr.batch import Array
from tests.simulators.shapes import SHAPES
from tests.simulators.spelling import Delimited, Wabbit
from tests.simulators.world import Rows, World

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
