"""Periods in which the log of conversions has nothing, though it should have.

A late check covers days of conversions, so it finds some even if a whole day is lost. The log's own times show the gap.
"""

import math
from dataclasses import dataclass

from onlinectr.support.notes import stored
from onlinectr.training.conversions.arrivals import DAY

LEAST_MISSING = 30.0  # expected conversions
RECURRING = 3.0  # a gap must also be this many times as long as recent ones
HALF_LIFE = 7 * DAY  # of the memory of those
SETTLING = 2 * DAY  # in which daily gaps are learned, such as the nights
MOST_LOST = 0.1  # of a check's period, for it to be learned


@dataclass
class Gap:
    start: float = stored("start")
    end: float = stored("end")
    missing: float = stored("missing", 0.0)  # the conversions that were expected in it

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass
class Outages:
    began: float | None = stored("began", None)  # the start of the first gap
    gap: Gap | None = stored("gap", None)  # since the latest conversion
    longest: float = stored("longest", 0.0)  # seconds, of the recent gaps
    past: list[Gap] = stored("past", list)  # those that were outages

    @property
    def ongoing(self) -> bool:
        if self.gap is None or self.began is None or self.gap.start < self.began + SETTLING:
            return False
        return self.gap.missing > LEAST_MISSING and self.gap.seconds > RECURRING * self.longest

    def add(self, quiet_since: float, now: float, expected: float) -> None:
        """Count the conversions that a check expected, at a time when the log has had none since `quiet_since`."""
        if self.gap is None:
            if quiet_since == -math.inf:
                return
            self.began = quiet_since
            self.gap = Gap(quiet_since, now)
        elif quiet_since > self.gap.start:
            if self.ongoing:
                self.past.append(self.gap)
            decay = 0.5 ** ((quiet_since - self.gap.start) / HALF_LIFE)
            self.longest = max(self.longest * decay, self.gap.seconds)
            self.gap = Gap(quiet_since, now)
        self.gap.end = now
        if self.gap.seconds > 0:
            self.gap.missing += expected

    def affect(self, start: float, end: float) -> bool:
        """Whether too much of this period was lost."""
        outages = [*self.past, self.gap] if self.gap and self.ongoing else self.past
        lost = sum(max(min(end, gap.end) - max(start, gap.start), 0) for gap in outages)
        return lost > MOST_LOST * (end - start)
