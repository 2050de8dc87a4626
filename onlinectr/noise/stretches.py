"""Runs of rows with far fewer or far more clicks than expected: a lost or doubled click feed.

A learner adapts to an outage within moments, so it can't say when one ends. Each test here is a CUSUM (Page 1954) of
"clicks come at `ratio` times the usual rate", where the usual rate stands still while anything looks amiss. The
learner's part is to have been surprised at the onset: a change that it foresaw is a change of traffic, not noise.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel

DEAD = 0.05  # "next to no clicks"
RATIOS = (DEAD, 0.5, 2.0)
SUSPICION, SURPRISE, PROOF, ONSET = 5.0, 8.0, 25.0, 100.0  # log-likelihood ratios
FEWEST_CLICKS, MEMORY_CLICKS = 30.0, 2000.0  # the clicks that the usual rate rests on
CELL_ROWS = 16

MARK = np.dtype([(name, np.float64) for name in ("row", "time", "clicks", "trials", "predicted")])  # totals so far
USUAL = np.dtype([("clicks", np.float64), ("trials", np.float64)])
TEST = np.dtype(
    [(name, np.float64) for name in ("ratio", "log_ratio", "evidence", "peak", "surprise", "most", "usual")]
)


class Stretch(NamedTuple):
    start: int  # training rows before it
    stop: int
    start_time: float
    stop_time: float
    clicks: float
    expected: float

    def strength(self) -> float:
        """The evidence for it at its own best ratio."""
        return self.clicks * math.log(max(self.clicks, 1e-9) / self.expected) - self.clicks + self.expected


@inline
def evidence(clicks: float, expected: float, ratio: float, log_ratio: float) -> float:
    """The Poisson log-likelihood ratio of `ratio * expected` against `expected`."""
    return clicks * log_ratio - (ratio - 1) * expected


@inline
def copy_mark(source: np.void, target: np.void) -> None:
    target["row"], target["time"], target["predicted"] = source["row"], source["time"], source["predicted"]
    target["clicks"], target["trials"] = source["clicks"], source["trials"]


@inline
def report(tests: Array, spans: Array, at: int, found: Array, count: int) -> int:
    """Add a test's stretch to the `count` in `found`, if it has proved one that is no part of another's."""
    test = tests[at]
    if test["peak"] <= PROOF or test["most"] <= SURPRISE:
        return count
    for other in tests:
        if other["evidence"] > test["peak"]:
            return count
    start, stop, out = spans[at, 0], spans[at, 1], found[count]
    out[0], out[1], out[2], out[3] = start["row"], stop["row"], start["time"], stop["time"]
    out[4], out[5] = stop["clicks"] - start["clicks"], (stop["trials"] - start["trials"]) * test["usual"]
    return count + 1


@inline
def reset(test: np.void) -> None:
    test["evidence"] = test["peak"] = test["surprise"] = test["most"] = 0


@inline
def close_cell(
    before: np.void, now: np.void, usual: np.void, tests: Array, spans: Array, found: Array, count: int
) -> int:
    clicks, trials = now["clicks"] - before["clicks"], now["trials"] - before["trials"]
    rate, calm = usual["clicks"] / usual["trials"], True
    for at in range(len(tests) if usual["clicks"] >= FEWEST_CLICKS else 0):
        test, start = tests[at], spans[at, 0]
        total = test["evidence"] + evidence(clicks, rate * trials, test["ratio"], test["log_ratio"])
        if total <= max(test["peak"] - PROOF, 0):
            count = report(tests, spans, at, found, count)
            reset(test)
            continue
        if test["evidence"] == 0:
            copy_mark(before, start)
        if test["peak"] < ONSET:
            gain = evidence(clicks, now["predicted"] - before["predicted"], test["ratio"], test["log_ratio"])
            test["surprise"] = max(test["surprise"] + gain, 0)
            test["most"] = max(test["most"], test["surprise"])
        test["evidence"], calm = total, calm and total < SUSPICION
        if total > test["peak"]:
            test["peak"], test["usual"] = total, rate
            copy_mark(now, spans[at, 1])
        foreseen, lasting = (
            total > ONSET and test["most"] <= SURPRISE,
            total > SUSPICION and now["row"] > 3 * start["row"],
        )
        if foreseen or lasting:  # this is the usual rate now
            usual["clicks"] = usual["trials"] = 0
            for other in tests:
                reset(other)
            break
    if calm:
        kept = MEMORY_CLICKS / (MEMORY_CLICKS + clicks)
        usual["clicks"], usual["trials"] = kept * usual["clicks"] + clicks, kept * usual["trials"] + trials
    copy_mark(now, before)
    return count


@kernel
def scan(state: tuple[Array, ...], rows: tuple[Array, ...], found: Array) -> tuple[int, int]:
    """`found` gets the stretches that these rows end, then those still going on. Return where each kind stops."""
    (marks, usual, tests, spans), (probabilities, labels, counts, times) = state, rows
    before, now = marks[0], marks[1]
    row = count = 0
    while row < len(labels):
        stop = min(row + CELL_ROWS - np.int64(now["row"]) % CELL_ROWS, len(labels))
        clicks, trials, predicted = now["clicks"], now["trials"], now["predicted"]
        for at in range(np.uint64(row), np.uint64(stop)):
            c = np.float64(counts[at])
            clicks, trials, predicted = clicks + c * labels[at], trials + c, predicted + c * probabilities[at]
        now["clicks"], now["trials"], now["predicted"] = clicks, trials, predicted
        now["row"], now["time"], row = now["row"] + stop - row, times[stop - 1], stop
        if np.int64(now["row"]) % CELL_ROWS == 0:
            count = close_cell(before, now, usual[0], tests, spans, found, count)
    ended = count
    for test in range(len(tests)):
        count = report(tests, spans, test, found, count)
    return ended, count


class Stretches:
    def __init__(self) -> None:
        tests = np.zeros(len(RATIOS), TEST)
        tests["ratio"], tests["log_ratio"] = RATIOS, np.log(RATIOS)
        self.state = np.zeros(2, MARK), np.zeros(1, USUAL), tests, np.zeros((len(RATIOS), 2), MARK)
        self.ended: list[Stretch] = []
        self.going_on: list[Stretch] = []

    def add(self, probabilities: Array, labels: Array, counts: Array, times: Array) -> None:
        found = np.empty(((len(labels) // CELL_ROWS + 2) * len(RATIOS), len(Stretch._fields)))
        ended, count = scan(self.state, (probabilities, labels, counts, times), found)
        stretches = [Stretch(int(start), int(stop), *rest) for start, stop, *rest in found[:count].tolist()]
        self.ended += stretches[:ended]
        self.going_on = stretches[ended:]

    def found(self) -> list[Stretch]:
        """Every stretch so far, in order. Of two that overlap, the stronger stands."""
        kept: list[Stretch] = []
        for stretch in sorted(self.ended + self.going_on, key=Stretch.strength, reverse=True):
            if all(stretch.stop <= other.start or other.stop <= stretch.start for other in kept):
                kept.append(stretch)
        return sorted(kept)
