"""The kernel of the change detector: three CUSUM tests (Page 1954) of the click rate, run side by side.

The tests are for a dead click feed, a fall and a rise. Each adds up the Poisson log-likelihood ratio, its "evidence",
of a changed click rate against the usual one. A test is calm while its evidence is low, and suspicious above that.
`changes.py` then reviews it, and may make it likely or proved. It ends when its evidence falls well below its peak.

Rows are judged in cells of a few expected clicks, whose bounds don't depend on how the rows are cut into batches. The
usual rate is not updated while any test is suspicious.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.noise.traffic import ClickRows, clear, count_rows, count_runs, scale_counts
from onlinectr.native.jit import I64, U64, inline, kernel

TESTS = 3
DEAD, FALL, RISE = range(TESTS)  # the tests, and their tables of traffic
USUAL = TESTS  # the table of the rows under no suspicion
CALM, SUSPICIOUS, LIKELY, PROVED = range(4)  # a test's status
NOTHING, REVIEW, ENDED, LASTED = range(4)  # a test's event, for `changes.py` to handle

# The totals up to a point in the log, and the time there.
TOTALS = np.dtype([("row", np.float64), ("time", np.float64), ("clicks", np.float64), ("trials", np.float64)])
STATE = np.dtype(
    [
        ("now", TOTALS),
        ("cell", TOTALS),  # where the current cell began
        ("usual", TOTALS),  # decayed clicks and trials of the rows under no suspicion
        ("recent", TOTALS),  # the same with a short memory, of all rows but those of a suspected outage
        ("block", TOTALS),  # where the current block began: blocks are for measuring the dispersion
        ("last_rate", np.float64),  # the click rate of the block before
        ("blocks", np.float64),
        ("dispersion", np.float64),  # the variance of a block's clicks over that of a Poisson count, less 1
        ("last_time", np.float64),  # of the row that ended the cell before
        ("most_in_doubt", np.float64),  # rows, after which the test for a dead feed must decide
    ]
)
TEST = np.dtype(
    [
        ("per_click", np.float64),  # evidence = per_click * clicks + per_expected * expected clicks
        ("per_expected", np.float64),
        ("suspicion", np.float64),  # the evidence at which the test becomes suspicious
        ("review", np.float64),  # the evidence at which it is next reviewed
        ("most_rows", np.float64),  # the user's limit on how long a change may go on, or AUTOMATIC
        ("most_seconds", np.float64),
        ("evidence", np.float64),
        ("peak", np.float64),  # the most evidence since `start`
        ("start", TOTALS),  # where the evidence was last 0
        ("stop", TOTALS),  # where it was at its peak
        ("since", np.float64),  # the row at which the test became suspicious
        ("rate", np.float64),  # the usual click rate, as of `start`
        ("scale", np.float64),  # how much more evidence is needed, in a log that is more erratic than chance
        ("expected_rate", np.float64),  # the click rate that the suspect rows' traffic should have
        ("status", np.int64),
        ("event", np.int64),
        ("flagging", np.int64),  # whether the rows that go by are flagged as noise
    ]
)
AUTOMATIC = -1.0

CELL_CLICKS = 3.0  # the clicks expected in a cell
BURST_CELL_CLICKS = 20.0  # a cell ends early with so many, so that a burst of clicks is seen at once
MOST_CELL_CLICKS = 5.0  # a cell with a heavy row counts for no more, so that one row is never proof
FIRST_CELL_TRIALS = 32.0  # the size of a cell until the usual rate is known
FEWEST_CLICKS = 30.0  # on which the usual rate must rest before any test begins
USUAL_CLICKS, RECENT_CLICKS = 2000.0, 50.0  # the memories of the usual and the recent rate
HALF_LIFE = 50_000.0  # in clicks, of the usual traffic's table
BLOCK_CLICKS, BLOCKS = 64.0, 100.0  # the clicks expected in a block, and the dispersion's memory in blocks
ENDING = 25.0  # how far the evidence must fall below its peak for a change to end
FEWEST_ROWS = 400  # of a change, since one user's session can go without clicks for a hundred or two
BURST_CLICKS, BURST_RATIO = 100, 3  # a shorter rise must have so many clicks, and so many times the usual rate
LONGEST_SECONDS, LONGEST_ROWS = 2 * 86400.0, 1e7  # a longer change is the new normal; rows count without a time


class ChangeState(NamedTuple):
    """The arrays that `scan` updates."""

    states: Array  # one STATE
    tests: Array  # a TEST for DEAD, FALL and RISE
    tables: Array  # `traffic.COUNTS` by table, field and bucket
    samplers: Array  # a `traffic.SAMPLER` for the trials and one for the clicks, for each table
    runs: Array  # `traffic.RUNS` for each field


@inline
def copy_totals(source: Array, target: Array) -> None:
    """Assigning the whole record is slower: its one wide load must wait for the narrow stores just before it."""
    target["row"] = source["row"]
    target["time"] = source["time"]
    target["clicks"] = source["clicks"]
    target["trials"] = source["trials"]


@inline
def add_decayed(totals: Array, clicks: float, trials: float, memory: float) -> None:
    """Add to totals that remember about `memory` clicks. Rows without a click cause no decay."""
    kept = memory / (memory + clicks)
    totals["clicks"] = kept * totals["clicks"] + clicks
    totals["trials"] = kept * totals["trials"] + trials


@inline
def close_block(state: Array) -> None:
    """Measure the dispersion by the difference between neighbouring blocks, which a lasting change moves only once."""
    now, block = state["now"], state["block"]
    trials = now["trials"] - block["trials"]
    rate = (now["clicks"] - block["clicks"]) / trials
    last_rate = state["last_rate"]
    if rate > 0 and last_rate > 0:
        chi_squared = trials * (rate - last_rate) ** 2 / (rate + last_rate)
        excess = min(chi_squared, 15.0) - 1
        state["blocks"] = min(state["blocks"] + 1, BLOCKS)
        state["dispersion"] += (excess - state["dispersion"]) / (state["blocks"] + 4)
    state["last_rate"] = rate
    copy_totals(now, block)


@inline
def has_lasted(test: Array, is_outage: bool, now: Array, clicked: bool) -> bool:
    """Whether a change has gone on for so long that its rate should be taken as the usual one.

    Unless the user has set a limit, that is judged against the length of the log before it, and an outage can
    only end this way on a cell that has a click.
    """
    rows = now["row"] - test["since"]
    seconds = now["time"] - test["start"]["time"]
    if test["most_rows"] != AUTOMATIC:
        return rows > test["most_rows"] or seconds > test["most_seconds"]
    rows_before = test["start"]["row"]
    is_long = seconds > LONGEST_SECONDS or (now["time"] == 0 and rows > LONGEST_ROWS)
    if is_outage:
        return clicked and rows > 1e4 and (is_long or rows > rows_before)
    return rows > 2 * rows_before or (is_long and rows > 1e6)


@inline
def add_evidence(state: Array, test: Array, is_outage: bool, rate: float, clicks: float, trials: float) -> None:
    """Add a cell's log-likelihood ratio to a test, which may begin a new run of evidence, or become suspicious."""
    is_idle = test["evidence"] == 0 and test["status"] == CALM
    if is_idle:
        test["rate"] = rate
        if is_outage:  # the recent rate may be lower, as at night, and a dead feed must be far below that too
            test["rate"] = min(rate, state["recent"]["clicks"] / state["recent"]["trials"])
    expected = test["rate"] * trials
    gain = test["per_click"] * clicks + test["per_expected"] * expected
    if expected > MOST_CELL_CLICKS:
        gain *= MOST_CELL_CLICKS / expected
    if is_idle:
        if gain <= 0:
            return
        copy_totals(state["cell"], test["start"])
        test["peak"] = 0.0
        test["scale"] = 1.0 if is_outage else max(1.0, 0.8 * (1 + state["dispersion"]))
    test["evidence"] = max(test["evidence"] + gain, ending_evidence(test))
    if test["status"] == CALM and test["evidence"] > test["suspicion"]:
        test["status"] = SUSPICIOUS
        test["since"] = state["now"]["row"]


@inline
def ending_evidence(test: Array) -> float:
    """The evidence at which a change is over. A mere suspicion is also over at 0."""
    return test["peak"] - ENDING if test["status"] >= LIKELY else max(test["peak"] - ENDING, 0.0)


@inline
def follow_change(state: Array, tests: Array, kind: int, clicked: bool) -> None:
    """For a test that isn't calm: note the peak of its evidence, and raise any event."""
    test, now, is_outage = tests[kind], state["now"], kind == DEAD
    sure_until = test["stop"]["row"] if test["status"] == PROVED else test["since"]
    is_overdue = is_outage and now["row"] - sure_until > state["most_in_doubt"]
    if test["evidence"] <= ending_evidence(test) or is_overdue:
        if test["status"] == SUSPICIOUS:
            test["status"] = CALM
            test["evidence"] = 0.0
        else:
            test["event"] = ENDED
    elif (is_outage or tests[DEAD]["status"] == CALM) and has_lasted(test, is_outage, now, clicked):
        test["event"] = LASTED
    elif test["evidence"] >= test["peak"]:
        test["peak"] = test["evidence"]
        copy_totals(now, test["stop"])
        is_long = now["row"] - test["start"]["row"] >= FEWEST_ROWS
        if test["evidence"] > test["review"] * test["scale"] and (is_long or is_burst(test)):
            test["event"] = REVIEW


@inline
def is_burst(test: Array) -> bool:
    """Whether a rise has so many clicks that it is reviewed before it has `FEWEST_ROWS`."""
    clicks = test["stop"]["clicks"] - test["start"]["clicks"]
    expected = test["rate"] * (test["stop"]["trials"] - test["start"]["trials"])
    return clicks >= max(BURST_CLICKS, BURST_RATIO * expected)


@inline
def statuses_of(tests: Array) -> tuple[int, int, int]:
    return tests[DEAD]["status"], tests[FALL]["status"], tests[RISE]["status"]


@inline
def all_calm(statuses: tuple[int, int, int]) -> bool:
    return statuses[DEAD] == statuses[FALL] == statuses[RISE] == CALM


@inline
def any_event(tests: Array) -> bool:
    return not tests[DEAD]["event"] == tests[FALL]["event"] == tests[RISE]["event"] == NOTHING


@inline
def close_cell(state: Array, tests: Array) -> bool:
    """Give the cell's rows to each test, and update the usual rate. Say whether all were calm, and still are."""
    now, usual = state["now"], state["usual"]
    clicks = now["clicks"] - state["cell"]["clicks"]
    trials = now["trials"] - state["cell"]["trials"]
    is_calm = True
    if usual["clicks"] >= FEWEST_CLICKS:
        rate = usual["clicks"] / usual["trials"]
        for kind in range(TESTS):
            add_evidence(state, tests[kind], kind == DEAD, rate, clicks, trials)
            if tests[kind]["status"] != CALM:
                follow_change(state, tests, kind, clicks > 0)
                is_calm = False
    if is_calm:
        add_decayed(usual, clicks, trials, USUAL_CLICKS)
    if tests[DEAD]["status"] == CALM:
        add_decayed(state["recent"], clicks, trials, RECENT_CLICKS)
    block_trials = now["trials"] - state["block"]["trials"]
    if block_trials * usual["clicks"] > BLOCK_CLICKS * usual["trials"]:
        close_block(state)
    copy_totals(now, state["cell"])
    return is_calm


@inline
def cell_size(state: Array, tests: Array) -> tuple[float, float]:
    """The trials, and the clicks, at which the current cell is full."""
    usual = state["usual"]
    if tests[DEAD]["status"] != CALM:  # a single row, since the guard needs an outage's exact end
        return 0.0, 0.0
    if usual["clicks"] < FEWEST_CLICKS:
        return FIRST_CELL_TRIALS, np.inf
    return CELL_CLICKS * usual["trials"] / usual["clicks"], BURST_CELL_CLICKS


@inline
def fill_cell(state: Array, tests: Array, rows: ClickRows, start: int) -> tuple[int, bool]:
    """Add at least one row to the current cell. Give the next row, and whether the cell is full."""
    now, cell = state["now"], state["cell"]
    cell_trials, cell_clicks = cell_size(state, tests)
    most_trials, most_clicks = cell["trials"] + cell_trials, cell["clicks"] + cell_clicks
    clicks, trials = now["clicks"], now["trials"]
    row, is_full = start, False
    while row < len(rows.clicks) and not is_full:
        clicks += rows.clicks[U64(row)]
        trials += rows.trials[U64(row)]
        is_full = (trials >= most_trials) | (clicks >= most_clicks)
        row += 1
    now["row"] += row - start
    now["clicks"], now["trials"] = clicks, trials
    return row, is_full


@inline
def advance_clock(state: Array, time: float) -> None:
    """It takes two rows to move the clock, since one may have a wrong time."""
    if not np.isnan(time):
        state["now"]["time"] = max(state["now"]["time"], min(time, state["last_time"]))
        state["last_time"] = time


@inline
def is_flagging(tests: Array) -> bool:
    """Whether a change is noise and still going on, as it is while the evidence stays near its peak."""
    flagging = False
    for test in tests:
        flagging |= test["flagging"] != 0 and test["evidence"] > test["peak"] - 2 * test["suspicion"]
    return flagging


@inline
def run_tests(state: Array, tests: Array, rows: ClickRows, row: int, flags: Array) -> int:
    """Take in cells until a test has a new status or an event, or the usual table must decay. Give the next row."""
    statuses = statuses_of(tests)
    decay_at = (half_lives(state) + 1) * HALF_LIFE
    while row < len(flags):
        start = row
        row, is_full = fill_cell(state, tests, rows, start)
        if not all_calm(statuses) and is_flagging(tests):
            for flagged in range(start, row):
                flags[flagged] = True
        if is_full:
            if rows.trials[U64(row - 1)] > 0:
                advance_clock(state, rows.times[U64(row - 1)])
            is_calm = close_cell(state, tests)
            has_news = not is_calm and (statuses_of(tests) != statuses or any_event(tests))
            if has_news or state["now"]["clicks"] >= decay_at:
                break
    return row


@inline
def half_lives(state: Array) -> float:
    """How many times the table of the usual traffic should have been halved by now."""
    return state["cell"]["clicks"] // HALF_LIFE


@kernel
def scan(arrays: ChangeState, rows: ClickRows, row: int, flags: Array) -> int:
    """Take in rows from `row` on, until a test has an event. Give the next row. Noisy rows are set in `flags`."""
    state, tests = arrays.states[0], arrays.tests
    first = I64(state["now"]["row"]) - row
    while row < len(flags) and not any_event(tests):
        start, before, age = row, statuses_of(tests), half_lives(state)
        row = run_tests(state, tests, rows, start, flags)
        count_runs(arrays.runs, rows.hashes, first, start, row)
        for kind in range(len(arrays.tables)):
            table, samplers = arrays.tables[kind], arrays.samplers[kind]
            if all_calm(before) if kind == USUAL else before[kind] != CALM:
                count_rows(table, samplers, rows, first, start, row)
            elif kind != USUAL and tests[kind]["status"] != CALM:  # a new suspicion
                clear(table, samplers)
        if half_lives(state) > age:
            scale_counts(arrays.tables[USUAL], 0.5)
    return row
