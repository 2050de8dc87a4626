"""Times that a log splits into two columns, a date and a time of day, as the W3C extended log format does."""

from onlinectr.batch import Array
from onlinectr.logs.encoding.durations import read_time_of_day
from onlinectr.logs.encoding.encoder import cell_bounds, same_text
from onlinectr.logs.encoding.times import read_time
from onlinectr.logs.encoding.values import INVALID
from onlinectr.native.jit import kernel


@kernel
def join_times(data: Array, starts: Array, ends: Array, dates: int, clocks: int, style: int, times: Array) -> None:
    """Fill in the `times` of the rows that have both parts. On entry they are NaN, or dates that strptime parsed."""
    day, known, known_size = 0.0, 0, -1
    for row in range(len(times)):
        start, end = cell_bounds(starts, ends, row, dates)
        if times[row] == times[row]:
            day, known_size = times[row], -1
        elif end - start != known_size or not same_text(data, start, known, known_size):  # dates repeat
            day = read_time(data, start, end, style, True)
            known, known_size = start, end - start
        start, end = cell_bounds(starts, ends, row, clocks)
        time = day + read_time_of_day(data, start, end)
        if time < INVALID and day % 86400 == 0:
            times[row] = time
