"""Options for flagging noise and training without it."""

from dataclasses import dataclass

import click

from onlinectr.errors import UsageError
from onlinectr.options.declare import FILE, Group, option


@dataclass(frozen=True)
class Noise(Group):
    noise_threshold: float | None = option(
        None, click.FloatRange(0, 1), "Flag every row whose label had a probability under P.", "P"
    )
    noise_out: str | None = option(None, FILE, "Write the flagged rows here, as CSV.", "PATH")
    denoise: bool = option(False, click.BOOL, "Train a second model without the flagged rows, and keep the better.")
    keep: str | None = option(None, click.Choice(["first", "second"]), "Keep this model, whichever scores better.")

    def __post_init__(self) -> None:
        if self.keep and not self.denoise:
            raise UsageError("--keep needs --denoise")
