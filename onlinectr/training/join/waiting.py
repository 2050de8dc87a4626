"""Rows that wait in their order until a join can decide them, by the log's own time and not the wall clock."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch, Fault
from onlinectr.support.spool import Spool
from onlinectr.training.join.join_keys import keyed
from onlinectr.training.join.journal import Journal, Waiting
from onlinectr.training.join.log_clock import LogClock
from onlinectr.training.join.matching import Events


class Feeds(NamedTuple):
    """A join's two logs. Each returns its next rows, or None if there are none for now."""

    impressions: Callable[[], Waiting | None]
    outcomes: Callable[[], Events | None]  # clicks or conversions
    all_outcomes: Callable[[], bool]  # whether None means that log's end, rather than that it is missing or rotating


class WaitingRows:
    """What the click join and the conversion join share. A row may be out of order by `tolerance` seconds."""

    outcome = "click"  # for messages

    def __init__(self, feeds: Feeds, queue: Spool[Waiting], wait: float, tolerance: float) -> None:
        self.feeds = feeds
        self.queue = queue
        self.wait = wait
        self.tolerance = tolerance
        self.clock = LogClock()
        self.head: Waiting | None = None  # the oldest waiting batch, out of the queue
        self.taken = 0  # rows of `head` that have been released
        self.waiting = 0
        self.rejected = 0  # bad rows of the outcomes' log
        self.on_going_back: Callable[[], None] = lambda: None

    def next_batch(self) -> Batch | None:
        """The next rows that need wait no longer."""
        while not len(outliers := self.due(self.clock.now)):
            if (item := self.feeds.impressions()) is None:
                self.catch_up(self.clock.now)
                return None
            batch, keys = item
            if self.clock.read(batch.times, keys != 0, self.tolerance):
                self.on_going_back()
            self.clock.check_resolution(batch.source, batch.times[keys != 0], self.wait)
            if self.head is None and not isinstance(self.queue, Journal):  # no checkpoint needs it on the disk
                self.head = item
            else:
                self.queue.push(item)
            self.waiting += len(batch)
        return self.release(outliers)

    def pending(self) -> Iterator[Batch]:
        """Once both logs have ended: the rows that were still waiting."""
        while len(outliers := self.due(math.inf)) and (batch := self.release(outliers)):
            yield replace(batch, pending=True)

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
        early = self.must_wait(times, now) & ~outliers
        return outliers[: early.argmax()] if early.any() else outliers

    def next_events(self, count: int) -> Events:
        """The keys and times of the head's next rows."""
        assert self.head
        batch, keys = self.head
        rows = slice(self.taken, self.taken + count)
        return Events(keys[rows], batch.times[rows])

    def take(self, count: int, bad: dict[str, Array]) -> Batch:
        """Remove the head's next rows. `bad` has a mask of them for each reason to reject a row."""
        assert self.head
        whole = self.head[0]
        batch = whole[self.taken : self.taken + count]
        self.taken += count
        self.waiting -= count
        if self.taken == len(whole):
            self.head, self.taken = None, 0
        faults = dict(batch.faults)
        for reason, mask in bad.items():
            faults |= {row: Fault(int(batch.lines[row]), reason, b"") for row in np.flatnonzero(mask).tolist()}
        return replace(batch, faults=faults)

    def keyed(self, batch: Batch, column: str) -> Waiting:
        return keyed(batch, column)

    def end(self) -> None:
        """The rows' log has ended."""
        self.clock.end()

    def must_wait(self, times: Array, now: float) -> Array:
        raise NotImplementedError

    def release(self, outliers: Array) -> Batch | None:
        """Take as many of the rows that are due as can be decided."""
        raise NotImplementedError

    def catch_up(self, now: float) -> None:
        """Read the outcomes so far, while no row is due."""
        raise NotImplementedError

    def why_waiting(self) -> str:
        """Why rows are left at the end of a log."""
        raise NotImplementedError

    def check(self, name: str) -> None:
        """At the end of a plain `fit`: fail if the outcomes' log, which has this name, would make the model wrong."""

    def follow(self) -> None:
        """Called each time that a live run asks for more rows."""

    def rewind(self) -> None:
        """Forget how far the logs' times have come."""

    def arrays(self, ended: bool = False) -> dict[str, Array]:
        """What a checkpoint needs beside the clock and the queue. If the logs have `ended`, a later run has others."""
        return {}

    def restore(self, arrays: dict[str, Array], same_logs: bool) -> None:
        """The reverse of `arrays`."""

    def summary(self, waiting: int, ended: bool) -> dict[str, Any]:
        raise NotImplementedError
