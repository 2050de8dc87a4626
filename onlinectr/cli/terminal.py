"""Terminal output. Text from a log is escaped, so it can't move the cursor or colour the screen."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from onlinectr.support.wording import printable, without_secrets


def say(message: str) -> None:
    print(f"onlinectr: {printable(without_secrets(message))}", file=sys.stderr, flush=True)


def show(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    text = "\n".join(map(printable, lines))
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_blocks(*blocks: Iterable[str]) -> None:
    """Show the blocks that have any lines, with a blank line between them."""
    show([line for block in map(list, blocks) if block for line in ("", *block)][1:])


def print_json(value: object) -> None:
    import orjson

    sys.stdout.buffer.write(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY) + b"\n")
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """For a command whose only work is what it writes here. It ends quietly if the reader closes the pipe."""
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as out:
        yield out


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Indented, aligned lines: the first `left` columns to the left, the rest to the right."""
    from rich.cells import cell_len  # `rich.table` takes too long to import for a short run

    columns = []
    for at, column in enumerate(zip(*rows, strict=True)):
        cells = [(text, cell_len(text)) for text in map(printable, column)]
        widest = max(width for _, width in cells)
        pad = str.ljust if at < left else str.rjust
        columns.append([pad(text, len(text) + widest - width) for text, width in cells])
    return ["  ".join(("", *row)).rstrip() for row in zip(*columns, strict=True)]


# The loggers whose warnings a second pass over the same log would repeat.
SAID_ONCE = "onlinectr.logs.formats.", "onlinectr.logs.columns.", "onlinectr.checks.column_monitor"


class Messages(logging.Handler):
    """Prints log records to stderr. Notices, and warnings that each pass would repeat, are printed only once."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        message = "warning: " * warning + record.getMessage()
        if message not in self.said:
            say(message)
        if not warning or record.name.startswith(SAID_ONCE):
            self.said.add(message)
