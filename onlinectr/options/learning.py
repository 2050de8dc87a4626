"""Options that shape a model. They are stored in it, and fixed for its life."""

from dataclasses import dataclass

import click

from onlinectr.options.declare import NAMES, Group, option

POSITIVE = click.FloatRange(1e-6, 1e6)
PENALTY = click.FloatRange(0, 1e9)


@dataclass(frozen=True)
class Learning(Group):
    learner: tuple[str, ...] = option((), NAMES, "Learners to mix online. [default: FTRL and AdPredictor]", "NAMES")
    bits: int = option(22, click.IntRange(4, 30), "Each table has 2^BITS slots.", "BITS")
    alpha: float | None = option(None, POSITIVE, "The learning rate of ftrl and sgd. [default: 0.1]", "RATE")
    beta: float | None = option(None, PENALTY, "Damps the first steps of ftrl and sgd. [default: 1]", "NUMBER")
    l1: float | None = option(None, PENALTY, "The L1 penalty of ftrl. [default: 0]", "NUMBER")
    l2: float | None = option(None, PENALTY, "The L2 penalty of ftrl and sgd. [default: 1]", "NUMBER")
    half_life: str | None = option(
        None, click.STRING, "Forget half of what was learned in this many rows, or this long (12h, 7d).", "SPAN"
    )
    cross: tuple[str, ...] = option((), NAMES, "Columns to cross, as a:b or a:b:c; or all, for every pair.", "CROSSES")
    count: tuple[str, ...] = option((), NAMES, "Add how often each value of these columns has been seen.", "COLUMNS")
    weekday: bool = option(False, click.BOOL, "Add the day of the week.")
    numeric_as: str = option(
        "bins", click.Choice(["bins", "scaled"]), "Give numbers as bins, or as scaled values beside the bins."
    )
    factors: int = option(4, click.IntRange(1, 64), "The length of the vectors of fm, ffm and deepfm.", "K")
    neighbours: int | None = option(None, click.IntRange(1, 1000), "How many rows vote in knn.", "K")
    window: int | None = option(None, click.IntRange(1, 1_000_000), "How many recent rows knn keeps.", "ROWS")
    distance: str = option("euclidean", click.Choice(["euclidean", "manhattan"]), "How knn measures.")

    @property
    def mixed(self) -> bool:
        """Whether several learners run. Each then tries several settings; alone, it is as published."""
        return len(set(self.learner)) != 1 or "all" in self.learner
