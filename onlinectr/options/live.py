"""Options for live logs."""

from dataclasses import dataclass

import click

from onlinectr.options.declare import Group, option


@dataclass(frozen=True)
class Following(Group):
    follow: bool = option(False, click.BOOL, "Keep reading the log as it grows and is rotated.")


@dataclass(frozen=True)
class Watching(Group):
    watch: bool = option(False, click.BOOL, "Take up each new checkpoint of the model.")


LIVE: tuple[type[Group], ...] = (Following,)
LIVE_OUTPUTS: tuple[str, ...] = ()
