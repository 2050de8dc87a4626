"""Runs of rows with far fewer or far more clicks than usual: a lost or doubled click feed.

A learner adapts to an outage within moments, so it can't say when one ends. Each test here is a CUSUM (Page 1954) of
"clicks come at `ratio` times the usual rate", where the usual rate stands still while anything looks amiss. Whether a
change of traffic accounts for a stretch is asked afterwards.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel

DEAD = 0.05  # "next to no clicks"
RATIOS = (DEAD, 0.5, 2.0)
SUSPICION, PROOF = 5.0, 25.0  # log-likelihood ratios
FEWEST_CLICKS, MEMORY_CLICKS = 30.0, 2000.0  # the clicks that the usual rate rests on
CELL_ROWS = 32
MOST_MILD, LONGEST_MILD = 6, 1 / 4  # beyond this number or this share of the rows, it is the log that swings or drifts

ROW, TIME, CLICKS, TRIALS, PREDICTED = range(5)  # a mark: the totals up to a point in the log
MARK = 5
TEST = np.dtype([(name, np.float64) for name in ("ratio", "log_ratio", "evidence", "peak")])


class Stretch(NamedTuple):
    start: int  # training rows before it
    stop: int
    start_time: float
    stop_time: float
    clicks: float
    trials: float
    expected: float  # at first by the progressive predictions, which will have adapted

    @classmethod
    def between(cls, start: Array, stop: Array) -> "Stretch":
        return cls(int(start[ROW]), int(stop[ROW]), start[TIME], stop[TIME], *(stop - start)[CLICKS:].tolist())

    def within(self, first: int) -> slice:
        """Its rows in a batch that starts at training row `first`."""
        return slice(max(self.start - first, 0), max(self.stop - first, 0))

    @property
    def is_outage(self) -> bool:
        """Whether it has next to no clicks. Any other stretch is mild."""
        return self.clicks <= 3 * DEAD * self.expected


def strength(clicks: float, expected: float) -> float:
    """The evidence that clicks aren't as expected, at the ratio that fits best."""
    return clicks * math.log(max(clicks, 1e-9) / expected) - clicks + expected


@inline
def evidence(clicks: float, expected: float, ratio: float, log_ratio: float) -> float:
    """The Poisson log-likelihood ratio of `ratio * expected` against `expected`."""
    return clicks * log_ratio - (ratio - 1) * expected


@inline
def copy_mark(source: Array, target: Array) -> None:
    for at in range(MARK):
        target[at] = source[at]


@inline
def close_cell(marks: Array, tests: Array, spans: Array, found: Array, count: int) -> int:
    """Judge the rows between two marks, and add any stretch that they end to the `count` in `found`."""
    before, now, usual = marks[0], marks[1], marks[2]
    clicks, trials = now[CLICKS] - before[CLICKS], now[TRIALS] - before[TRIALS]
    expected, calm = usual[CLICKS] / usual[TRIALS] * trials, True
    for at in range(len(tests) if usual[CLICKS] >= FEWEST_CLICKS else 0):
        test = tests[at]
        total = test["evidence"] + evidence(clicks, expected, test["ratio"], test["log_ratio"])
        if total <= max(test["peak"] - PROOF, 0):
            if test["peak"] > PROOF:
                copy_mark(spans[at, 0], found[count, 0])
                copy_mark(spans[at, 1], found[count, 1])
                count += 1
            test["evidence"] = test["peak"] = 0
            continue
        if test["evidence"] == 0:
            copy_mark(before, spans[at, 0])
        test["evidence"], calm = total, calm and total < SUSPICION
        if total > test["peak"]:
            test["peak"] = total
            copy_mark(now, spans[at, 1])
        if total > SUSPICION and now[ROW] > 3 * spans[at, 0, ROW]:  # it has lasted so long that it is the usual rate
            usual[CLICKS] = usual[TRIALS] = 0
            for other in tests:
                other["evidence"] = other["peak"] = 0
            break
    if calm:
        kept = MEMORY_CLICKS / (MEMORY_CLICKS + clicks)
        usual[CLICKS], usual[TRIALS] = kept * usual[CLICKS] + clicks, kept * usual[TRIALS] + trials
    copy_mark(now, before)
    return count


@kernel
def scan(marks: Array, tests: Array, spans: Array, rows: tuple[Array, ...], found: Array) -> int:
    """Take in rows, and count the stretches that they end."""
    (probabilities, labels, counts, times), now = rows, marks[1]
    row = count = 0
    while row < len(labels):
        stop = min(row + CELL_ROWS - int(now[ROW]) % CELL_ROWS, len(labels))
        clicks, trials, predicted = now[CLICKS], now[TRIALS], now[PREDICTED]
        for at in range(np.uint64(row), np.uint64(stop)):
            c = np.float64(counts[at])
            clicks, trials, predicted = clicks + c * labels[at], trials + c, predicted + c * probabilities[at]
        now[CLICKS], now[TRIALS], now[PREDICTED] = clicks, trials, predicted
        now[ROW], now[TIME], row = now[ROW] + stop - row, times[stop - 1], stop
        if np.int64(now[ROW]) % CELL_ROWS == 0:
            count = close_cell(marks, tests, spans, found, count)
    return count


class Stretches:
    def __init__(self) -> None:
        self.marks = np.zeros((3, MARK))
        self.tests = np.zeros(len(RATIOS), TEST)
        self.tests["ratio"], self.tests["log_ratio"] = RATIOS, np.log(RATIOS)
        self.spans = np.zeros((len(RATIOS), 2, MARK))  # each test's start, and its end so far
        self.ended: list[Stretch] = []

    def add(self, probabilities: Array, labels: Array, counts: Array, times: Array) -> None:
        found = np.empty(((len(labels) // CELL_ROWS + 1) * len(RATIOS), 2, MARK))
        count = scan(self.marks, self.tests, self.spans, (probabilities, labels, counts, times), found)
        self.ended += [Stretch.between(*span) for span in found[:count]]

    def suspects(self) -> list[Stretch]:
        """Every stretch so far, ended or not. Those of different tests may overlap."""
        return self.ended + [Stretch.between(*span) for span in self.spans[self.tests["peak"] > PROOF]]


def settled(stretches: Iterable[Stretch], rows: int) -> list[Stretch]:
    """The stretches of a log of so many rows, in order. Of two that overlap, the stronger stands."""
    kept: list[Stretch] = []
    for stretch in sorted(stretches, key=lambda one: -strength(one.clicks, one.expected)):
        apart = all(stretch.stop <= other.start or other.stop <= stretch.start for other in kept)
        if apart and (stretch.is_outage or stretch.stop - stretch.start <= LONGEST_MILD * rows):
            kept.append(stretch)
    outages = [stretch for stretch in kept if stretch.is_outage]
    return sorted(outages if len(kept) - len(outages) > MOST_MILD else kept)
