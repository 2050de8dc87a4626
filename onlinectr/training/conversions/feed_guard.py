"""Keeps a model from learning failures while conversions are being lost, or have stopped matching their rows.

Each check has its own usual ratio of conversions found to conversions predicted, so the delay is no fault to it.
"""

import logging
from dataclasses import dataclass
from typing import Any

from onlinectr.support.notes import stored

log = logging.getLogger(__name__)

LEAST_FOUND = 30  # conversions, before a check has a usual ratio
MEMORY = 2000  # conversions, over which that is taken
LEAST_MISSING = 100.0  # expected conversions in a row that must fail to come
RECURRING = 3.0  # a lull must also be this many times as long as recent ones, such as those of the nights
LULL_DECAY = 0.99  # in each round


@dataclass
class CheckRecord:
    found: float = stored("found", 0.0)
    predicted: float = stored("predicted", 0.0)
    missing: float = stored("missing", 0.0)  # the conversions that were expected since the last was found
    longest_lull: float = stored("longest_lull", 0.0)

    @property
    def is_dead(self) -> bool:
        return self.missing > max(LEAST_MISSING, RECURRING * self.longest_lull)

    def add(self, found: int, predicted: float) -> None:
        if found:
            self.longest_lull = max(self.longest_lull * LULL_DECAY, self.missing)
            self.missing = 0.0
        elif self.found >= LEAST_FOUND:
            self.missing += predicted * self.found / self.predicted
        if not self.is_dead:
            kept = MEMORY / (MEMORY + found)
            self.found = kept * (self.found + found)
            self.predicted = kept * (self.predicted + predicted)


@dataclass
class FeedGuard:
    checks: list[CheckRecord] = stored("checks", list)
    pauses: int = stored("pauses", 0)
    skipped: int = stored("skipped", 0)

    @property
    def paused(self) -> bool:
        return any(record.is_dead for record in self.checks)

    def allows(self, check: int, found: int, predicted: float, rows: int, when: str) -> bool:
        """Whether to learn these rows of a check. `predicted` sums the probabilities of all that it covered."""
        was_paused = self.paused
        self.checks[check].add(found, predicted)
        if self.paused and not was_paused:
            self.pauses += 1
            log.warning(
                "conversions stopped arriving, or stopped matching, by %s. The rows that they miss are skipped", when
            )
        elif was_paused and not self.paused:
            log.info("%s: conversions arrive again", when)
        self.skipped += rows * self.checks[check].is_dead
        return not self.checks[check].is_dead

    def summary(self) -> dict[str, Any]:
        return {"guard": {"paused": self.paused, "pauses": self.pauses, "skipped": self.skipped, "waiting": 0}}
