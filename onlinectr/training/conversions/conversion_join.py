"""The join of `--conversions` and `--converted-at`. It gives rows with their keys, and leaves the labels for later.

A row waits here only until its own time is confirmed, and the conversions' log has come as far as the row's tick. So a
log that is written late, or once a day, delays the learning but doesn't change it.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch, Fault, cells_of
from onlinectr.errors import DataError
from onlinectr.logs.encoding.one_column import numbers_in, times_in
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.encoding.values import INVALID, POINT
from onlinectr.support.spool import Spool
from onlinectr.support.wording import quoted
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.join.journal import Waiting
from onlinectr.training.join.matching import DISORDER, Events
from onlinectr.training.join.waiting import Feeds, WaitingRows

BEHIND = "its time is too far behind the rows before it for its conversion to be found; sort the log by time"
AHEAD = "its time is far ahead of the rows after it; correct it, or sort the log by time"
TOLERATED = 10  # conversions that are bad, or out of order
MOST_BAD, MOST_OUT_OF_ORDER = 0.01, 0.05  # of the conversions
NO_CONVERSION = np.uint64(4)  # a key that no conversion has
MIXER = np.uint64(0x9E3779B97F4A7C15)


class ConversionJoin(WaitingRows):
    outcome = "conversion"

    def __init__(self, feeds: Feeds, queue: Spool[Waiting], conversions: Conversions) -> None:
        super().__init__(feeds, queue, conversions.schedule.wait, conversions.tolerance)
        self.conversions = conversions
        self.tick = conversions.schedule.tick
        self.horizon = -math.inf  # the earliest time among the conversions that were read last
        self.released_until = -math.inf  # in this run
        self.read = 0
        self.out_of_order = 0  # conversions that were read after later rows had been released

    def must_wait(self, times: Array, now: float) -> Array:
        if now == math.inf:
            return np.zeros(len(times), bool)
        self.catch_up(min(times.max(), now))
        return (times > now) | (np.floor(times / self.tick) * self.tick > self.conversions.known_until)

    def catch_up(self, now: float) -> None:
        """Read a whole wait ahead if there is that much, which also gives held-out rows their final labels."""
        if self.head and self.waiting and now == self.clock.now:  # rows are held up, so later ones need nothing yet
            now = min(now, float(np.nanmax(self.head[0].times, initial=-math.inf)))
        arrivals = self.conversions.arrivals
        while min(self.horizon, arrivals.reach(now)) <= now + self.wait + DISORDER:
            if (events := self.feeds.outcomes()) is None:
                self.feeds.all_outcomes()  # so that a follower knows that it waits for them
                break
            if len(events.times):
                arrivals.add(events)
                self.horizon = events.times.min()
                self.read += len(events.times)
                self.out_of_order += int(np.count_nonzero(events.times < self.released_until - DISORDER))
        self.conversions.known_until = arrivals.reach(now)

    def release(self, outliers: Array) -> Batch | None:
        keys, times = self.next_events(len(outliers))
        usable = (keys != 0) & ~outliers
        ticks = np.where(usable, np.floor(times / self.tick) * self.tick, -np.inf)
        reached = np.maximum(np.maximum.accumulate(ticks), self.conversions.now)
        self.conversions.now = self.released_until = float(reached[-1])
        batch = self.take(len(keys), {BEHIND: usable & (times < reached - self.tolerance), AHEAD: outliers})
        return replace(batch, join_keys=keys)

    def why_waiting(self) -> str:
        return "the log of conversions ends before they begin"

    def check(self, name: str) -> None:
        if self.rejected > max(TOLERATED, MOST_BAD * (self.read + self.rejected)):
            raise DataError(f"{self.rejected:,} bad rows among {self.read + self.rejected:,} conversions are too many")
        if self.out_of_order > max(TOLERATED, MOST_OUT_OF_ORDER * self.read):
            raise DataError(
                f"{self.out_of_order:,} conversions in {name} come after ones that are over the wait later. It may be "
                "written newest first; a join needs it in the order of the conversions' times, or of the rows'"
            )

    def summary(self, waiting: int, ended: bool) -> dict[str, Any]:
        return {"conversions": {"rejected": self.rejected, "rows_ahead_of_conversions": waiting}}


class ColumnJoin(ConversionJoin):
    """`--converted-at`. The table is taken to have every conversion up to the latest time in either of its columns.

    Rows that are to be scored wait a whole window if they `look_ahead`, since only then is that time known.
    """

    def __init__(
        self, feeds: Feeds, queue: Spool[Waiting], conversions: Conversions, time_format: TimeFormat, look_ahead: bool
    ) -> None:
        super().__init__(feeds, queue, conversions)
        self.time_format = time_format
        self.lag = self.wait if look_ahead else 0.0

    def must_wait(self, times: Array, now: float) -> Array:
        self.catch_up(self.clock.now)
        return times + self.lag > now

    def catch_up(self, now: float) -> None:
        self.conversions.known_until = max(now, self.conversions.arrivals.reach(now))

    def end(self) -> None:
        super().end()
        self.lag = 0.0

    def why_waiting(self) -> str:
        return "their times are far ahead of the rest"

    def keyed(self, batch: Batch, column: str) -> Waiting:
        """The rows, with a key that is made from the time of their conversion. That conversion is added at once."""
        cells = cells_of(batch)
        if column not in cells.names:
            raise DataError(f"{batch.source} has no column {quoted(column)} for --converted-at")
        times = conversion_times(batch, column, self.time_format)
        faults = dict(batch.faults)
        for row in np.flatnonzero(((times == INVALID) | np.isnan(batch.times)) & batch.valid()).tolist():
            unreadable = f"{column}: {quoted(cells.cell(row, column))} is not a time"
            text = b",".join(cells.cell(row, name) for name in cells.names)
            faults[row] = Fault(
                int(batch.lines[row]), unreadable if times[row] == INVALID else "its time is empty", text
            )
        times[list(faults)] = np.nan
        converted = np.flatnonzero(~np.isnan(times))
        bits = times[converted].view(np.uint64)
        keys = np.full(len(batch), NO_CONVERSION)
        keys[converted] = mixed(bits)
        keys[list(faults)] = 0
        self.conversions.arrivals.add(Events(keys[converted], times[converted]))
        return replace(batch, faults=faults), keys


def mixed(bits: Array) -> Array:
    """A one-to-one hash, which spreads a time's few changing bits over the whole key."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * MIXER
    return bits ^ (bits >> np.uint64(32))


def conversion_times(batch: Batch, column: str, time_format: TimeFormat) -> Array:
    """NaN where there is none, which some tables write as 0 or -1, and INVALID for text that is no time."""
    cells = cells_of(batch)
    times = times_in(cells, column, time_format)
    odd = np.flatnonzero((times == INVALID) | (times <= 0))
    numbers = numbers_in(cells[odd], column, POINT)
    times[odd[(numbers == 0) | (numbers == -1) | (times[odd] == 0)]] = np.nan
    return times
