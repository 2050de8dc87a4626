"""Detects a log of conversions that starts later than the rows' log, whose first rows were then learned as failures.

No rate is known until conversions come, so the loss is estimated afterwards, by each check's own rate. A check that is
too early for any conversion has a rate of 0, so a long delay is no fault.
"""

import math

import numpy as np

from onlinectr.training.conversions.arrivals import DAY
from onlinectr.training.conversions.feed_guard import Finding

LEAST_MISSED = 30.0  # conversions
MOST_MISSED = 0.05  # for each that was found
LONGEST_QUIET = DAY  # that is no fault, since conversions may come only at some hours


class LateStart:
    """Counts, for each check, the rows that it covered in this run before and since the first conversion."""

    def __init__(self, checks: int) -> None:
        self.rows_before = np.zeros(checks)
        self.rows_since = np.zeros(checks)
        self.found = np.zeros(checks)
        self.earliest = math.inf  # time that a check has covered
        self.first: Finding | None = None  # that had a conversion

    def add(self, finding: Finding, rows: int) -> None:
        self.earliest = min(self.earliest, finding.start)
        if finding.found and not self.first:
            self.first = finding
        counts = self.rows_since if self.first else self.rows_before
        counts[finding.check] += rows
        self.found[finding.check] += finding.found

    def problem(self) -> str | None:
        found = self.found.sum()
        if not self.first or self.first.end - self.earliest <= LONGEST_QUIET or found < LEAST_MISSED:
            return None
        rates = self.found / np.maximum(self.rows_since, 1)
        missed = self.rows_before @ rates
        if missed < max(LEAST_MISSED, MOST_MISSED * found):
            return None
        return (
            f"no conversion was found until {self.first.when}, though the rows before then should have had about "
            f"{missed:,.0f}. That makes the probabilities too low; start both logs at the same time"
        )
