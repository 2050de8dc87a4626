"""Where a log's rotated files lie, and what they are called.

A file that has been seen is known by its content, whatever its name. But one that came and went while the follower was
stopped has never been seen, and its content can't tell it from another log's with the same columns. The files that are
known by content show how this log is rotated, and such a file must be named as they are.
"""

import contextlib
import glob
import itertools
import operator
import os
import re
from collections.abc import Iterator

from onlinectr.logs.sources.folders import COMPRESSED, natural
from onlinectr.logs.sources.logs import Stamp

MOST_PATHS = 16
MOST_OTHERS = 256


class RotatedNames:
    """`paths` has one file for each folder and form of name that this log has had. It and `others` are added to."""

    def __init__(self, path: str, paths: list[str], others: list[str]) -> None:
        self.path, self.paths, self.others = path, paths, others
        self.home = os.path.realpath(os.path.dirname(path))
        self.stem, self.suffix = os.path.splitext(os.path.basename(path))

    def folders(self) -> list[str]:
        others = {os.path.normpath(os.path.join(self.home, os.path.dirname(path))) for path in self.paths}
        return [os.path.dirname(self.path), *sorted(others - {self.home})]

    def add(self, path: str) -> None:
        folder, name = os.path.split(relative := self._relative(path))
        alike = [one for one in self.paths if os.path.dirname(one) == folder and self.form(one) == self.form(name)]
        self.paths[:] = [*(one for one in self.paths if one not in alike), relative]

    def add_target(self, target: str) -> None:
        """The file that the log's name leads to. A link may have passed through dated folders on its way there."""
        new = os.path.dirname(relative := self._relative(target))
        earlier = [os.path.dirname(path) for path in self.paths]
        if new not in earlier and (alike := [one for one in earlier if numberless(one) == numberless(new)]):
            old = max(alike, key=natural)
            pattern = re.sub(r"[0-9]+", "[0-9]*", glob.escape(new))
            for folder in glob.glob(pattern, root_dir=self.home):
                if numberless(folder) == numberless(new) and natural(old) < natural(folder) < natural(new):
                    self.paths.append(os.path.join(folder, os.path.basename(relative)))
        self.add(target)

    def trim(self) -> None:
        del self.paths[:-MOST_PATHS], self.others[:-MOST_OTHERS]

    def form(self, path: str) -> str:
        """A name without what may differ from one rotation to the next: numbers, the words among them, compression."""
        name = COMPRESSED.sub("", os.path.basename(path))
        if not name.startswith(self.stem):
            return numberless(name)
        before, suffix, after = name.removeprefix(self.stem).partition(self.suffix or "/")
        numbered = (re.sub(r"[^\W\d_]+", "*", part) if re.search(r"\d", part) else part for part in (before, after))
        return self.stem + (suffix or "").join(map(numberless, numbered))

    def is_in_series(self, path: str) -> bool:
        return self.form(path) in map(self.form, self.paths) and not self.is_other(path)

    def is_related(self, path: str) -> bool:
        return os.path.basename(path).startswith(self.stem)

    def is_numbered(self, path: str) -> bool:
        """Whether it is the log's name with a number or a date added, which needs no example to go by."""
        stem, suffix, date = re.escape(self.stem), re.escape(self.suffix), r"\d{4}-?\d\d-?\d\d[-_.:T\d]*Z?"
        pattern = rf"{stem}{suffix}[-_.](\d+|{date}|old)|{stem}(\.\d+|[-_.]{date}){suffix}"
        return bool(re.fullmatch(pattern, COMPRESSED.sub("", os.path.basename(path))))

    def add_other(self, path: str) -> None:
        """A file that is certainly another log's."""
        if (words := self._own_words(path)) and words not in self.others:
            self.others.append(words)

    def is_other(self, path: str) -> bool:
        return self._own_words(path) in self.others

    def _own_words(self, path: str) -> str:
        """A name's words up to the first in which it departs from all of this log's names, if it does."""
        words = _words(path)
        shared = max(
            sum(itertools.takewhile(bool, map(operator.eq, words, _words(one)))) for one in (self.path, *self.paths)
        )
        return " ".join(words[: shared + 1]) if shared < len(words) else ""

    def in_subfolders(self, inode: int) -> Iterator[str]:
        """Where else a rotated file may have been moved, as by logrotate's `olddir`."""
        for path in glob.glob("*/*", root_dir=self.home):
            with contextlib.suppress(OSError):
                path = os.path.join(self.home, path)
                if os.path.isfile(path) and (self.is_related(path) or Stamp.of(path).inode == inode):
                    yield path

    def _relative(self, path: str) -> str:
        folder, name = os.path.split(path)
        return name if folder == os.path.dirname(self.path) else os.path.relpath(path, self.home)


def numberless(text: str) -> str:
    return re.sub(r"[0-9]+", "#", text)


def _words(path: str) -> list[str]:
    return re.findall(r"[^\W_]+", os.path.basename(path))


def number_of(name: str) -> int:
    """2 for clicks.log.2.gz, and 0 for a file that isn't numbered."""
    found = re.search(r"\.(\d{1,5})\Z", COMPRESSED.sub("", name))
    return int(found[1]) if found else 0


def age(name: str, stamp: Stamp) -> tuple[object, ...]:
    """A sort key, oldest first. Compression may reset a file's time, and logrotate gives the newest file number 1."""
    return not COMPRESSED.search(name), stamp.modified, -number_of(name), natural(name)
