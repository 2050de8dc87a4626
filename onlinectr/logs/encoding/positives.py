"""Labels under --positive, where some values count as a click and all others as a non-click."""

from collections.abc import Iterable

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import LOWER, POINT, hash_value, trim
from onlinectr.native.bytes import PADDING, byte_at, scratch
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.schema import NORMALISATION

ANY = "*"  # any value that isn't missing
LONGEST = 256  # bytes of a label that are compared
BUFFER_SIZE = LONGEST + 8
SYNONYMS = {"true": "1", "1": "true", "false": "0", "0": "false"}


def positive_hashes(values: Iterable[str]) -> Array:
    """The hashes that `match_labels` looks for. For ANY there are none."""
    texts = [text.encode() for value in values for text in (value, SYNONYMS.get(value, value))]
    cells = [np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8) for text in texts]
    return np.array([] if ANY.encode() in texts else [hash_label(cell, 0, len(cell) - PADDING) for cell in cells], U32)


@kernel
def hash_label(data: Array, start: int, end: int) -> U32:
    """A label is normalised as a category is, and its ASCII letters are put in lower case."""
    start, end = trim(data, start, end)
    lower, size = scratch(BUFFER_SIZE, np.uint8), min(end - start, LONGEST)
    for at in range(size):
        lower[at] = lower_case(byte_at(data, start + at))
    return hash_value(lower, I64(0), size, U32(0), I64(POINT), I64(NORMALISATION))


@inline
def lower_case(byte: int) -> int:
    return byte | LOWER * (U64(byte - ord("A")) < U64(26))


@kernel
def match_labels(data: Array, starts: Array, ends: Array, column: int, positives: Array, labels: Array) -> None:
    for row in range(len(labels)):
        start, end = trim(data, I64(starts[row, column]), I64(ends[row, column]))
        label, clicked = hash_label(data, start, end), start < end and not len(positives)
        for positive in positives:
            clicked |= label == positive
        labels[row] = clicked
