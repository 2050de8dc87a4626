from pathlib import Path

import numpy as np
import pytest

from bench.service import lines, without_clicks
from onlinectr.batch import Batch
from onlinectr.model import Model
from onlinectr.noise.guard import Guard
from onlinectr.options.config import Config
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.routing import Routed, Status
from onlinectr.schema import Schema


def clicks(*stretches):
    """Labels for stretches of so many rows at such a rate."""
    chance = np.random.default_rng(0)
    return np.concatenate([chance.random(rows) < rate for rows, rate in stretches]).astype(np.float32)


def skipped(labels, step=None, times=None, **given):
    """Which rows the guard skips. They come a second apart."""
    model = Model(Layout(), Schema("click", time="time"), Learning(bits=4))
    size, step = len(labels), step or len(labels)
    ones, nothing = np.ones(size, np.float32), np.empty((size, 0))
    times = np.arange(size, dtype=float) if times is None else times
    batch = Batch("log", np.arange(size), nothing, nothing, labels, ones, times)
    stream = (Routed.of(batch[at : at + step]) for at in range(0, size, step))
    guard = Guard.of(model, Config.parse({"guard": True, **given})).twin()
    return np.concatenate([one.mask(Status.SKIPPED) for one in guard.route(stream)])


@pytest.mark.parametrize("rate", [0.17, 0.005])
@pytest.mark.parametrize("left", [0, 0.02])
def test_it_skips_a_dead_feed_but_for_its_first_moments(rate, left):
    mask = skipped(clicks((100_000, rate), (60_000, left * rate), (100_000, rate)))
    first, last = np.flatnonzero(mask)[[0, -1]]
    assert 100_000 < first < 100_000 + 50 / rate and 160_000 <= last < 160_000 + 30 / rate
    assert mask[first:last].all()


def test_it_lets_be_a_healthy_feed_a_halved_one_and_one_that_never_had_clicks():
    assert not skipped(clicks((2_000_000, 0.17), (200_000, 0.085))).any()
    assert not skipped(clicks((2_000_000, 0.002))).any()
    assert not skipped(clicks((50_000, 0), (50_000, 0.1))).any()


@pytest.mark.parametrize(("given", "rows"), [({"longest_pause": "3000"}, 3000), ({"longest_pause": "1h"}, 3601)])
def test_a_collapse_is_learned_in_the_end(given, rows):
    assert skipped(clicks((20_000, 0.17), (100_000, 0.002)), **given).sum() == rows


def test_by_default_a_pause_is_no_longer_than_two_days_or_than_what_came_before():
    assert skipped(clicks((200_000, 0.17), (400_000, 0))).sum() == 2 * 86400 + 1
    assert 20_000 < skipped(clicks((20_000, 0.17), (400_000, 0))).sum() < 20_300


def test_shuffled_wild_or_sparse_times_end_no_pause():
    labels, seconds = clicks((200_000, 0.17), (20_000, 0), (1000, 0.17)), np.arange(221_000.0)
    shuffled, wild = np.random.default_rng(1).permutation(4 * seconds), np.where(seconds == 205_000, 1e9, seconds)
    for times in (shuffled, wild):
        assert (skipped(labels, times=times) == skipped(labels)).all()
    assert skipped(labels, times=3600 * seconds).sum() == 10_000


def test_batches_make_no_difference():
    labels = clicks((3000, 0.2), (2000, 0), (1000, 0.2), (1000, 0))
    assert (skipped(labels) == skipped(labels, step=7)).all()


@pytest.fixture
def log(cli):
    header, *rows = lines(8000)
    rows[4000:5000] = without_clicks(rows[4000:5000])
    for name, part in {"whole.csv": rows, "a.csv": rows[:4500], "b.csv": rows[4500:]}.items():
        Path(name).write_bytes(header + b"".join(part))
    return "whole.csv"


def test_any_fit_can_have_it_and_a_resumed_one_keeps_it(cli, log):
    assert cli("fit", log, "--json").json["rows"]["skipped"] == 0
    once = cli("fit", log, "--guard", "--json")
    assert "looks dead" in once.err and "clicks are back" in once.err and once.json["rows"]["skipped"] > 700
    cli("fit", "a.csv", "--guard", "--model", "m", "--bits", 22)
    assert cli("fit", "b.csv", "--model", "m", "--resume", "--json").json["progressive"] == once.json["progressive"]


@pytest.mark.parametrize("kept", [1, 0.1])
def test_the_rows_that_proved_the_feed_dead_leave_predictions_at_the_usual_rate(cli, kept):
    """Every fifth row is a click until the feed dies, so that chance plays no part."""
    rows = [f"{int(row % 5 == 0 and row < 9000)},s{row % 7},a{row % 11}\n" for row in range(10_000)]
    Path("log.csv").write_text("click,site,app\n" + "".join(rows))
    assert not cli("fit", "log.csv", "--guard", "--bits", 12, "--model", "m", "--negative-rate", kept).status
    predicted = np.loadtxt(cli("predict", "--model", "m", "log.csv").out.splitlines()[1:])
    assert predicted.mean() == pytest.approx(1 / (1 + 4 / kept), rel=0.05)


def test_later_passes_skip_the_same_rows_and_say_it_once(cli, log):
    result = cli("fit", log, "--guard", "--denoise", "--noise-out", "noise.csv", "--bits", 12, "--json")
    assert result.json["rows"]["skipped"] > 700 and result.err.count("looks dead") == 1


def test_a_followed_log_has_a_guard_unless_it_is_turned_off(cli, sample):
    follow = "fit", "--follow", sample, "--bits", 12, "--idle-exit", 0, "--json"
    assert '"guard"' in cli(*follow).out
    unguarded = cli(*follow, "--no-guard")
    assert unguarded.status == 0 and '"guard"' not in unguarded.out
