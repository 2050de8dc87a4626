"""Scored rows on disk, by the tick in which they came. Each is written once, and read at each of its checks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch, concatenated
from onlinectr.model.scores import Scores
from onlinectr.support.notes import stored
from onlinectr.support.spool import Spool
from onlinectr.training.join.journal import Trim, Waiting

LEAST_RECORD = 1 << 15  # rows that are gathered before they are written, since each check has a cost for each record


@dataclass
class Cohort:
    tick: int = stored("tick")
    first_row: int = stored("first_row")  # its number among all the rows that the model has had
    start: tuple[int, int] = stored("start")  # in the queue
    records: int = stored("records", 0)
    rows: int = stored("rows", 0)
    check: int = stored("check", 0)  # the next
    flags: Array = field(default_factory=lambda: np.zeros(0, np.uint8))  # for each row, from the first check on


class CohortRows(NamedTuple):
    """Some adjacent rows of a cohort."""

    offset: int
    rows: Batch
    scored: Array  # float32 [rows, 2 + learners]: the probability, the variance and each learner's probability

    @property
    def scores(self) -> Scores:
        columns = np.ascontiguousarray(self.scored.T)
        return Scores(columns[0], columns[2:], columns[1])


class Cohorts:
    def __init__(self, queue: Spool[Waiting], cohorts: Sequence[Cohort], trim: Trim) -> None:
        self.trim = trim
        self.queue = queue
        self.by_tick = {cohort.tick: cohort for cohort in cohorts}  # the oldest first
        self.unwritten: list[Waiting] = []  # of the newest cohort
        self.unwritten_rows = 0

    @property
    def rows(self) -> int:
        return sum(cohort.rows for cohort in self.by_tick.values())

    def __iter__(self) -> Iterator[CohortRows]:
        """All the rows, the oldest first."""
        self.write()
        for cohort in self.by_tick.values():
            yield from itertools.chain.from_iterable(self.parts(cohort, cohort.records, remove=False))

    def open(self, tick: int, first_row: int) -> None:
        self.write()
        self.by_tick[tick] = Cohort(tick, first_row, self.queue.last)

    def add(self, rows: Batch, scores: Scores) -> None:
        """Add to the newest cohort."""
        self.newest().rows += len(rows)
        self.unwritten_rows += len(rows)
        self.unwritten.append((rows, np.column_stack([scores.probabilities, scores.variance, *scores.members])))
        if rows.cells or self.unwritten_rows >= LEAST_RECORD:
            self.write()

    def newest(self) -> Cohort:
        return self.by_tick[next(reversed(self.by_tick))]

    def write(self) -> None:
        if self.unwritten:
            batches, scored = zip(*self.unwritten, strict=True)
            self.queue.push((self.trim(concatenated(batches)), np.concatenate(scored)))
            self.newest().records += 1
            self.unwritten = []
            self.unwritten_rows = 0

    def records(self, cohort: Cohort, remove: bool = False) -> Iterator[Waiting]:
        """Only the oldest cohort can be removed."""
        position = cohort.start
        for _ in range(cohort.records):
            if remove:
                yield self.queue.pop()
            else:
                record, position = self.queue.peek(position)
                yield record

    def parts(self, cohort: Cohort, count: int, remove: bool) -> Iterator[list[CohortRows]]:
        """The cohort's rows in so many parts of equal size, wherever its records happen to end."""
        records = self.records(cohort, remove)
        offset = record_start = record_end = 0
        for part in range(1, count + 1):
            pieces = []
            while offset < (part_end := cohort.rows * part // count):
                if offset == record_end:
                    batch, scored = next(records)
                    record_start, record_end = offset, offset + len(batch)
                end = min(part_end, record_end)
                own = slice(offset - record_start, end - record_start)
                pieces.append(CohortRows(offset, batch if end - offset == len(batch) else batch[own], scored[own]))
                offset = end
            yield pieces
