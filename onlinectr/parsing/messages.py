"""A log's own text, made short and safe to put in a message."""

from collections.abc import Iterable

LONGEST = 40
MOST = 30


def shown(text: bytes | str) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= LONGEST else text[:LONGEST] + "...")


def listed(names: Iterable[str]) -> str:
    names = [name for name in names if name]
    more = f" and {len(names) - MOST:,} more" if len(names) > MOST else ""
    return ", ".join(map(shown, names[:MOST])) + more
