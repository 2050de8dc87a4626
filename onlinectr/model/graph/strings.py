"""Operations on a 1-D tensor of strings. Patterns are RE2's, in which \\C is any byte."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from onlinectr.model.graph.builder import TEXT, Tensor

Rewrite = Callable[[Tensor], Tensor]


def any_of(words: Iterable[str | bytes]) -> str:
    """A pattern that matches just these words."""
    texts = (word.decode() if isinstance(word, bytes) else word for word in words)
    return "(?:" + "|".join(re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", text) for text in texts) + ")"


def matches(cells: Tensor, pattern: str) -> Tensor:
    return cells.op("RegexFullMatch", dtype=bool, pattern=f"(?s){pattern}")


def find_all(cells: Tensor, pattern: str) -> Tensor:
    """[cells, the most matches]: each cell's longest matches from left to right, and then empty strings."""
    return cells.op("Tokenizer", tokenexp=f"(?s){pattern}", mark=0, mincharnum=1, pad_value="")


def padded(pieces: Tensor) -> Tensor:
    """A matrix of strings with one more column, of empty ones."""
    graph = pieces.graph
    column = pieces.like("").broadcast_to(graph.concatenate([pieces.shape().slice(0, 0, 1), [1]]))
    return graph.concatenate([pieces, column], axis=1)


def find(cells: Tensor, pattern: str) -> Tensor:
    """Each cell's first match, or the empty string."""
    return padded(find_all(cells, pattern)).take(0, axis=1)


def characters(cells: Tensor) -> Tensor:
    """As `find_all`, for single characters."""
    return cells.op("Tokenizer", separators=[""], mark=0, mincharnum=1, pad_value="")


def joined(pieces: Tensor) -> Tensor:
    """Each row of a matrix as one string. No operator does that, so neighbours are joined until one is left."""

    def in_pairs(pieces: Tensor) -> Tensor:
        even = padded(pieces)
        return even.slice(1, 0, -1, 2).followed_by(even.slice(1, 1, step=2))

    return pieces.graph.repeat(padded(pieces), in_pairs, lambda pieces: pieces.shape().take(1) > 1).take(0, axis=1)


def without_first(cells: Tensor) -> Tensor:
    return joined(characters(cells).slice(1, 1))


def without_last(cells: Tensor) -> Tensor:
    pieces = characters(cells)
    following = padded(pieces).slice(1, 1)
    return joined(pieces.where(~following.equals(""), ""))


def translated(cells: Tensor, table: Mapping[str, Any], default: Any) -> Tensor:
    """Each cell's entry in a table of strings or of integers."""
    if isinstance(default, str):
        values: dict[str, Any] = {"dtype": TEXT, "values_strings": list(table.values()), "default_string": default}
    else:
        values = {"dtype": np.int64, "values_int64s": list(table.values()), "default_int64": default}
    return cells.op("LabelEncoder", keys_strings=list(table), **values)


def replaced(values: Tensor, cells: Tensor, mask: Tensor, function: Rewrite) -> Tensor:
    """The values, with a function of their cells wherever the mask is true.

    The function gets each distinct cell once. It isn't run if there is none, so a rare rule takes next to no time.
    """
    graph = cells.graph

    def replace() -> list[Tensor]:
        places = mask.op("NonZero", dtype=np.int64).take(0)
        distinct, _, inverse = graph.node("Unique", [cells.take(places)], [TEXT, np.int64, np.int64])
        return [values.op("ScatterElements", places, function(distinct).take(inverse))]

    return graph.branch(mask.any(), replace, lambda: [values])[0]


def rewritten(cells: Tensor, pattern: str, function: Rewrite) -> Tensor:
    """The cells, with a function applied to those that match a pattern."""
    return replaced(cells, cells, matches(cells, pattern), function)
