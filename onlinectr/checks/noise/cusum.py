"""The kernel of the change detector: three CUSUM tests (Page 1954) of the click rate, run side by side.

Each adds up the Poisson log-likelihood ratio of "clicks come at `ratio` times the usual rate" against "at `null` times
that rate". The usual rate stands still while any test is suspicious. Rows are judged in cells of a few expected clicks,
whose bounds depend on the rows alone.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.noise.traffic import count_rows, fade
from onlinectr.native.jit import inline, kernel

ROW, TIME, CLICKS, TRIALS = range(4)  # a mark: the totals up to a point in the log
MARK = np.float64, 4
DEAD, FALL, RISE = range(3)  # the tests; the table after theirs is that of the usual traffic
USUAL = 3
CALM, SUSPICIOUS, LIKELY, PROVED = range(4)
NOTHING, REVIEW, ENDED, LASTED = range(4)

STATE = np.dtype(
    [
        ("now", *MARK),
        ("cell", *MARK),  # where the current cell began
        ("usual", *MARK),  # decayed totals of the rows under no suspicion
        ("recent", *MARK),  # the same with a short memory, of all rows but those of a suspected outage
        ("block", *MARK),  # where the current block began
        ("last_rate", np.float64),  # that of the block before
        ("blocks", np.float64),
        ("dispersion", np.float64),  # the variance of a block's clicks over that of a Poisson count, less 1
        ("last_time", np.float64),
        ("most_in_doubt", np.float64),  # rows, after which the test for a dead feed must decide
    ]
)
TEST = np.dtype(
    [
        ("per_click", np.float64),  # evidence = per_click * clicks + per_expected * expected clicks
        ("per_expected", np.float64),
        ("suspicion", np.float64),  # the evidence at which the test becomes suspicious
        ("review", np.float64),  # and that at which it is next reviewed
        ("most_rows", np.float64),  # a stated limit on how long it may go on
        ("most_seconds", np.float64),
        ("evidence", np.float64),
        ("peak", np.float64),
        ("start", *MARK),
        ("stop", *MARK),  # at the peak
        ("since", np.float64),  # the row at which it became suspicious
        ("rate", np.float64),  # the usual rate that it tests against
        ("scale", np.float64),  # what the log's dispersion does to evidence
        ("expected_rate", np.float64),  # that of its own traffic, as of the last review
        ("status", np.int64),
        ("event", np.int64),
        ("flagging", np.int64),
    ]
)

CELL_CLICKS, MOST_CELL_CLICKS, FIRST_CELL_TRIALS = 3.0, 5.0, 32.0
FEWEST_CLICKS, USUAL_CLICKS, RECENT_CLICKS = 30.0, 2000.0, 50.0  # the clicks that the rates rest on
HALF_LIFE = 50_000.0  # in clicks, of the usual traffic's table
BLOCK_CLICKS, BLOCKS = 64.0, 100.0  # the dispersion is measured on blocks of this size, and rests on so many
ENDING = 25.0  # how far evidence must fall from its peak
FEWEST_ROWS = 400  # one user's session can go without clicks for a hundred or two
LONGEST_SECONDS, LONGEST_ROWS = 2 * 86400.0, 1e7
AUTOMATIC = -1.0


@inline
def copy_mark(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@inline
def remember(totals: Array, clicks: float, trials: float, memory: float) -> None:
    """Totals fade only with clicks, so that they keep their size while there are none."""
    kept = memory / (memory + clicks)
    totals[CLICKS], totals[TRIALS] = kept * totals[CLICKS] + clicks, kept * totals[TRIALS] + trials


@inline
def close_block(state: Array) -> None:
    """Measure the dispersion by the difference between neighbouring blocks, which a lasting change moves only once."""
    now, block = state["now"], state["block"]
    trials = now[TRIALS] - block[TRIALS]
    rate, last = (now[CLICKS] - block[CLICKS]) / trials, state["last_rate"]
    if rate > 0 and last > 0:
        state["blocks"] = min(state["blocks"] + 1, BLOCKS)
        excess = min(trials * (rate - last) ** 2 / (rate + last), 15.0) - 1
        state["dispersion"] += (excess - state["dispersion"]) / (state["blocks"] + 4)
    state["last_rate"] = rate
    copy_mark(now, block)


@inline
def has_lasted(test: Array, dead: bool, now: Array, clicked: bool) -> bool:
    """Whether a change has gone on for so long that it is the new normal. By default, no clicks at all never are."""
    rows, seconds, before = now[ROW] - test["since"], now[TIME] - test["start"][TIME], test["start"][ROW]
    if test["most_rows"] != AUTOMATIC:
        return rows > test["most_rows"] or seconds > test["most_seconds"]
    late = seconds > LONGEST_SECONDS or (now[TIME] == 0 and rows > LONGEST_ROWS)
    if dead:
        return clicked and rows > 1e4 and (late or rows > before)
    return rows > 2 * before or (late and rows > 1e6)


@inline
def close_cell(state: Array, tests: Array) -> bool:
    """Judge the cell's rows, and say whether any test has changed its status or has an event."""
    now, cell, usual, recent = state["now"], state["cell"], state["usual"], state["recent"]
    clicks, trials = now[CLICKS] - cell[CLICKS], now[TRIALS] - cell[TRIALS]
    changed, calm = False, True
    for at in range(len(tests) if usual[CLICKS] >= FEWEST_CLICKS else 0):
        test = tests[at]
        if idle := test["evidence"] == 0 and test["status"] == CALM:
            test["rate"] = usual[CLICKS] / usual[TRIALS]
            if at == DEAD:  # nights, and falls that have been learned, are no dead feed
                test["rate"] = min(test["rate"], recent[CLICKS] / recent[TRIALS])
        expected = test["rate"] * trials
        gain = test["per_click"] * clicks + test["per_expected"] * expected
        if expected > MOST_CELL_CLICKS:  # one heavy row is never proof
            gain *= MOST_CELL_CLICKS / expected
        if idle:
            if gain <= 0:
                continue
            copy_mark(cell, test["start"])
            test["peak"], test["scale"] = 0.0, 1.0 if at == DEAD else max(1.0, 0.8 * (1 + state["dispersion"]))
        floor = test["peak"] - ENDING if test["status"] >= LIKELY else max(test["peak"] - ENDING, 0.0)
        test["evidence"] = total = max(test["evidence"] + gain, floor)
        if test["status"] == CALM:
            if total <= test["suspicion"]:
                continue
            test["status"], test["since"], changed = SUSPICIOUS, now[ROW], True
        in_doubt = now[ROW] - (test["stop"][ROW] if test["status"] == PROVED else test["since"])
        if total <= floor or (at == DEAD and in_doubt > state["most_in_doubt"]):
            if test["status"] == SUSPICIOUS:
                test["status"], test["evidence"], changed = CALM, 0.0, True
            else:
                test["event"] = ENDED
        elif (at == DEAD or tests[DEAD]["status"] == CALM) and has_lasted(test, at == DEAD, now, clicks > 0):
            test["event"] = LASTED
        elif total >= test["peak"]:
            test["peak"] = total
            copy_mark(now, test["stop"])
            if total > test["review"] * test["scale"] and now[ROW] - test["start"][ROW] >= FEWEST_ROWS:
                test["event"] = REVIEW
        changed, calm = changed or test["event"] != NOTHING, False
    if calm:
        remember(usual, clicks, trials, USUAL_CLICKS)
    if tests[DEAD]["status"] == CALM:
        remember(recent, clicks, trials, RECENT_CLICKS)
    if (now[TRIALS] - state["block"][TRIALS]) * usual[CLICKS] > BLOCK_CLICKS * usual[TRIALS]:
        close_block(state)
    copy_mark(now, cell)
    return changed


@inline
def fill_cell(state: Array, rows: tuple[Array, ...], row: int, single: bool) -> tuple[int, bool]:
    """Add rows to the current cell. Give the next row, and whether the cell is full."""
    (_, clicks, trials, times), now, usual, start = rows, state["now"], state["usual"], row
    size = CELL_CLICKS * usual[TRIALS] / usual[CLICKS] if usual[CLICKS] >= FEWEST_CLICKS else FIRST_CELL_TRIALS
    clicked, tried, full = now[CLICKS], now[TRIALS], state["cell"][TRIALS] + size * (not single)
    while row < len(clicks) and (tried < full or row == start):
        clicked, tried, row = clicked + clicks[np.uint64(row)], tried + trials[np.uint64(row)], row + 1
    now[ROW], now[CLICKS], now[TRIALS], time = now[ROW] + row - start, clicked, tried, times[row - 1]
    if tried >= full and trials[row - 1] > 0 and time == time:  # it takes two rows to move the clock: one may be wild
        now[TIME], state["last_time"] = max(now[TIME], min(time, state["last_time"])), time
    return row, tried >= full


@kernel
def scan(
    states: Array, tests: Array, tables: Array, samplers: Array, rows: tuple[Array, ...], row: int, flags: Array
) -> int:
    """Take in rows from `row` on, until a test has an event. Give the next row."""
    state, event = states[0], False
    first = np.int64(state["now"][ROW]) - row
    while row < len(flags) and not event:
        statuses = tests[DEAD]["status"], tests[FALL]["status"], tests[RISE]["status"]
        start, age, changed, fades = row, state["cell"][CLICKS] // HALF_LIFE, False, False
        while row < len(flags) and not (changed or fades):
            # The guard needs a dead feed's bounds to the row.
            began, (row, full) = row, fill_cell(state, rows, row, statuses[DEAD] != CALM)
            for test in tests:
                if test["flagging"] and test["evidence"] > test["peak"] - 2 * test["suspicion"]:
                    for at in range(began, row):
                        flags[at] = True
            if full:
                changed, fades = close_cell(state, tests), state["now"][CLICKS] >= (age + 1) * HALF_LIFE
        for at in range(len(tables)):
            if at == USUAL:
                counted, kept = statuses[DEAD] + statuses[FALL] + statuses[RISE] == CALM, 0.5 if fades else 1.0
            else:
                counted, kept = statuses[at] != CALM, 0.0 if statuses[at] == CALM != tests[at]["status"] else 1.0
                event |= tests[at]["event"] != NOTHING
            if counted:
                count_rows(tables[at], samplers[at], rows, first, start, row)
            if kept < 1:
                fade(tables[at], samplers[at], kept)
    return row
