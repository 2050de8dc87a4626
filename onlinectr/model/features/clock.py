"""The model's clock, which gives each row its age: how far its time is from that of the last rows learned.

The clock shows the median time of the last block of rows, so a few wrong timestamps don't move it. It follows a leap,
forward or back, only once many blocks in a row have confirmed it. A log without a time column is clocked in rows.

A row without a time is taken to come halfway through the `--horizon`.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.replay import Run, call
from onlinectr.options.declare import Span
from onlinectr.support.records import as_numbers, record_type

BLOCK = 15  # rows
LEAP_SECONDS, LEAP_SHARE = 2 * 86_400.0, 0.25  # a leap is longer than the first, and than this share of the log so far
LEAP_BLOCKS = 32  # that confirm a leap
USUAL_STEPS = 16  # a row that is further ahead than so many steps of the clock is learned as of the clock's time
DEFAULT_HORIZON, LONGEST_DEFAULT = 0.15, 2**22  # as a share of the rows learned, and in rows

CLOCK = record_type(
    np.float64,
    "now",  # in seconds since 1970, or 0 until the first block is complete
    "latest",  # the greatest `now` since the last leap
    "elapsed",  # the clock's reading: the seconds, or the rows, that the log has covered
    "step",  # the moving average of the steps by which `latest` has advanced
    "rows",  # that have been learned
    "waiting",  # the number of rows in the incomplete block
    "leaping",  # for how many blocks in a row the median has been a leap away
)


class Timing(NamedTuple):
    """When some rows come, as float32 arrays in the clock's unit."""

    ages: Array
    scored_at: Array  # the clock's reading plus the row's age
    learned_at: Array  # the same, unless the row's time is doubtful: then just the reading


class Clock:
    def __init__(self, timed: bool, horizon: Span | None) -> None:
        self.timed = timed
        self.horizon = (float(horizon.rows), float(horizon.seconds)) if horizon else (math.inf, math.inf)
        self.state = np.zeros(1, CLOCK)
        self.block = np.zeros(BLOCK)  # the times of the incomplete block, in rising order

    @property
    def now(self) -> float:
        return float(self.state["now"][0])

    @property
    def elapsed(self) -> float:
        return float(self.state["elapsed"][0])

    def default_age(self) -> float:
        """That of a row without a time."""
        return float(self.timing(np.full(1, np.nan), np.zeros(1, np.float32)).ages[0])

    def timing(self, times: Array, weights: Array, run: Run = call) -> Timing:
        """Each row of a weight above 0 then advances the clock."""
        timing = Timing(*np.empty((3, len(times)), np.float32))
        run(keep_time, self.state, self.block, self.timed, self.horizon, times, weights, timing)
        return timing

    def rewind(self) -> None:
        """Prepare for times that start again from the log's beginning."""
        self.state["now"] = 0
        self.state["waiting"] = 0

    def restore_block(self, saved: Array | None) -> None:
        """The block has the times of rows, so it is training state. Without it, those rows count as of now."""
        self.block[:] = self.now if saved is None else saved

    def arrays(self) -> dict[str, Array]:
        return {"time": as_numbers(self.state)}


@inline
def default_age(state: Array, horizon: tuple[float, float]) -> float:
    clock = state[0]
    rows, seconds = horizon
    if seconds < math.inf:
        return seconds / 2
    if rows == math.inf:
        rows = min(DEFAULT_HORIZON * clock.rows, LONGEST_DEFAULT)
    return rows / 2 * clock.elapsed / max(clock.rows, 1.0)


@inline
def move_to(state: Array, median: float) -> None:
    """Set the clock to a block's median time, unless that is a leap which is not yet confirmed."""
    clock = state[0]
    step = median - clock.latest
    longest_step = max(LEAP_SECONDS, LEAP_SHARE * clock.elapsed)
    if clock.now == 0:
        clock.latest = median
    elif abs(step) > longest_step:
        clock.leaping += 1
        if clock.leaping < LEAP_BLOCKS:
            return
        clock.elapsed += longest_step if step > 0 else 0.0
        clock.latest = median
    elif step > 0:
        clock.elapsed += step
        clock.step += (step - clock.step) / 8
        clock.latest = median
    clock.now = median
    clock.leaping = 0


@inline
def add_time(state: Array, block: Array, time: float) -> None:
    clock = state[0]
    at = max(min(I64(clock.waiting), BLOCK - 1), 0)
    while at > 0 and block[U64(at - 1)] > time:
        block[U64(at)] = block[U64(at - 1)]
        at -= 1
    block[U64(at)] = time
    clock.waiting += 1
    if clock.waiting >= BLOCK:
        move_to(state, block[BLOCK // 2])
        clock.waiting = 0


@kernel
def keep_time(
    state: Array, block: Array, timed: bool, horizon: tuple[float, float], times: Array, weights: Array, out: Timing
) -> None:
    clock = state[0]
    for r in range(len(times)):
        has_time = timed and not math.isnan(times[r])
        ahead = times[r] - clock.now if has_time and clock.now != 0 else math.nan
        age = default_age(state, horizon) if math.isnan(ahead) else abs(ahead)
        out.ages[r] = age
        out.scored_at[r] = clock.elapsed + age
        out.learned_at[r] = clock.elapsed + (age if 0 < ahead < USUAL_STEPS * clock.step else 0.0)
        if weights[r] > 0:
            clock.rows += 1
            if has_time:
                add_time(state, block, times[r])
            elif not timed:
                clock.elapsed += 1
