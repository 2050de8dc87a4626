"""Options for using more cores and more machines. Neither changes any result."""

from dataclasses import dataclass

import click

from onlinectr.options.declare import Group, option


@dataclass(frozen=True)
class Threading(Group):
    threads: int | None = option(
        None, click.IntRange(1, 256), "Threads that read and parse. [default: by the cores]", "N"
    )


@dataclass(frozen=True)
class Spreading(Threading):
    cluster: str | None = option(
        None, click.STRING, "Spread the work over the Dask cluster at this address; `local` starts one.", "ADDRESS"
    )
