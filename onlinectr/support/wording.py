"""Formats text and numbers for messages, the terminal and the report."""

import re
from collections.abc import Iterable

MAX_CHARACTERS = 40
MAX_NAMES = 30
URL_USER = re.compile(r"(?<=://)(?:[^/?\s]*|[^/?\s:]*:(?!\d+/)\S*?)@")  # the second form is a password with a slash
URL_QUERY = re.compile(r"(://[^?\s]*)\?\S*?(?=[\"':,.]*(?:\s|$))")


def printable(text: str) -> str:
    """Escape control characters, which could move the cursor, change colours or reverse the text's direction."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def without_secrets(text: str) -> str:
    """Remove the user, password and query from each URL in a text."""
    return URL_QUERY.sub(r"\1", URL_USER.sub("", text))


def shortened(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 3] + "..."


def metric_text(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"


def duration(seconds: float) -> str:
    """As an option takes it, such as 90s, 6h or 7d."""
    for unit, size in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= size and seconds % size == 0:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:g}s"


def percentage(share: float, places: int) -> str:
    """A share too small to show is given as a bound, not as 0."""
    least = 0.01 / 10**places
    return f"{share:.{places}%}" if share >= least else f"<{least:.{places}%}"


def quoted(text: bytes | str) -> str:
    return repr(shortened(text.decode(errors="replace") if isinstance(text, bytes) else text))


def listed(names: Iterable[str]) -> str:
    names = [name for name in names if name]
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return ", ".join(map(quoted, names[:MAX_NAMES])) + more


def capped_rows(rows: int, first: str) -> str:
    return f"{counted(rows, 'row')} with more clicks than impressions, the first at {first}"
