"""The impression log's event time, which rows with a wrong time must not move.

The clock is the latest time so far. A row that is more than `tolerance` ahead doesn't move it: the clock jumps only
when most of the last WINDOW rows are that far ahead, and then to their median. A row that is still that far ahead
WINDOW rows later is an outlier. If a jump proves wrong, because most rows stay far behind it, the clock goes back.
"""

import bisect
import statistics
from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import DataError
from onlinectr.native.jit import inline, kernel
from onlinectr.support.notes import stored

WINDOW = 256
FIRST_ROWS = 9  # whose median sets the clock
MOST_BEHIND = 100_000  # rows that take the clock back, however long ago it last jumped
LAST_GAP = 7 * 86400  # seconds: a jump up to this long is believed at a log's end, where no rows can confirm it
NEVER = -1e18  # a time before all others, which JSON can hold
UNITS = {86400: "day", 3600: "hour", 60: "minute"}


def too_coarse(source: str, unit: int, wait: float) -> DataError:
    return DataError(
        f"{source}: its times are only to the {UNITS[unit]}, which is coarser than the wait of {wait:g} s. "
        "Log finer times, or give a longer --wait"
    )


@inline
def median(times: Array) -> float:
    """The lower one. It is seldom needed, so it is found by counting."""
    least = np.inf
    for time in times:
        below = 0
        for other in times:
            below += other <= time
        if 2 * below >= len(times):
            least = min(least, time)
    return least


@kernel
def advance(
    times: Array, clocks: Array, tolerance: float, now: float, steady: int, behind: int
) -> tuple[int, int, bool]:
    """Set the clock after each of the last `len(clocks)` times. Returns the two counts, and whether it went back."""
    first, went_back = len(times) - len(clocks), False
    for row in range(first, len(times)):
        steady += 1
        if abs(times[row] - now) <= tolerance:
            now, behind = max(now, times[row]), max(behind - 1, 0)
        else:
            window, ahead, back = times[max(row + 1 - WINDOW, 0) : row + 1], 0, 0
            for time in window:
                ahead += time > now + tolerance
                back += time < now - tolerance
            behind += times[row] < now
            jumps = 2 * ahead > len(window) >= FIRST_ROWS
            returns = 2 * back > len(window) and behind >= min(steady / 2, MOST_BEHIND)
            if jumps or returns:
                now, steady, behind, went_back = median(window), 0, 0, went_back or returns
        clocks[row - first] = now
    return steady, behind, went_back


@dataclass
class LogClock:
    """Rows are numbered from 0, bad ones included."""

    now: float = stored("settled", NEVER)
    last: float = stored("last", NEVER)  # the last row's time
    unit: int = stored("unit", max(UNITS))  # that every time so far is a multiple of, or 0
    rows: int = stored("rows", 0)
    steps: int = stored("steps", 0)  # how often the time has changed
    steady: int = stored("steady", 0)  # rows since the last jump
    behind: int = stored("behind", 0)  # by how many the rows far behind the clock have lately outnumbered the others
    window: list[float] = stored("window", list)  # the last valid rows' times
    numbers: list[int] = stored("numbers", list)  # and their numbers
    outliers: list[int] = stored("outliers", list)  # the numbers of those that are still waiting

    def read(self, times: Array, valid: Array, tolerance: float) -> bool:
        """Take in the next rows, and return whether the clock went back."""
        rows = np.flatnonzero(valid)
        chain = np.concatenate([self.window, times[rows]])
        numbers = np.concatenate([np.array(self.numbers, np.int64), rows + self.rows])
        self.rows += len(times)
        if not len(rows):
            return False
        clocks = np.empty(len(rows))
        self.steady, self.behind, went_back = advance(chain, clocks, tolerance, self.now, self.steady, self.behind)
        if (judged := len(chain) - WINDOW) > 0:
            self.outliers += numbers[:judged][chain[:judged] > clocks[-judged:] + tolerance].tolist()
        self.now, self.window, self.numbers = float(clocks[-1]), chain[-WINDOW:].tolist(), numbers[-WINDOW:].tolist()
        return went_back

    def check_resolution(self, source: str, times: Array, wait: float) -> None:
        if self.unit > wait and len(times):
            self.unit = next((unit for unit in UNITS if unit <= self.unit and not (times % unit).any()), 0)
            self.steps += int(np.count_nonzero(np.diff(times, prepend=self.last)))
            self.last = float(times[-1])
            if self.unit > wait and 3 <= self.steps <= self.rows / 10:
                raise too_coarse(source, self.unit, wait)

    def outliers_among(self, first: int, times: Array, tolerance: float) -> Array:
        """A mask of the outliers among the rows from number `first` on, all earlier rows having been released."""
        del self.outliers[: bisect.bisect_left(self.outliers, first)]
        mask = times > self.now + tolerance  # which adds those that the clock has come back from
        mask[max(self.numbers[0] - first, 0) if self.numbers else 0 :] = False
        mask[np.array(self.outliers[: bisect.bisect_left(self.outliers, first + len(times))], np.int64) - first] = True
        return mask

    def end(self) -> None:
        """The log has no more rows."""
        if self.now == NEVER and self.window:
            self.now = statistics.median_low(self.window)
        for time in sorted(self.window):
            if self.now < time <= self.now + LAST_GAP:
                self.now = time
