"""Labels impressions from a separate click log, once their wait is over in event time (not wall-clock time)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from onlinectr.batch import Array, Batch, Fault
from onlinectr.errors import DataError
from onlinectr.join.journal import Waiting
from onlinectr.join.matching import DISORDER, STALE, Events, Matcher
from onlinectr.notes import stored
from onlinectr.spool import Spool

UNITS = {86400: "day", 3600: "hour", 60: "minute"}
NEVER = -1e18  # a time before all others, which JSON can hold

OUT_OF_ORDER = "its time is over an hour behind the rows before it, too far to find its click; sort the log by time"


def too_coarse(source: str, unit: int, wait: float) -> DataError:
    return DataError(
        f"{source}: its times are only to the {UNITS[unit]}, which is coarser than the wait of {wait:g} s. "
        "Log finer times, or give a longer --wait"
    )


@dataclass
class LogClock:
    """The impression log's event time: the latest so far, ignoring a row that is far ahead of the next one."""

    settled: float = stored("settled", NEVER)
    last: float = stored("last", NEVER)
    unit: int = stored("unit", max(UNITS))  # that every time so far is a multiple of, or 0
    rows: int = stored("rows", 0)
    steps: int = stored("steps", 0)  # how often the time has changed

    @property
    def now(self) -> float:
        return max(self.settled, self.last)

    def read(self, source: str, times: Array, wait: float) -> None:
        chain = np.concatenate(([self.last], times))
        plausible = chain[:-1][chain[:-1] <= chain[1:] + wait + DISORDER]
        self.settled, self.last = float(plausible.max(initial=self.settled)), float(chain[-1])
        if self.unit > wait:
            self.unit = next((unit for unit in UNITS if unit <= self.unit and not (times % unit).any()), 0)
            self.rows, self.steps = self.rows + len(times), self.steps + int(np.count_nonzero(np.diff(chain)))
            if self.unit > wait and 3 <= self.steps <= self.rows / 10:
                raise too_coarse(source, self.unit, wait)


class Join:
    """The windowed join. `impressions` and `clicks` return their log's next rows, or None if there are none for now.

    `all_clicks` says whether None means the click log's end, rather than that it is missing or being rotated.
    """

    def __init__(
        self,
        impressions: Callable[[], Waiting | None],
        clicks: Callable[[], Events | None],
        all_clicks: Callable[[], bool],
        queue: Spool[Waiting],
        wait: float,
    ) -> None:
        self.impressions, self.clicks, self.all_clicks = impressions, clicks, all_clicks
        self.queue, self.wait = queue, wait
        self.matcher, self.clock = Matcher(wait), LogClock()
        self.head: Waiting | None = None  # the oldest waiting batch, out of the queue
        self.taken = 0  # rows of `head` that have been released
        self.waiting = 0

    def next_batch(self) -> Batch | None:
        """The next impressions whose wait is over, with their labels."""
        while not (due := self.count_due(self.clock.now)):
            if (item := self.impressions()) is None:
                self.catch_up(self.clock.now)
                return None
            batch, keys = item
            self.clock.read(batch.source, batch.times[keys != 0], self.wait)
            self.queue.push(item)
            self.waiting += len(batch)
        return self.release(due)

    def next_pending(self) -> Batch | None:
        """Once both logs have ended: the next impressions that were still waiting."""
        if due := self.count_due(math.inf):
            return self.release(due)
        self.catch_up(math.inf)
        return None

    def count_due(self, now: float) -> int:
        """How many of the head's rows are past their deadline. A row dated after `now` doesn't block the others."""
        if self.head is None:
            if not self.queue:
                return 0
            self.head = self.queue.pop()
        times = self.head[0].times[self.taken :]
        early = (times + self.wait >= now) & (times <= now)
        return int(early.argmax()) if early.any() else len(times)

    def release(self, rows: int) -> Batch | None:
        assert self.head
        (batch, keys), start = self.head, self.taken
        labels = self.label(Events(keys[start : start + rows], batch.times[start : start + rows]), self.clock.now)
        self.taken, self.waiting = start + len(labels), self.waiting - len(labels)
        if self.taken == len(batch):
            self.head, self.taken = None, 0
        batch = batch[start : start + len(labels)]
        stale = {
            row: Fault(int(batch.lines[row]), OUT_OF_ORDER, b"") for row in np.flatnonzero(labels == STALE).tolist()
        }
        return replace(batch, labels=labels.clip(0), faults=batch.faults | stale) if len(labels) else None

    def catch_up(self, now: float) -> None:
        """Insert the clicks so far, so that late ones are counted even while no impression is due."""
        self.label(Events(np.zeros(1, np.uint64), np.array([now])), now)

    def label(self, shown: Events, now: float) -> Array:
        parts, ended = [], False
        while True:
            parts.append(self.matcher.label(shown, now, ended))
            if not len((shown := shown.after(len(parts[-1]))).keys):
                break
            if (clicks := self.clicks()) is not None:
                self.matcher.clicks = clicks
            elif not (ended := self.all_clicks()):
                break
        return np.concatenate(parts)
