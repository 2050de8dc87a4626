"""When the head's training does each of its jobs. Each comes again when the log has grown by some factor."""

from typing import NamedTuple

import numpy as np

from onlinectr.support.records import record_type

USUAL_FIELDS = 24
FIRST_SEARCH = 500  # rows
SHORT_LOG, LONG_LOG = 2**16, 2**20  # in rows of the usual width: the sample is full after the first
LONGEST_BETWEEN_FITS, LONGEST_BETWEEN_SEARCHES = 2**23, 2**25  # rows


class Growth(NamedTuple):
    """The factor by which a log of each length grows before a job comes again."""

    short: float
    medium: float
    long: float


FITS = Growth(1.1, 1.4, 2)
MEANS = Growth(1.1, 1.2, 1.2)
SEARCHES = Growth(1.3, 2.2, 3.9)
PASSING_SEARCHES = Growth(2, 2, 3.9)

PROGRESS = record_type(
    np.float64,
    "dispersion",  # the design effect of the last fit
    "next_fit",  # the numbers of rows from which each job is due
    "next_means",  # of the fields' priors
    "next_search",  # for their variances, and for crosses and trees
    "next_passing_search",
)


class Schedule:
    """A full sample takes longest to fit and changes least, so the jobs get rarer as the log gets longer or wider."""

    def __init__(self, fields: int) -> None:
        self.cost = max(fields / USUAL_FIELDS, 1) ** 2  # of a row, against one of the usual width

    def next_fit(self, rows: int) -> float:
        if rows < 2**10:
            return rows * 2
        return min(self.grown(rows, FITS), rows + LONGEST_BETWEEN_FITS)

    def next_means(self, rows: int) -> float:
        return min(self.grown(rows, MEANS), rows + LONG_LOG)

    def next_search(self, rows: int) -> float:
        return min(self.grown(rows, SEARCHES), rows + LONGEST_BETWEEN_SEARCHES)

    def next_passing_search(self, rows: int) -> float:
        return min(self.grown(rows, PASSING_SEARCHES), rows + LONGEST_BETWEEN_SEARCHES)

    def is_long(self, rows: float) -> bool:
        return rows * self.cost >= LONG_LOG

    def grown(self, rows: int, growth: Growth) -> float:
        if rows * self.cost < SHORT_LOG:
            return rows * growth.short
        return rows * (growth.long if self.is_long(rows) else growth.medium)
