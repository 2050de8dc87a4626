"""Finds the rows that have been seen before, by their id with their cells."""

from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.duplicates import index
from onlinectr.checks.duplicates.fingerprint_ring import SAMPLE_STEP, SEGMENT, FingerprintRing, sampled
from onlinectr.support.notes import stored

WINDOW = 40 * SEGMENT  # rows; a checkpoint has all but the oldest segment, and so over 10 million
ALWAYS_LOOKED_UP = 1 << 19  # a model's first rows, whose index is small enough to cost little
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
    """The latest rows of a log with ids.

    To look up every row would miss the processor's caches each time. So a long log's rows are only written down, until
    a sample of them shows a repeat. From that batch on, and for a whole window, every row is looked up.
    """

    def __init__(self, ring: FingerprintRing, uniqueness: Uniqueness) -> None:
        self.ring, self.uniqueness = ring, uniqueness
        self.look_up_until = ALWAYS_LOOKED_UP
        self._sample: FingerprintRing | None = None

    def repeats(self, rows: Array, every_row: bool) -> Array | None:
        """Add a batch's fingerprints. Returns a mask of those that were there, or None if there are none."""
        if every_row or (self.ring.written >= self.look_up_until and self._sample_repeats(rows)):
            self.look_up_every_row()
        if self.ring.written >= self.look_up_until:
            self.ring.append(rows)
            return None
        kinds = self.ring.look_up_and_add(rows)
        self.uniqueness.add(kinds)
        if not (self.uniqueness.holds and self.uniqueness.repeats):
            return None
        repeats = kinds == index.REPEAT
        if not repeats.any():
            return None
        self.look_up_every_row()
        return repeats

    def look_up_every_row(self) -> None:
        self.look_up_until = self.ring.written + WINDOW
        self._sample = None  # it would miss the rows from now on

    def _sample_repeats(self, rows: Array) -> bool:
        if self._sample is None:
            self._sample = FingerprintRing(WINDOW // SAMPLE_STEP * 11 // 10)
            for part in self.ring.in_order():
                self._sample.append(part[sampled(part)])
        kinds = self._sample.look_up_and_add(rows[sampled(rows)])
        self.uniqueness.add(kinds)
        return self.uniqueness.holds and index.REPEAT in kinds
