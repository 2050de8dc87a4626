"""The entry point: it turns every failure into a message and an exit status."""

import gc
import logging
import os
import sys
from typing import NoReturn

import click

from onlinectr.cli.eval import evaluate
from onlinectr.cli.export import export
from onlinectr.cli.fit import fit
from onlinectr.cli.inspect import inspect
from onlinectr.cli.predict import predict
from onlinectr.cli.terminal import Messages, say
from onlinectr.cli.tune import tune
from onlinectr.errors import OnlinectrError, UsageError

SHOW_CURSOR = b"\r\x1b[K\x1b[?25h"  # and wipe the progress bar that hid it


@click.group(
    commands=[fit, predict, evaluate, tune, inspect, export], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="onlinectr")
def cli() -> None:
    """Learn click probabilities from a raw log, in one pass."""


class Unrepeated(logging.Filter):
    """What the reader has to say of a log is said once, however many passes read it."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("onlinectr.parsing."):
            return True
        new = record.getMessage() not in self.said
        self.said.add(record.getMessage())
        return new


def run(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    logger, messages = logging.getLogger("onlinectr"), Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(messages)
    messages.addFilter(Unrepeated())
    try:
        cli.main(arguments, "onlinectr", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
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
    except SystemExit:  # click's answer to a closed pipe: whoever was reading has had enough
        return 0
    except Exception as error:
        if os.environ.get("ONLINECTR_DEBUG"):
            raise
        say(f"error: a fault in onlinectr itself ({error!r}); ONLINECTR_DEBUG=1 shows where")
        return 1
    finally:
        logger.removeHandler(messages)
    return 0


def unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C inside one of LLVM's callbacks can't be raised. It would be lost, or break the compilation."""
    if event.exc_type is KeyboardInterrupt:
        say("interrupted")
        if os.isatty(2):
            os.write(2, SHOW_CURSOR)
        os._exit(130)
    sys.__unraisablehook__(event)


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on our cores
    gc.set_threshold(100_000)  # importing numba makes many objects and no garbage
    sys.unraisablehook = unraisable
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    status = run()
    sys.stderr.flush()
    os._exit(status)  # every file is closed; don't wait for a reader stuck on a pipe, or for numba to be torn down
