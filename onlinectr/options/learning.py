"""Options that shape a model. They are stored in it."""

import math
from dataclasses import dataclass

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import NAMES, Group, Span, option

POSITIVE = click.FloatRange(1e-6, 1e6)
PENALTY = click.FloatRange(0, 1e9)


def span(half_life: str) -> tuple[float, bool]:
    """A half-life's length, and whether that is in seconds rather than rows."""
    if (length := Span.parse(half_life)) and length.rows >= 100 and length.seconds >= 1:
        return min(length), math.isfinite(length.seconds)
    raise UsageError(f"--half-life: {half_life!r} is neither 100 rows or more, nor a duration such as 30m, 12h or 7d")


@dataclass(frozen=True)
class Learning(Group):
    learner: tuple[str, ...] = option(
        (),
        NAMES,
        "One or more of ftrl, adpredictor, sgd, constant, fm, ffm, deepfm and knn; or all, for the lowest loss. "
        "[default: ftrl and adpredictor, under a head that adds click statistics and crosses]",
        "NAMES",
    )
    bits: int = option(22, click.IntRange(4, 30), "Each table has 2^BITS slots.", "BITS")
    alpha: float | None = option(
        None, POSITIVE, "The learning rate. [default: 0.1 for ftrl, 0.5 / sqrt(fields) for sgd]", "RATE"
    )
    beta: float | None = option(None, PENALTY, "Damps the first steps of ftrl and sgd. [default: 1]", "NUMBER")
    l1: float | None = option(None, PENALTY, "The L1 penalty of ftrl. [default: 0]", "NUMBER")
    l2: float | None = option(None, PENALTY, "The L2 penalty. [default: 1 for ftrl, 1e-4 a row for sgd]", "NUMBER")
    half_life: str | None = option(
        None, click.STRING, "Forget half of what was learned in this many rows, or this long (12h, 7d).", "SPAN"
    )
    horizon: str | None = option(
        None,
        click.STRING,
        "How long a saved model is used before it is replaced, in rows or log time (15m, 1d); 0 means the next row. "
        "[default: 15% of the rows so far]",
        "SPAN",
    )
    cross: tuple[str, ...] = option((), NAMES, "Two to four columns to cross, as a:b:c; or all, for pairs.", "CROSSES")
    auto_crosses: int | None = option(
        None, click.IntRange(0, 64), "The most crosses to find unaided; 0 finds none. [default: 16, or 32 for all]", "N"
    )
    count: tuple[str, ...] = option((), NAMES, "Add how often each value of these columns has been seen.", "COLUMNS")
    weekday: bool = option(False, click.BOOL, "Add the day of the week.")
    numeric_as: str = option(
        "bins", click.Choice(["bins", "scaled"]), "Give numbers as bins, or as scaled values beside the bins."
    )
    factors: int | None = option(
        None, click.IntRange(1, 64), "The length of a factor vector. [default: 4 for ffm, 8 for fm and deepfm]", "K"
    )
    neighbours: int | None = option(
        None, click.IntRange(1, 1000), "How many rows vote in knn. [default: the square root of the window]", "K"
    )
    window: int | None = option(
        None, click.IntRange(1, 1_000_000), "How many recent rows knn keeps. [default: 4096 rows]", "ROWS"
    )
    distance: str = option("euclidean", click.Choice(["euclidean", "manhattan"]), "How knn measures.")

    def __post_init__(self) -> None:
        if self.half_life is not None:
            span(self.half_life)
        if self.horizon is not None and not Span.parse(self.horizon):
            raise UsageError(
                f"--horizon: {self.horizon!r} is neither a number of rows nor a duration such as 15m or 1d"
            )

    @property
    def horizon_span(self) -> Span | None:
        return None if self.horizon is None else Span.parse(self.horizon)

    @property
    def most_crosses(self) -> int:
        return self.auto_crosses if self.auto_crosses is not None else 32 if "all" in self.learner else 16

    @property
    def fresh(self) -> bool:
        """Whether the model is meant for the very next row."""
        return self.horizon_span is not None and min(self.horizon_span) == 0

    @property
    def mixed(self) -> bool:
        """Whether the learners run under a head. Alone, one that needs no other is as published."""
        return len(set(self.learner)) != 1 or self.learner[0] in ("all", "fm", "ffm", "deepfm")
