"""Runs the command that was asked for, and turns every failure into a message and an exit status."""

import io
import logging
import os
import sys

import click

from onlinectr.cli.commands import evaluate, export, fit, predict
from onlinectr.cli.compile import compile_kernels
from onlinectr.cli.inspect import inspect
from onlinectr.cli.serve import serve
from onlinectr.cli.terminal import Messages, say
from onlinectr.cli.tune import tune
from onlinectr.errors import OnlinectrError, UsageError
from onlinectr.support.wording import without_secrets


@click.group(
    commands=[fit, predict, evaluate, tune, inspect, export, serve, compile_kernels],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="onlinectr")
def cli() -> None:
    """Learn click probabilities from a raw log, in one pass."""


def run(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    logger, messages = logging.getLogger("onlinectr"), Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(messages)
    try:
        cli.main(arguments, "onlinectr", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        text = io.StringIO()
        error.show(text)
        sys.stderr.write(without_secrets(text.getvalue()))
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        say("interrupted")
        return 130
    except OnlinectrError as error:
        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        say(f"error: {error}")
        return 1
    except MemoryError as error:
        say(f"error: out of memory ({error}); a smaller --bits needs less")
        return 1
    except SystemExit:  # click's answer to a broken pipe
        say("error: an output is a pipe, and its reader has closed it")
        return 1
    except Exception as error:
        if os.environ.get("ONLINECTR_DEBUG"):
            raise
        say(f"error: a fault in onlinectr itself ({error!r}); ONLINECTR_DEBUG=1 shows where")
        return 1
    finally:
        logger.removeHandler(messages)
    return 0
