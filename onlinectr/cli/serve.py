"""The command `serve`."""

import importlib.util
import os
import re
from collections.abc import Sequence

import click

from onlinectr.errors import UsageError

NAMED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
EXAMPLES = """\b
Examples:
  onlinectr serve --model live.model --port 8080
  onlinectr serve --model ctr=clicks.model --model cvr=conversions.model"""


@click.command("serve", epilog=EXAMPLES)
@click.option(
    "--model",
    "models",
    required=True,
    multiple=True,
    metavar="[NAME=]PATH",
    help="The model to use. Repeat it, with names, for several.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    metavar="PORT",
    help="0 takes any free one.",
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Listen here; 0.0.0.0 is open to all."
)
@click.option(
    "--workers", type=click.IntRange(1, 256), default=1, show_default=True, metavar="N", help="Score in N processes."
)
def serve(models: Sequence[str], port: int, host: str, workers: int) -> None:
    """Score requests over HTTP, with each model's newest checkpoint."""
    if not all(map(importlib.util.find_spec, ("uvicorn", "httptools", "uvloop"))):
        raise UsageError("serve needs the serve extra: pip install 'onlinectr[serve]'")
    if not host:
        raise UsageError("--host is empty: give an address, such as 127.0.0.1")
    paths = paths_by_name(models)

    from onlinectr.cli.signals import stop_requests
    from onlinectr.serving.server import listening

    with stop_requests() as stopped:
        listening.serve(paths, host, port, workers, stopped)


def paths_by_name(models: Sequence[str]) -> dict[str, str]:
    """An unnamed model has the empty name. A path such as day=3/live.model is no name if its folder exists."""
    paths: dict[str, str] = {}
    for model in models:
        named = NAMED.fullmatch(model)
        is_path = os.path.exists(model) or os.path.isdir(os.path.dirname(model))
        name, path = named.groups() if named and not is_path else ("", model)
        if not name and len(models) > 1:
            raise UsageError(f"--model {model}: with several models each needs a name, as in --model ctr={model}")
        if name in paths:
            raise UsageError(f"--model: two models have the name {name}")
        paths[name] = path
    return paths
