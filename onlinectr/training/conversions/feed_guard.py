"""Keeps a model from learning failures while conversions are being lost, or have stopped matching their rows.

Each check has its own usual ratio of conversions found to conversions predicted, so the delay is no fault to it.
"""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinectr.support.notes import stored
from onlinectr.training.conversions.outages import Outages

log = logging.getLogger(__name__)

LEAST_FOUND = 30  # conversions, before a check has a usual ratio
MEMORY = 2000  # conversions, over which that is taken
LEAST_MISSING = 100.0  # expected conversions in a row that must fail to come
RECURRING = 3.0  # a lull must also be this many times as long as recent ones, such as those of the nights
LULL_DECAY = 0.99  # in each round


class Finding(NamedTuple):
    """What a check found in some rows. It covers the conversions from `start` to `end`, in the log's time."""

    check: int
    found: int
    predicted: float  # the sum of the rows' probabilities
    start: float
    end: float

    @property
    def when(self) -> str:
        return str(np.datetime64(int(self.end), "s"))


@dataclass
class CheckRecord:
    found: float = stored("found", 0.0)
    predicted: float = stored("predicted", 0.0)
    missing: float = stored("missing", 0.0)  # the conversions that were expected since the last was found
    longest_lull: float = stored("longest_lull", 0.0)

    @property
    def is_dead(self) -> bool:
        return self.missing > max(LEAST_MISSING, RECURRING * self.longest_lull)

    def expected(self, predicted: float) -> float:
        return predicted * self.found / self.predicted if self.found >= LEAST_FOUND else 0.0

    def add(self, found: int, predicted: float) -> None:
        if found:
            self.longest_lull = max(self.longest_lull * LULL_DECAY, self.missing)
            self.missing = 0.0
        else:
            self.missing += self.expected(predicted)
        if not self.is_dead:
            kept = MEMORY / (MEMORY + found)
            self.found = kept * (self.found + found)
            self.predicted = kept * (self.predicted + predicted)


@dataclass
class FeedGuard:
    checks: list[CheckRecord] = stored("checks", list)
    outages: Outages = stored("outages", Outages)
    pauses: int = stored("pauses", 0)
    skipped: int = stored("skipped", 0)

    @property
    def paused(self) -> bool:
        return self.outages.ongoing or any(record.is_dead for record in self.checks)

    def allows(self, finding: Finding, rows: int, quiet_since: float) -> bool:
        """Whether to learn these rows of a check. The log has had no conversion at all since `quiet_since`."""
        was_paused = self.paused
        record = self.checks[finding.check]
        self.outages.add(quiet_since, finding.end, record.expected(finding.predicted))
        in_outage = self.outages.affect(finding.start, finding.end)
        if not in_outage:
            record.add(finding.found, finding.predicted)
        if self.paused and not was_paused:
            self.pauses += 1
            log.warning(
                "conversions stopped arriving, or stopped matching, by %s. The rows that they miss are skipped",
                finding.when,
            )
        elif was_paused and not self.paused:
            log.info("%s: conversions arrive again", finding.when)
        is_lost = in_outage or record.is_dead
        self.skipped += rows * is_lost
        return not is_lost

    def summary(self) -> dict[str, Any]:
        return {"guard": {"paused": self.paused, "pauses": self.pauses, "skipped": self.skipped, "waiting": 0}}
