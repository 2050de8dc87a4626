"""The command `serve`."""

import importlib.util

import click

from onlinectr.cli.parameters import model_option
from onlinectr.errors import UsageError


@click.command("serve", epilog="\b\nExample:\n  onlinectr serve --model live.model --port 8080")
@model_option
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
def serve(model_path: str, port: int, host: str, workers: int) -> None:
    """Score requests over HTTP, with the model's newest checkpoint."""
    if not all(map(importlib.util.find_spec, ("uvicorn", "httptools", "uvloop"))):
        raise UsageError("serve needs the serve extra: pip install 'onlinectr[serve]'")
    if not host:
        raise UsageError("--host is empty: give an address, such as 127.0.0.1")

    from onlinectr.cli.signals import stop_requests
    from onlinectr.serving.server import listening as run

    with run.listening(model_path, host, port, workers) as serve_until, stop_requests() as stopped:
        serve_until(stopped)
