"""Splits lists into items, as `list_cells.py` does, and texts into tokens, as `tokens.py` does.

Each function gives a matrix with a row for each cell, in which an empty string stands for nothing.
"""

import string
from collections.abc import Sequence

import numpy as np

from onlinectr.logs.encoding.tokens import MAX_BYTES, MAX_STOP_WORDS, MAX_TOKENS
from onlinectr.model.graph.builder import Tensor
from onlinectr.model.graph.normalising import normalised, trimmed, unusual
from onlinectr.model.graph.strings import (
    Rewrite,
    any_of,
    characters,
    find,
    find_all,
    joined,
    matches,
    padded,
    rewritten,
    translated,
    without_first,
    without_last,
)

LETTER = r"[0-9a-zA-Z\x{80}-\x{10FFFF}]"
ESCAPE = "%[2-7][0-9a-fA-F]"
VERSION = rf"{LETTER}*\d(?:[._]\d(?:{LETTER}*\d)?)+{LETTER}*"


def items_of(cells: Tensor, separator: str, version: int) -> Tensor:
    """Normalised. `separator` is one beside the usual three."""
    separators = rf",;|\x{ord(separator):02x}"
    cells = rewritten(trimmed(cells), r"\[.*\]|\{.*\}", lambda cells: without_first(without_last(cells)))
    bare = rf"""[^{separators}\x00-\x20"'][^{separators}]*"""
    # A quote closes an item only before a separator, a space or the end.
    quoted = [f"{q}(?:[^{q}]|{q}+[^{q}{separators} ])*(?:{q}+[{separators} ]|{q}*$)" for q in "\"'"]
    items = padded(find_all(cells, "|".join([bare, *quoted])))

    def unquoted(items: Tensor) -> Tensor:
        closed = f"""(?:".*"|'.*')[{separators} ]?"""
        return without_first(rewritten(items, closed, lambda items: without_last(find(items, """^(?:".*"|'.*')"""))))

    def cleaned(items: Tensor) -> Tensor:
        return normalised(rewritten(items, "[\"'].*", unquoted), version, in_list=True)

    return each_rewritten(items, f"[\"'].*|{unusual(version)}", cleaned)


def tokens_in(cells: Tensor, stop_words: Sequence[str]) -> Tensor:
    """onnxruntime raises an error for a text in which MAX_BYTES falls within a character."""
    cells = trimmed(cells)
    cells = rewritten(cells, rf"\C{{{MAX_BYTES}}}\C+", lambda cells: find(cells, rf"^\C{{{MAX_BYTES}}}"))
    tokens = padded(find_all(cells, f"{ESCAPE}|{VERSION}|{LETTER}+"))
    tokens = each_rewritten(tokens, ".*[A-Z].*", lower_case)
    kept = ~matches(tokens, f".*[%._].*|{any_of(['', *stop_words[:MAX_STOP_WORDS]])}")
    ranks = kept.astype(np.int64).op("CumSum", 1)
    return tokens.where(kept & (ranks <= MAX_TOKENS), "")


def lower_case(cells: Tensor) -> Tensor:
    """Of ASCII letters alone, and in any locale, unlike StringNormalizer."""
    pieces = characters(cells)
    lower = translated(pieces, {letter: letter.lower() for letter in string.ascii_uppercase}, "")
    return joined(pieces.where(lower.equals(""), lower))


def each_rewritten(matrix: Tensor, pattern: str, function: Rewrite) -> Tensor:
    return rewritten(matrix.reshape([-1]), pattern, function).reshape(matrix.shape())
