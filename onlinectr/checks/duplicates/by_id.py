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
NEGLIGIBLE = 0.5


@dataclass
class Uniqueness:
    """Whether ids are unique, by the latest rows whose id was known. If they are, such rows have the same cells too."""

    repeats: float = stored("repeats", 0.0)
    others: float = stored("others", 0.0)

    @property
    def holds(self) -> bool:
        return self.repeats >= 2 * self.others or self.others < NEGLIGIBLE

    def add(self, kinds: Array) -> None:
        share = 0.5 ** (len(kinds) / HALF_LIFE) * min(MOST_EVIDENCE / (self.repeats + self.others + 1e-9), 1)
        repeats = int(np.count_nonzero(kinds == index.REPEAT))
        self.repeats = share * self.repeats + repeats
        self.others = share * self.others + int(np.count_nonzero(kinds)) - repeats


class RecentIds:
    """The latest rows of a log with ids."""

    def __init__(self, ring: FingerprintRing, uniqueness: Uniqueness) -> None:
        self.ring, self.uniqueness = ring, uniqueness

    def repeats(self, rows: Array) -> Array | None:
        """Add a batch's fingerprints. Returns a mask of those that were there, or None if there are none."""
        kinds = self.ring.look_up_and_add(rows)
        self.uniqueness.add(kinds)
        repeats = kinds == index.REPEAT
        return repeats if self.uniqueness.holds and repeats.any() else None
