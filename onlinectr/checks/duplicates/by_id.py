"""Finds the rows that have been seen before, by their id with their cells."""

from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.duplicates import index
from onlinectr.checks.duplicates.fingerprint_ring import SEGMENT, FingerprintRing
from onlinectr.support.notes import stored

WINDOW = 40 * SEGMENT  # rows; a checkpoint has all but the oldest segment, and so over 10 million
MOST_EVIDENCE = 128  # earlier rows with a known id that count beside a batch's own
HALF_LIFE = 10_000  # rows, of that evidence
NEGLIGIBLE = 0.5  # rows
FEWEST_CLICKS = 2.5  # with a known id and other cells, that show ids not to be unique


@dataclass
class KnownIds:
    """Decayed counts of the latest rows whose id had come before."""

    repeats: float = stored("repeats", 0.0)  # with the same cells
    others: float = stored("others", 0.0)

    def add(self, kinds: Array, decay: float) -> None:
        share = decay * min(MOST_EVIDENCE / (self.repeats + self.others + 1e-9), 1)
        repeats = int(np.count_nonzero(kinds == index.REPEAT))
        self.repeats = share * self.repeats + repeats
        self.others = share * self.others + int(np.count_nonzero(kinds)) - repeats


@dataclass
class Uniqueness:
    """Whether ids are unique. If they are, the rows whose id has come before have the same cells too.

    So do most rows of a user's id, if the features are the user's. But then few of the clicked rows do.
    """

    rows: KnownIds = stored("rows", KnownIds)
    clicks: KnownIds = stored("clicks", KnownIds)

    @property
    def holds(self) -> bool:
        by_rows = self.rows.repeats >= 2 * self.rows.others or self.rows.others < NEGLIGIBLE
        by_clicks = self.clicks.repeats >= self.clicks.others / 2 or self.clicks.others < FEWEST_CLICKS
        return by_rows and by_clicks

    def add(self, kinds: Array, labels: Array) -> None:
        decay = 0.5 ** (len(kinds) / HALF_LIFE)
        known = np.flatnonzero(kinds)
        self.rows.add(kinds[known], decay)
        self.clicks.add(kinds[known[labels[known] > 0]], decay)


class RecentIds:
    """The latest rows of a log with ids."""

    def __init__(self, ring: FingerprintRing, uniqueness: Uniqueness) -> None:
        self.ring, self.uniqueness = ring, uniqueness

    def repeats(self, rows: Array, labels: Array) -> Array | None:
        """Add a batch's fingerprints. Returns a mask of those that were there, or None if there are none."""
        kinds = self.ring.look_up_and_add(rows)
        self.uniqueness.add(kinds, labels)
        repeats = kinds == index.REPEAT
        return repeats if self.uniqueness.holds and repeats.any() else None
