"""A bounded, even sample of the training rows, which doesn't depend on how they were cut into batches."""

import numpy as np

from onlinectr.batch import Array

MOST_CELLS = 1 << 22
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread evenly, and fall in step with no period of a log


class Sample:
    def __init__(self, fields: int) -> None:
        self.capacity = MOST_CELLS // max(fields, 16)
        self.seen = self.kept = 0
        self.bar = np.iinfo(np.uint64).max
        self.parts: list[tuple[Array, ...]] = []

    def add(self, *columns: Array) -> None:
        numbers = np.arange(self.seen, self.seen + len(columns[0]), dtype=np.uint64)
        self.seen += len(numbers)
        self.take(numbers, *columns)
        while self.kept > self.capacity:
            whole, self.parts, self.kept, self.bar = self.columns(), [], 0, self.bar // 2
            self.take(*whole)

    def take(self, numbers: Array, *columns: Array) -> None:
        rows = np.flatnonzero(numbers * GOLDEN <= self.bar)
        if len(rows) or not self.parts:
            self.parts.append(tuple(column[rows] for column in (numbers, *columns)))
            self.kept += len(rows)

    def columns(self) -> tuple[Array, ...]:
        """Each sampled row's number, counting from 0, then the columns as they were added."""
        return tuple(np.concatenate(column) for column in zip(*self.parts, strict=True))
