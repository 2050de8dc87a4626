"""Runs of rows with far fewer or far more clicks than their traffic should give, and which of them are noise."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinectr.model.scorecard import count

FAR = 1.6  # the least factor between a stretch's clicks and those expected
LONGEST = 1 / 4  # of the rows: a longer change is drift
SWINGS, SWINGS_SHARE = 4, 1 / 50  # so many like changes, in this share of the rows that they span, are the log's nature


class Stretch(NamedTuple):
    start: int  # the rows before it
    stop: int
    start_time: float  # 0 without a time
    stop_time: float
    clicks: float
    trials: float
    expected: float
    is_outage: bool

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

    def overlaps(self, other: "Stretch") -> bool:
        return self.start < other.stop and other.start < self.stop

    def summary(self) -> dict[str, Any]:
        start, stop = (str(np.datetime64(int(t), "s")) if t else None for t in (self.start_time, self.stop_time))
        return {
            "first_row": self.start + 1,
            "last_row": self.stop,
            "from": start and stop and start,
            "to": start and stop,
            "rows": self.rows,
            "clicks": count(self.clicks),
            "expected_clicks": self.expected,
        }


def is_swing(stretch: Stretch, stretches: Sequence[Stretch]) -> bool:
    """Whether the log often changes this much in this direction, as one with quiet nights does."""
    ratio = stretch.log_ratio
    alike = [one for one in stretches if not one.is_outage and one.log_ratio * ratio > ratio**2 / 2]
    nearest = sorted(alike, key=lambda one: abs(one.start - stretch.start))[:SWINGS]
    if len(nearest) < SWINGS:
        return False
    return sum(one.rows for one in nearest) > SWINGS_SHARE * (max(nearest).stop - min(nearest).start)


def noise_among(stretches: Sequence[Stretch], rows: int) -> list[Stretch]:
    """Those stretches of a log of so many rows that are noise, in order and apart."""
    kept = [one for one in stretches if one.is_outage]
    others = [one for one in stretches if not any(map(one.overlaps, kept)) and one.is_far]
    for one in sorted(others, key=lambda one: -abs(one.clicks - one.expected)):
        if one.rows <= LONGEST * rows and not is_swing(one, others) and not any(map(one.overlaps, kept)):
            kept.append(one)
    return sorted(kept)
