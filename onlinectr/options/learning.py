"""Options that shape a model. They are stored in it, and fixed for its life."""

from dataclasses import dataclass

import click

from onlinectr.options.declare import NAMES, Group, option


@dataclass(frozen=True)
class Learning(Group):
    learner: tuple[str, ...] = option((), NAMES, "Learners to mix online. [default: FTRL and AdPredictor]", "NAMES")
    bits: int = option(22, click.IntRange(4, 30), "Each table has 2^BITS slots.", "BITS")
