import contextlib
import sys

import click

from onlinectr.cli.command import model_option
from onlinectr.options.declare import FILE


@click.command("export")
@model_option
@click.option("--out", type=FILE, metavar="PATH", help="Write here, not to standard output.")
def export(model_path: str, out: str | None) -> None:
    """Write a linear model's weights as JSON, to score in any language."""
    from onlinectr import store
    from onlinectr.outputs.files import check_apart, create
    from onlinectr.runs import exporting

    check_apart([model_path], {"out": out})
    model = store.load(model_path)
    exporting.check(model)
    with contextlib.ExitStack() as files:
        file = create(out, files) if out else files.enter_context(open(sys.stdout.fileno(), "wb", closefd=False))
        exporting.export(model, file)
