"""Runs of rows with far fewer or far more clicks than their traffic should give, and which of them are noise."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinectr.model.scorecard import count

FAR = 1.6  # the least factor between a stretch's clicks and those expected
LONGEST = 1 / 4  # of the rows: a longer change is drift
# A change is a usual swing if there are so many like it, which cover this share of the rows from the first to the last.
SWINGS, SWINGS_SHARE = 4, 1 / 50


class Stretch(NamedTuple):
    start: int  # the rows before it
    stop: int
    start_time: float  # 0 without a time
    stop_time: float
    clicks: float
    trials: float
    expected: float
    is_outage: bool

    def __str__(self) -> str:
        return f"{self.rows:,} rows had {self.clicks:,.0f} clicks, where their traffic should give {self.expected:,.0f}"

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def log_ratio(self) -> float:
        return math.log((self.clicks + 1) / (self.expected + 1))

    @property
    def is_far(self) -> bool:
        return abs(self.log_ratio) > math.log(FAR)

    def within(self, first: int) -> slice:
        """Its rows in a batch that starts at row `first`."""
        return slice(max(self.start - first, 0), max(self.stop - first, 0))

    def shifted(self, rows: int) -> "Stretch":
        return self._replace(start=self.start + rows, stop=self.stop + rows)

    def overlaps(self, other: "Stretch") -> bool:
        return self.start < other.stop and other.start < self.stop

    def summary(self) -> dict[str, Any]:
        has_times = self.start_time and self.stop_time
        return {
            "first_row": self.start + 1,
            "last_row": self.stop,
            "from": str(np.datetime64(int(self.start_time), "s")) if has_times else None,
            "to": str(np.datetime64(int(self.stop_time), "s")) if has_times else None,
            "rows": self.rows,
            "clicks": count(self.clicks),
            "expected_clicks": self.expected,
        }


def is_swing(stretch: Stretch, stretches: Sequence[Stretch]) -> bool:
    """Whether the log often changes this much in this direction, as one with quiet nights does."""
    half_as_large = stretch.log_ratio**2 / 2
    alike = [one for one in stretches if not one.is_outage and one.log_ratio * stretch.log_ratio > half_as_large]
    nearest = sorted(alike, key=lambda one: abs(one.start - stretch.start))[:SWINGS]
    if len(nearest) < SWINGS:
        return False
    span = max(one.stop for one in nearest) - min(one.start for one in nearest)
    return sum(one.rows for one in nearest) > SWINGS_SHARE * span


def noise_among(stretches: Sequence[Stretch], rows: int) -> list[Stretch]:
    """Those stretches of a log of so many rows that are noise, in order. Of two that overlap, the larger stays."""
    kept = [one for one in stretches if one.is_outage]
    others = [one for one in stretches if not any(map(one.overlaps, kept))]
    for one in sorted(others, key=lambda one: -abs(one.clicks - one.expected)):
        is_natural = one.rows > LONGEST * rows or is_swing(one, others)
        if one.is_far and not is_natural and not any(map(one.overlaps, kept)):
            kept.append(one)
    return sorted(kept)
