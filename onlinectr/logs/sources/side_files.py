"""Finds the files of a folder that may be no logs, such as a manifest. Their columns decide that later."""

import itertools
import os
import re

from onlinectr.logs.sources.folders import COMPRESSED

LARGEST = 1 << 24  # bytes of a side file
DOCUMENT = re.compile(r"(?i)readme.*|.*\.(md|rst|html?)")  # which may quote some rows


def is_document(path: str) -> bool:
    return bool(DOCUMENT.fullmatch(os.path.basename(path)))


def main_file(sizes: dict[str, int]) -> str:
    """The path of the file that is surest to be a log."""
    largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    return next(itertools.filterfalse(is_document, largest_first), largest_first[0])


def is_odd(path: str, size: int, main: str) -> bool:
    """Whether a file is small, and named in another way than the folder's main file."""
    return size <= LARGEST and path != main and (is_document(path) or _style(path) != _style(main))


def _style(path: str) -> tuple[str, bool]:
    """A name's extension, and whether it is numbered."""
    stem, extension = os.path.splitext(COMPRESSED.sub("", os.path.basename(path)))
    return extension.lower().strip(".0123456789"), bool(re.search(r"\d", stem + extension))
