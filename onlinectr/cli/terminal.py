"""Text for people. What came from a log can't move the cursor or colour the screen."""

import logging
import sys
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(f"onlinectr: {printable(message)}", file=sys.stderr, flush=True)


def show(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    text = "\n".join(map(printable, lines))
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Aligned lines: the first `left` columns to the left, the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


class Messages(logging.Handler):
    """Sends the library's warnings to stderr, and each of its notices once."""

    def __init__(self) -> None:
        super().__init__()
        self.notices: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            say(f"warning: {message}")
        elif message not in self.notices:
            self.notices.add(message)
            say(message)
