"""Options of `tune`."""

import math
from dataclasses import dataclass
from typing import Any

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import FILE, Group, NameList, option
from onlinectr.options.learning import Learning

MOST_SETTINGS = 64


class ValueList(NameList):
    """Several values for one option of `Learning`."""

    def __init__(self, of: str) -> None:
        self.kind = Learning.__dataclass_fields__[of].metadata["kind"]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, ...]:
        values = [self.kind.convert(word, param, ctx) for word in super().convert(value, param, ctx)]
        if not values or any(map(math.isnan, values)):
            self.fail(f"{value!r} is no list of numbers")
        return tuple(dict.fromkeys(values))


@dataclass(frozen=True)
class Tuning(Group):
    out: str | None = option(None, FILE, "Write the best options here, for fit --config.", "PATH")
    alphas: tuple[float, ...] = option((), ValueList("alpha"), "FTRL's rates to try. [default: 0.03,0.1,0.3,1]", "LIST")
    betas: tuple[float, ...] = option((), ValueList("beta"), "Its betas to try. [default: 1]", "LIST")
    l1s: tuple[float, ...] = option((), ValueList("l1"), "Its L1 penalties to try. [default: 0,1]", "LIST")
    l2s: tuple[float, ...] = option((), ValueList("l2"), "Its L2 penalties to try. [default: 1,30]", "LIST")
    crosses: int = option(4, click.IntRange(0, 16), "Try at most N crosses.", "N")

    def axes(self, learning: Learning) -> dict[str, tuple[float, ...]]:
        """The values to try for each of FTRL's options. One that was stated stays as it is, unless it has a list."""
        usual = {"alpha": (0.03, 0.1, 0.3, 1.0), "beta": (1.0,), "l1": (0.0, 1.0), "l2": (1.0, 30.0)}
        stated = {name: (value,) for name, value in learning.stated().items()}
        axes = {name: getattr(self, f"{name}s") or stated.get(name, values) for name, values in usual.items()}
        if (settings := math.prod(map(len, axes.values()))) > MOST_SETTINGS:
            raise UsageError(f"the lists make {settings} settings, and at most {MOST_SETTINGS} can run side by side")
        return axes
