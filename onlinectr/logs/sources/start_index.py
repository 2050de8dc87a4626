"""Finds the known files that begin as a text does, quickly however many share their first row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from onlinectr.logs.sources.excerpt import Start, checksums

T = TypeVar("T")
Key = tuple[int, bytes]  # the bytes that a `Start`'s first checksum covers, and its first so many checksums


class StartIndex(Generic[T]):
    """All but the last of a `Start`'s checksums are at sizes that depend only on the first, so they form a tree."""

    def __init__(self) -> None:
        self._firsts: set[int] = set()
        self._below: dict[Key, dict[T, int]] = defaultdict(dict)  # the files that go on past a key, with their sizes
        self._ending: dict[Key, dict[int, dict[bytes, list[T]]]] = defaultdict(dict)  # by their last size and checksum

    def add(self, start: Start, file: T) -> None:
        self._firsts.add(start.first)
        keys = _keys(start)
        for key in keys[1:]:
            self._below[key][file] = start.size
        self._ending[keys[-1]].setdefault(start.size, {}).setdefault(_last(start), []).append(file)

    def remove(self, start: Start, file: T) -> None:
        keys = _keys(start)
        for key in keys[1:]:
            del self._below[key][file]
        by_size = self._ending[keys[-1]]
        by_size[start.size][_last(start)].remove(file)
        if not any(by_size[start.size].values()):
            del by_size[start.size]

    def within(self, head: bytes) -> Iterator[tuple[T, int]]:
        """The files whose whole `Start` fits the text, each with the bytes that this covers."""
        for first, rungs, _ in self._paths(head):
            for depth in range(0, len(rungs) + 1, 4):
                by_size = self._ending.get((first, rungs[:depth]), {})
                sizes = sorted(size for size in by_size if size <= len(head))
                own = checksums(head, sizes)
                for at, size in enumerate(sizes):
                    yield from ((file, size) for file in by_size[size].get(own[4 * at : 4 * at + 4], ()))

    def longer_than(self, head: bytes) -> Iterator[tuple[Iterable[T], int]]:
        """Groups of the files that the text may be the start of, each with the bytes for which that is known."""
        for first, rungs, checked in self._paths(head):
            if files := [file for file, size in self._below.get((first, rungs), {}).items() if size > len(head)]:
                yield files, checked

    def _paths(self, head: bytes) -> Iterator[tuple[int, bytes, int]]:
        """For each first size that a file shares with the text: the text's checksums, and the bytes that they cover."""
        for first in self._firsts:
            checksum, of_one_row = checksums(head, [first]), self._ending.get((first, b""), {}).get(first, ())
            if first <= len(head) and ((first, checksum) in self._below or checksum in of_one_row):
                sizes = Start(first, len(head) + 1).sizes()[:-1]
                yield first, checksums(head, sizes), sizes[-1]


def _keys(start: Start) -> list[Key]:
    """From that of no checksum to that of all but the last."""
    return [(start.first, start.checksums[: 4 * depth]) for depth in range(len(start.sizes()))]


def _last(start: Start) -> bytes:
    return start.checksums[4 * len(start.sizes()) - 4 :][:4]
