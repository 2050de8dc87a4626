"""The command `compile`."""

import contextlib
import os
import tempfile

import click

from onlinectr.cli.terminal import say
from onlinectr.errors import OnlinectrError


@click.command("compile", epilog="\b\nExample, in a Dockerfile:\n  RUN onlinectr compile")
@click.pass_context
def compile_kernels(context: click.Context) -> None:
    """Compile every kernel now, so that no later run has to.

    They are kept in NUMBA_CACHE_DIR if that is set, or else in the installation, where every user finds them.
    """
    from onlinectr.cli.warm_up import run_everything
    from onlinectr.native.cache import shared_folder

    def run(line: str) -> None:
        context.find_root().command.main(line.split(), standalone_mode=False)

    try:
        folder = shared_folder()
    except (OSError, RuntimeError) as error:
        raise OnlinectrError(f"can't keep compiled code ({error}); set NUMBA_CACHE_DIR to a writable folder") from None
    say(f"compiling into {folder}, which takes a minute or two")
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        run_everything(run)
    say("every kernel is ready")
