"""Hold-out schemes. Each gives the same split when it routes the same log again."""

import datetime
import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import DataError, Restart
from onlinectr.options.running import Validation
from onlinectr.support.routing import Routed, Status
from onlinectr.support.spool import Spool
from onlinectr.support.wording import counted

EPOCH = datetime.date(1970, 1, 1)
PREVIEW_ROWS = 100_000  # read before anything is learned, to find a shuffled log's first day


def date_of(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


def days_of(routed: Routed) -> Array:
    """Each row's day since 1970; NaN for a bad row or one without a time."""
    days = np.floor(routed.batch.times / 86_400)
    days[list(routed.batch.faults)] = np.nan
    return days


class Holdout:
    """Holds out no row."""

    def route(self, stream: Iterator[Routed]) -> Iterator[Routed]:
        return stream

    def describe(self) -> dict[str, str | None]:
        return {"day": None}


class DayHoldout(Holdout):
    """Earlier days train, one day is held out, and later days and undated rows are left alone."""

    def __init__(self, day: int | datetime.date, rereadable: bool) -> None:
        self.asked = day
        self.rereadable = rereadable
        self.day = (day - EPOCH).days if isinstance(day, datetime.date) else np.inf
        self.seen: set[float] = set()

    def route(self, stream: Iterator[Routed]) -> Iterator[Routed]:
        if isinstance(self.asked, int) and self.day == np.inf:
            stream = self.counting_days(stream, self.asked - 1)
        for routed in stream:
            days = days_of(routed)
            changes = days[np.diff(days, prepend=np.nan) != 0]
            self.seen.update(np.unique(changes[~np.isnan(changes)]))
            if (days < self.day).all():
                yield routed
            else:
                yield routed.divert(days == self.day, Status.HELD_OUT).divert(~(days < self.day), Status.SKIPPED)
        if self.day not in self.seen:
            asked = f" ({date_of(self.day)})" if isinstance(self.asked, int) and self.seen else ""
            raise DataError(f"--holdout-day {self.asked}{asked} holds out no row: {self.days_seen()}")
        if self.day == min(self.seen):
            raise DataError(f"--holdout-day {self.asked} leaves no earlier day to train on: {self.days_seen()}")

    def counting_days(self, stream: Iterator[Routed], after: int) -> Iterator[Routed]:
        """Keep `self.day` at `after` days past the earliest, for as long as no row has been routed wrongly."""
        waiting: deque[Routed] = deque()
        rows, latest = 0, -np.inf
        for routed in stream:
            days = days_of(routed)
            moved = np.fmin.reduce(days, initial=np.inf) + after
            if moved < self.day:
                targets = np.fmin.accumulate(np.append(self.day, days + after))
                reached = np.fmax.accumulate(np.append(latest, days))
                late = (targets[1:] < targets[:-1]) & (targets[1:] <= reached[:-1])
                late[: max(PREVIEW_ROWS - rows, 0)] = False
                if late.any():
                    raise self.overturned(routed, int(late.argmax()), stream, after)
                self.day = moved
            rows, latest = rows + len(days), np.fmax.reduce(days, initial=latest)
            waiting.append(routed)
            while waiting and rows >= PREVIEW_ROWS:
                yield waiting.popleft()
        yield from waiting

    def overturned(self, routed: Routed, row: int, rest: Iterator[Routed], after: int) -> Restart:
        where = f"{routed.batch.source}, line {routed.batch.lines[row]}"
        found = f"{where}: {date_of(days_of(routed)[row])} is earlier than the day that was taken for day 1"
        unread = itertools.chain([routed], rest if self.rereadable else [])
        date = date_of(min(np.fmin.reduce(days_of(part), initial=np.inf) for part in unread) + after)
        message = f"{found}, and a pipe can't be read again; give the date instead, such as --holdout-day {date}"
        return Restart(message, f"{found}; starting again with {date} held out", {"holdout_day": date})

    def days_seen(self) -> str:
        dates = [date_of(day) for day in sorted(self.seen)]
        listed = ", ".join(dates if len(dates) <= 40 else [*dates[:20], "...", *dates[-20:]])
        return f"the log has {counted(len(dates), 'day')}: {listed}" if dates else "no row has a time"

    def describe(self) -> dict[str, str | None]:
        return {"day": date_of(self.day)}


class LastRows(Holdout):
    """The last valid rows are held out. Until their `total` is known, the newest wait in a spool."""

    def __init__(self, rows: int, total: int | None = None) -> None:
        self.rows = rows
        self.total = total

    def route(self, stream: Iterator[Routed]) -> Iterator[Routed]:
        passed = 0
        for routed in stream if self.total is not None else self.delayed(stream):
            valid = routed.count(Status.TRAINED)
            if self.total is not None and passed + valid > self.total - self.rows:
                ranks = passed + routed.mask(Status.TRAINED).cumsum()
                routed = routed.divert(ranks > self.total - self.rows, Status.HELD_OUT)
            passed += valid
            yield routed

    def delayed(self, stream: Iterator[Routed]) -> Iterator[Routed]:
        spool: Spool[Routed] = Spool()
        ends: deque[int] = deque()
        total = 0
        for routed in stream:
            total += routed.count(Status.TRAINED)
            spool.push(routed)
            ends.append(total)
            while total - ends[0] >= self.rows:
                ends.popleft()
                yield spool.pop()
        if 0 < total <= self.rows:
            raise DataError(f"--holdout-last {self.rows} leaves nothing to train on: the log has {total:,} usable rows")
        self.total = total
        while spool:
            yield spool.pop()


def holdout_for(options: Validation, rereadable: bool) -> Holdout:
    if options.holdout_day:
        return DayHoldout(options.holdout_day, rereadable)
    return LastRows(options.holdout_last) if options.holdout_last else Holdout()
