"""Tells from a column's first values whether its cells have parts: the items of a list, or the tokens of a text."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from onlinectr.logs.encoding.time_formats import styles_that_read
from onlinectr.logs.encoding.tokens import MAX_STOP_WORDS, tokens_of

MIN_CELLS = 10  # distinct cells with several parts; fewer are learned well enough as whole values
MOSTLY = 0.9
OFTEN = 0.25

SEPARATORS = b",;|"  # which split every list
BRACKETED = re.compile(rb"\[.*\]", re.DOTALL)
ITEM = re.compile(rb"(?!.{41})[^()]*(\([^()]*\))?[^()]*")  # short, and not a piece cut out of parentheses
ID = re.compile(rb"[A-Za-z_-]*\d[\w-]*")
NUMBER_WITH_COMMAS = re.compile(rb"\W*(\d{1,3}(([,.'\s]|[\x80-\xff]+)\d{3})+|\d+)([.,]\d+)?\W*")
THREE_DIGIT_IDS = re.compile(rb"\d{3}([,\s]\d{3})*")
WORD = re.compile(rb"[a-z\x80-\xff]{2}")


def list_separator(values: Collection[bytes]) -> str:
    """What separates a list's items, if it isn't one of SEPARATORS: a caret, a space, or else nothing."""
    text = b"".join(values)
    if b"^" in text and b"[" not in text:
        return "^" * (text.count(b"^") > sum(map(text.count, SEPARATORS)))
    return " " * (b" " in text and not any(mark in text for mark in SEPARATORS + b"["))


def is_list(values: Collection[bytes]) -> bool:
    """Whether the cells are lists. An item of a list may stand anywhere, unlike a part of "Oslo, Norway" or 300x250."""
    if values and all(map(BRACKETED.fullmatch, values)):
        return True
    separator = list_separator(values).encode()
    marks = re.compile(b"[%s]" % re.escape(SEPARATORS + separator))
    several = list(filter(marks.search, values))
    if len(several) < max(MIN_CELLS, len(values) / 10):
        return False
    lists = [[item.strip() for item in marks.split(value.strip(b"{}")) if item.strip()] for value in several]
    items, sizes = [item for one in lists for item in one], set(map(len, lists))
    if _share(NUMBER_WITH_COMMAS, several) > MOSTLY and not (max(sizes) > 2 and _share(THREE_DIGIT_IDS, values) == 1):
        return False
    ids = _share(ID, items) > MOSTLY
    if _share(ITEM, items) < MOSTLY or (separator == b" " and not ids):
        return False
    places = defaultdict(set)
    for one in lists:
        for place, item in enumerate(one):
            places[item].add(place)
    return sum(len(places[item]) > 1 for item in items) > OFTEN * len(items) or (ids and len(sizes) > 3)


def is_text(values: Collection[bytes]) -> bool:
    """Whether the cells are phrases or paths that have tokens in common, beyond those that nearly all of them have."""
    spaced = [value for value in values if b" " in value or b"/" in value]
    if len(spaced) < max(MIN_CELLS, OFTEN * len(values)):
        return False
    cells = [set(tokens_of(value)) for value in spaced]
    counts = Counter(token for tokens in cells for token in tokens)
    shared = {token for token, count in counts.items() if 1 < count < MOSTLY * len(cells)}
    alike = sum(len(tokens) > 1 and not shared.isdisjoint(tokens) for tokens in cells)
    wordy = sum(bool(WORD.search(value.lower())) for value in spaced)
    return min(alike, wordy) > OFTEN * len(values) and not styles_that_read(spaced[:MIN_CELLS], "")


def stop_words(values: Collection[bytes]) -> list[str]:
    """The tokens that nearly every value has, such as "https" and "mozilla". They would cost time and tell nothing."""
    counts = Counter(token for value in values for token in set(tokens_of(value)) if token.isascii())
    common = [token for token, count in counts.items() if count >= MOSTLY * len(values) and count >= MIN_CELLS]
    return [token.decode() for token in sorted(common, key=lambda token: (-counts[token], token))[:MAX_STOP_WORDS]]


def _share(pattern: re.Pattern[bytes], texts: Collection[bytes]) -> float:
    return sum(bool(pattern.fullmatch(text)) for text in texts) / max(len(texts), 1)
