"""Warns when a log without unique ids goes back in time over the same rows. Equal rows may be real, so they stay."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.duplicates import index
from onlinectr.checks.duplicates.fingerprint_ring import SEGMENT, FingerprintRing
from onlinectr.native.jit import U64
from onlinectr.support.notes import stored

log = logging.getLogger(__name__)

SAMPLE_BITS = 6  # one row in 64 is sampled
CAPACITY = 2 * SEGMENT  # sampled rows
ALL_SAMPLED = 1 << 16  # a model's first rows
STREAK = 24  # sampled rows in a row that are late and repeat another
HISTORY = 200  # sampled rows over which the usual share of such rows is taken
RARE = 0.25  # past this share they are usual, as in an unsorted log with few distinct rows


@dataclass
class ReplayState:
    latest: float | None = stored("latest", None)  # time of a sampled row
    rows: int = stored("rows", 0)  # sampled
    share: float = stored("share", 0.0)  # of the rows before the streak that were late and repeated another
    streak: int = stored("streak", 0)


class Replays:
    def __init__(self, ring: FingerprintRing, state: ReplayState) -> None:
        self.ring, self.state = ring, state
        if state.streak >= STREAK:  # an earlier run has reported it
            state.streak = 0

    def watch(self, batch: Batch, rows: Array) -> None:
        """`rows` are the batch's fingerprints."""
        state = self.state
        places = np.flatnonzero(rows) if state.rows < ALL_SAMPLED else sampled(rows)
        places = places[~np.isnan(batch.times[places])]
        places = places[first_at_each_time(rows[places], batch.times[places])]
        if not len(places):
            return
        times = np.append(-math.inf if state.latest is None else state.latest, batch.times[places])
        latest = np.maximum.accumulate(times)
        kinds = self.ring.look_up_and_add(rows[places])
        again = (times < latest)[1:] & ((kinds == index.REPEAT) | (kinds == index.REPEAT_OF_SHARED_ID))
        state.latest = float(latest[-1])
        if (start := self._streak_in(again)) is not None:
            log.warning(
                "%s, line %d: the time goes back over rows that have been learned, and the same rows come again. "
                "They are learned twice, since no column has a unique id for each row; --id names one",
                *(batch.source, batch.lines[places[max(start, 0)]]),
            )

    def _streak_in(self, again: Array) -> int | None:
        """Where the first streak that has now grown long starts. That may be before these rows."""
        state, found = self.state, None
        breaks = np.flatnonzero(~again)
        starts, ends = np.append(-state.streak, breaks + 1), np.append(breaks, len(again))
        for start in starts[(ends - starts >= STREAK) & (starts > -STREAK)].tolist()[:HISTORY]:
            if state.rows + start >= STREAK and self._share_after(again[: max(start, 0)]) < RARE:
                found = start
                break
        if len(breaks) and found is None and state.streak < STREAK:  # a replay is not what is usual
            state.share = self._share_after(again[: starts[-1]])
        state.rows += len(again)
        state.streak = len(again) - int(starts[-1])
        return found

    def _share_after(self, again: Array) -> float:
        recent = again[-HISTORY:]
        earlier = min(HISTORY - len(recent), self.state.rows)
        return float((self.state.share * earlier + recent.sum()) / max(earlier + len(recent), 1))


def first_at_each_time(rows: Array, times: Array) -> Array:
    """Equal rows count once in a run of rows with the same time, since a coarse log has many."""
    run_numbers = np.cumsum(np.diff(times, prepend=np.nan) != 0, dtype=np.uint64)
    _, firsts = np.unique(rows + run_numbers, return_index=True)
    return np.sort(firsts)


def sampled(rows: Array) -> Array:
    """The places of the sample's rows. It goes by value, so a row that comes twice is in it twice, or never."""
    return np.flatnonzero(rows >> U64(64 - SAMPLE_BITS) == 1)
