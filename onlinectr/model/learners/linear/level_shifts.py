"""Sudden shifts in the click rate of all traffic, such as a burst of clicks, a holiday or a change in tracking.

Two CUSUM tests (Page 1954) watch AdPredictor's residuals. When one fires, a new level begins: an offset to every logit,
which is estimated from the rows since the shift. It explains those rows, so they do nothing to the lasting weights.

A rate that always swings is left to the passing parts (`head/passing.py`). So the tests look only for
shifts that are several times as large as the log's usual swings.

A level is kept within the change in the plain click rate, or it and the weights could drift apart without end.

Most shifts pass. A prediction starts from the current level, and returns with the row's age to the lasting one:

    forecast = lasting + (level - lasting) / (1 + (age / half-life)^4)

The longer a level has held, the longer is its half-life, and the larger is the share of it that counts as lasting.
"""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline
from onlinectr.support.records import as_numbers, record_type

BLOCK = 16  # rows between tests
LEAST_SIZE, SWINGS = 0.6, 5.0  # of the shift that the tests look for: in logits, and in usual swings
THRESHOLD = 12.0  # nats
LIMIT = 12.0  # of a level
# The greatest precision of a level that isn't lasting. It goes by about so many clicks, and so moves back sooner than
# the weights can.
MEMORY = 200.0
NEGLIGIBLE = 0.1  # a level that comes so near to 0 has ended
LEEWAY = 1.5  # the greatest level, over the change in the logit of the plain click rate
# The usual swings are measured in windows of rows. Each has this much variance, which is about its number of clicks,
# and this share of the log so far.
WINDOW_VARIANCE, WINDOW_SHARE = 30.0, 0.004
FIRST_WINDOWS, MOST_WINDOWS = 4, 40  # that come before the first test, and that the swings are a mean of
HALF_LIFE_SECONDS = 9000.0  # a level's half-life is the geometric mean of this and the time that it has held
LASTING_SECONDS = 2.2 * 86_400  # a level that has held this long is half lasting: a weekend is not quite enough
LASTING_TIMED, LASTING_UNTIMED = 0.3, 0.06  # and so is one that has held for this share of the log's rows

LEVEL = record_type(
    np.float64,
    "level",  # the current offset
    "precision",  # of that estimate; 0 while no shift is in progress
    "lasting",
    "lasting_before",  # as it was when the current level began
    "half_life",
    "start_time",  # the clock's reading when the current level began
    "start_row",
    "rows",  # learned so far
    "windows",  # how many there have been
    "dispersion",  # the rows' squared residuals over their variance: above 1 where rows are heavy
    "swing",  # the variance, beyond chance, of a window's click rate around the predictions, in logits
    "size",  # of the shift that the tests look for
    "allowance",  # the CUSUM's allowance: e^size - 1 - size for each unit of variance
)
# Sums over a run of rows. `expected` is that of the predictions, `variance` that of p (1 - p), and `squares` that of
# the squared residuals.
RUN = record_type(
    np.float64, "weight", "clicks", "expected", "variance", "squares", "evidence", "start_time", "start_row"
)
# The runs: the incomplete block and window, the rows that speak for a rise and for a fall, the latest rows of the
# current level, and all rows that had no level.
OPEN_BLOCK, OPEN_WINDOW, RISE, FALL, SHIFTED, UNSHIFTED = range(6)


class LevelShifts:
    def __init__(self) -> None:
        self.state = np.zeros(1, LEVEL)
        self.runs = np.zeros(UNSHIFTED + 1, RUN)

    def export(self) -> dict[str, float]:
        return {name: float(self.state[name][0]) for name in ("level", "lasting", "half_life")}

    def arrays(self) -> dict[str, Array]:
        return {"level": as_numbers(self.state), "level_runs": as_numbers(self.runs)}


@inline
def forecast(state: Array, age: float) -> np.float32:
    """The level that a row of this age is expected to meet."""
    own = state[0]
    if own.half_life == 0:
        return np.float32(own.lasting)
    half_lives = age / own.half_life
    return np.float32(own.lasting + (own.level - own.lasting) / (1 + half_lives**4))


@inline
def restart(runs: Array, which: int, time: float, row: float) -> None:
    run = runs[which]
    run.weight = run.clicks = run.expected = run.variance = run.squares = run.evidence = 0
    run.start_time = time
    run.start_row = row


@inline
def add_run(runs: Array, which: int, source: int, kept: float) -> None:
    """Add one run to another, whose sums are first multiplied by `kept`."""
    run, more = runs[which], runs[source]
    run.weight = kept * run.weight + more.weight
    run.clicks = kept * run.clicks + more.clicks
    run.expected = kept * run.expected + more.expected
    run.variance = kept * run.variance + more.variance
    run.squares = kept * run.squares + more.squares


@inline
def log_odds(clicks: float, weight: float, smoothing: float) -> float:
    return math.log((clicks + smoothing) / (max(weight - clicks, 0.0) + smoothing))


@inline
def end_window(state: Array, runs: Array) -> None:
    """Update the usual swing and the dispersion, and from them the size of shift to look for."""
    own, window = state[0], runs[OPEN_WINDOW]
    residual = window.clicks - window.expected
    by_chance = window.squares / window.variance**2
    swing = (residual / window.variance) ** 2 - by_chance
    dispersion = window.squares / window.variance
    if own.windows >= FIRST_WINDOWS:  # capped at about three standard deviations, so that a shift isn't usual
        swing = min(swing, 9 * max(own.swing, 0.0) + 8 * own.dispersion / window.variance)
        dispersion = min(dispersion, 3 * max(own.dispersion, 1.0))
    own.windows += 1
    own.swing += (swing - own.swing) / min(own.windows, MOST_WINDOWS)
    own.dispersion += (dispersion - own.dispersion) / min(own.windows, MOST_WINDOWS)
    own.size = min(max(LEAST_SIZE, SWINGS * math.sqrt(max(own.swing, 0.0))), LIMIT)
    own.allowance = math.exp(own.size) - 1 - own.size


@inline
def begin_level(state: Array, runs: Array, which: int, dispersion: float) -> None:
    """The run's log-odds ratio of clicks to expected clicks is a first estimate of the shift."""
    own, run = state[0], runs[which]
    own.level += log_odds(run.clicks, run.weight, dispersion) - log_odds(run.expected, run.weight, dispersion)
    information = run.clicks * (1 - run.clicks / run.weight) / dispersion
    own.precision = 1 + information / 4  # the run counts for less, since it was selected for being extreme
    own.lasting_before = own.lasting
    own.start_time = run.start_time
    own.start_row = run.start_row
    add_run(runs, SHIFTED, which, 0.0)


@inline
def bound_level(state: Array, runs: Array, dispersion: float) -> None:
    """Keep the level within what the plain click rate shows, and end a shift that has come to nothing."""
    own, shifted, unshifted = state[0], runs[SHIFTED], runs[UNSHIFTED]
    change = log_odds(shifted.clicks, shifted.weight, dispersion) - log_odds(unshifted.clicks, unshifted.weight, 1.0)
    bound = max(-LIMIT, min(LEEWAY * change, LIMIT))
    own.level = max(min(bound, 0.0), min(own.level, max(bound, 0.0)))
    if abs(own.level) < NEGLIGIBLE:
        own.level = own.lasting = own.precision = own.half_life = 0


@inline
def update_forecast(state: Array, time: float, timed: bool) -> None:
    """Set the half-life and the lasting level by how long the current level has held."""
    own = state[0]
    held = max(time - own.start_time, 0.0)
    share_of_log = 1 - own.start_row / own.rows
    if timed:
        own.half_life = math.sqrt(HALF_LIFE_SECONDS * held)
        maturity = max(held / LASTING_SECONDS, share_of_log / LASTING_TIMED)
    else:
        own.half_life = held / 2
        maturity = share_of_log / LASTING_UNTIMED
    lasting_share = 1 - 1 / (1 + maturity * maturity * maturity * maturity)
    own.lasting = own.lasting_before + lasting_share * (own.level - own.lasting_before)
    own.precision = min(own.precision, MEMORY * (1 + maturity * maturity))


@inline
def end_block(state: Array, runs: Array, time: float, timed: bool) -> None:
    """Let a level in progress follow the block's residuals, and then add them to the window and to both tests."""
    own, block = state[0], runs[OPEN_BLOCK]
    residual = block.clicks - block.expected
    dispersion = max(own.dispersion, 1.0)
    if own.precision > 0:
        own.precision += block.variance / dispersion
        own.level += max(-1.0, min(residual / dispersion / own.precision, 1.0))
        add_run(runs, SHIFTED, OPEN_BLOCK, 1 - min(block.variance / dispersion / MEMORY, 1.0))
    else:
        add_run(runs, UNSHIFTED, OPEN_BLOCK, 1.0)
    for which in range(OPEN_WINDOW, FALL + 1):
        run = runs[which]
        add_run(runs, which, OPEN_BLOCK, 1.0)
        if which == OPEN_WINDOW:
            is_over = run.variance >= WINDOW_VARIANCE and own.rows - run.start_row >= WINDOW_SHARE * own.rows
            if is_over:
                end_window(state, runs)
        else:
            size = own.size if which == RISE else -own.size
            run.evidence += (size * residual - own.allowance * block.variance) / dispersion
            is_over = own.windows < FIRST_WINDOWS or not 0 < run.evidence <= THRESHOLD
            if own.windows >= FIRST_WINDOWS and run.evidence > THRESHOLD:
                begin_level(state, runs, which, dispersion)
        if is_over:
            restart(runs, which, time, own.rows)
    restart(runs, OPEN_BLOCK, time, own.rows)
    if own.precision > 0:
        bound_level(state, runs, dispersion)
    if own.precision > 0:
        update_forecast(state, time, timed)


@inline
def observe(state: Array, runs: Array, p: float, label: float, weight: float, time: float, timed: bool) -> None:
    """Take in a row that was predicted as p at the current level."""
    block = runs[OPEN_BLOCK]
    block.weight += weight
    block.clicks += weight * label
    block.expected += weight * p
    block.variance += weight * p * (np.float32(1) - p)
    block.squares += (weight * (label - p)) ** 2
    state[0].rows += 1
    if np.int64(state[0].rows) % BLOCK == 0:
        end_block(state, runs, time, timed)
