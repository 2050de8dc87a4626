"""Labels impressions from a separate click log, once their wait is over in event time (not wall-clock time)."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch, Fault
from onlinectr.support.spool import Spool
from onlinectr.training.join.clock import LogClock
from onlinectr.training.join.journal import Waiting
from onlinectr.training.join.matching import DISORDER, STALE, Events, Matcher

BEHIND = "its time is over an hour behind the rows before it, too far to find its click; sort the log by time"
AHEAD = "its time is over an hour ahead of the rows after it; correct it, or sort the log by time"


class Join:
    """The windowed join. `impressions` and `clicks` return their log's next rows, or None if there are none for now.

    `all_clicks` says whether None means the click log's end, rather than that it is missing or being rotated.
    A join that is `guarded` pauses while its clicks don't match.
    """

    def __init__(
        self,
        impressions: Callable[[], Waiting | None],
        clicks: Callable[[], Events | None],
        all_clicks: Callable[[], bool],
        queue: Spool[Waiting],
        wait: float,
        guarded: bool,
    ) -> None:
        self.impressions, self.clicks, self.all_clicks = impressions, clicks, all_clicks
        self.queue, self.wait, self.tolerance, self.guarded = queue, wait, wait + DISORDER, guarded
        self.matcher, self.clock = Matcher(wait, guarded), LogClock()
        self.head: Waiting | None = None  # the oldest waiting batch, out of the queue
        self.taken = 0  # rows of `head` that have been released
        self.waiting = 0
        self.on_going_back: Callable[[], None] = lambda: None

    def next_batch(self) -> Batch | None:
        """The next impressions whose wait is over, with their labels. While the join is paused, they are pending."""
        while not len(outliers := self.due(self.clock.now)):
            if (item := self.impressions()) is None:
                self.catch_up(self.clock.now)
                return None
            batch, keys = item
            if self.clock.read(batch.times, keys != 0, self.tolerance):
                self.on_going_back()
            self.clock.check_resolution(batch.source, batch.times[keys != 0], self.wait)
            self.queue.push(item)
            self.waiting += len(batch)
        return self.release(outliers)

    def next_pending(self) -> Batch | None:
        """Once both logs have ended: the next impressions that were still waiting."""
        if len(outliers := self.due(math.inf)):
            return self.release(outliers)
        self.catch_up(math.inf)
        return None

    def waiting_rows(self) -> Iterator[Waiting]:
        rest = slice(self.taken, None)
        return itertools.chain([(self.head[0][rest], self.head[1][rest])] if self.head else [], self.queue)

    def due(self, now: float) -> Array:
        """For each of the head's next rows that need wait no longer, whether it is an outlier."""
        if self.head is None:
            if not self.queue:
                return np.empty(0, bool)
            self.head = self.queue.pop()
        times = np.where(self.head[1][self.taken :], self.head[0].times[self.taken :], -np.inf)
        outliers = self.clock.outliers_among(self.clock.rows - self.waiting, times, self.tolerance)
        early = (times + self.wait >= now) & ~outliers
        return outliers[: early.argmax()] if early.any() else outliers

    def release(self, outliers: Array) -> Batch | None:
        assert self.head
        (batch, keys), start, paused = self.head, self.taken, self.matcher.paused
        rows = slice(start, start + len(outliers))
        labels = self.label(Events(keys[rows] * ~outliers, batch.times[rows] * ~outliers), self.clock.now)
        self.taken, self.waiting = start + len(labels), self.waiting - len(labels)
        if self.taken == len(batch):
            self.head, self.taken = None, 0
        if not len(labels):
            return None
        batch = batch[start : start + len(labels)]
        faults = dict(batch.faults)
        for reason, mask in (BEHIND, labels == STALE), (AHEAD, outliers[: len(labels)]):
            faults |= {row: Fault(int(batch.lines[row]), reason, b"") for row in np.flatnonzero(mask).tolist()}
        return replace(batch, labels=labels.clip(0), faults=faults, pending=paused)

    def catch_up(self, now: float) -> None:
        """Insert the clicks so far, so that late ones are counted even while no impression is due."""
        self.label(Events(np.zeros(1, np.uint64), np.array([now])), now)

    def label(self, shown: Events, now: float) -> Array:
        """The labels of as many rows as the clicks so far decide, up to the row at which the join pauses or resumes."""
        parts, ended, paused = [], False, self.matcher.paused
        while True:
            parts.append(self.matcher.label(shown, now, ended))
            if not len((shown := shown.after(len(parts[-1]))).keys) or self.matcher.paused != paused:
                break
            if (clicks := self.clicks()) is not None:
                self.matcher.clicks = clicks
            elif not (ended := self.all_clicks()):
                break
        return np.concatenate(parts)
