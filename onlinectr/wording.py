"""Text and metrics as people are shown them, in the terminal and on a page."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """The text with whatever could move a cursor, colour a screen or turn a line round spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"


def percentage(share: float, places: int) -> str:
    """A share too small to show is given as a bound, not as 0."""
    least = 0.01 / 10**places
    return f"{share:.{places}%}" if share >= least else f"<{least:.{places}%}"


LONGEST = 40
MOST = 30


def shown(text: bytes | str) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= LONGEST else text[:LONGEST] + "...")


def listed(names: Iterable[str]) -> str:
    names = [name for name in names if name]
    more = f" and {len(names) - MOST:,} more" if len(names) > MOST else ""
    return ", ".join(map(shown, names[:MOST])) + more
