import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import onlinectr
from onlinectr.batch import Batch
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import SavedComponents

SMALL = "--bits", 12, "--json"


def rates(*runs):
    return np.concatenate([np.full(rows, rate) for rows, rate in runs])


def clicks(truth, seed=0):
    return (np.random.default_rng(seed).random(len(truth)) < truth).astype(np.float32)


def skipped(labels, step=None, times=None, publishers=None, **given):
    """Which rows the guard skips. They come a second apart."""
    from onlinectr.checks.noise.guard import guard_for

    model = Model(Layout(), Schema("click", time="time", categorical=("a",)), Learning(("ftrl",), bits=4))
    size, step = len(labels), step or len(labels)
    hashes = np.zeros((size, 2), np.uint32)
    hashes[:, 0] = 0 if publishers is None else publishers
    times = np.arange(size, dtype=float) if times is None else times
    batch = Batch("log", np.arange(size), hashes, np.empty((size, 0)), labels, np.ones(size, np.float32), times)
    guard = guard_for(model, SavedComponents(), Config.parse({"guard": True, **given}), False)
    parts = [*guard.route(Routed.of(batch[at : at + step]) for at in range(0, size, step)), *guard.flush()]
    assert np.array_equal(np.concatenate([part.batch.lines for part in parts]), batch.lines)
    return np.concatenate([part.mask(Status.SKIPPED) for part in parts])


@pytest.mark.parametrize("rate", [0.17, 0.005])
@pytest.mark.parametrize("left", [0, 0.01])
def test_it_skips_a_dead_feed_but_for_its_first_moments(rate, left):
    mask = skipped(clicks(rates((100_000, rate), (60_000, left * rate), (100_000, rate))))
    first, last = np.flatnonzero(mask)[[0, -1]]
    assert abs(first - 100_000) < 30 / rate and abs(last - 160_000) < 30 / rate
    assert mask[first:last].all()


@pytest.mark.parametrize("after", [0, 10_000])
def test_a_short_outage_is_skipped_once_it_or_the_log_ends(after):
    assert 1000 < skipped(clicks(rates((20_000, 0.05), (1400, 0), (after, 0.05)))).sum() < 1400


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "runs",
    [
        [(300_000, 0.17), (100_000, 0.085)],
        [(1_000_000, 0.002)],
        [(50_000, 0), (50_000, 0.1)],
        [(100_000, 0.05), (300_000, 0.005)],
        [(60_000, 0.05), (30_000, 0.008)] * 4,
        [(200_000, 0.005), (100_000, 0.3), (200_000, 0.005)],
        [(10_000, 0.5), (200, 0), (10_000, 0.5)],
    ],
    ids=["halved", "rare", "late start", "lasting fall", "nights", "after spam", "one session"],
)
def test_it_skips_no_row_of_a_living_feed(runs, seed):
    assert not skipped(clicks(rates(*runs), seed)).any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("share", "rate"), [(0.9, 0.002), (0.99, 0)])
def test_a_new_publisher_is_no_dead_feed_while_the_others_click(share, rate, seed):
    new = clicks(rates((100_000, 0), (200_000, share)), seed + 10) > 0
    assert not skipped(clicks(np.where(new, rate, 0.05), seed), publishers=new).any()


def test_a_dead_feed_is_found_at_night_too():
    mask = skipped(clicks(rates((100_000, 0.05), (30_000, 0.008), (30_000, 0), (30_000, 0.008))))
    assert mask[132_000:160_000].all() and mask.sum() < 32_000


@pytest.mark.parametrize(("given", "rows"), [({"longest_pause": "3000"}, 3000), ({"longest_pause": "1h"}, 3600)])
def test_a_stated_limit_ends_a_pause(given, rows):
    assert rows - 100 < skipped(clicks(rates((20_000, 0.17), (100_000, 0))), **given).sum() <= rows


def test_by_default_a_collapse_is_learned_in_the_end_but_no_clicks_at_all_never_are():
    assert skipped(clicks(rates((200_000, 0.17), (400_000, 0.001)))).sum() == pytest.approx(2 * 86400, rel=0.02)
    assert skipped(clicks(rates((20_000, 0.17), (400_000, 0.001)))).sum() == pytest.approx(22_000, rel=0.1)
    assert skipped(clicks(rates((20_000, 0.17), (400_000, 0)))).sum() > 399_900


def test_shuffled_or_wild_times_end_no_pause():
    labels, seconds = clicks(rates((200_000, 0.17), (20_000, 0.001), (1000, 0.17))), np.arange(221_000.0)
    for times in (np.random.default_rng(1).permutation(4 * seconds), np.where(seconds == 205_000, 1e9, seconds)):
        assert (skipped(labels, times=times) == skipped(labels)).all()


def test_batches_make_no_difference():
    labels = clicks(rates((3000, 0.2), (2000, 0.002), (1000, 0.2), (1000, 0)))
    assert skipped(labels).sum() > 2500 and (skipped(labels) == skipped(labels, step=7)).all()


def write(name, labels, first=0, publishers=None):
    """Rows from `first` on are added to the log."""
    with open(name, "a") as log:
        log.write("id,click,site,publisher\n" * (not log.tell()))
        for row, label in enumerate(labels.astype(int).tolist(), first):
            log.write(f"{row},{label},s{row % 7},p{row % 11 if publishers is None else publishers[row]}\n")
    return name


def follow(cli, *more):
    result = cli("fit", "--follow", "live.log", "--model", "m", "--idle-exit", 0, *SMALL, *more)
    assert result.status == 0, result.err
    return json.loads(result.out.splitlines()[-1]), result.err


def predictions(cli, model, log):
    return np.loadtxt(cli("predict", "--model", model, log).out.splitlines()[1:], delimiter=",")[:, 1]


@pytest.mark.parametrize("case", ["new publisher", "nights", "lasting fall"])
def test_a_followed_log_s_real_falls_are_learned(cli, case):
    later = rates((20_000, 0), (40_000, 0.9 if case == "new publisher" else 1))
    new = clicks(later, 1) > 0
    truth = np.where(new, {"new publisher": 0.002, "nights": 0.008, "lasting fall": 0.005}[case], 0.05)
    write("live.log", clicks(truth), publishers=new * (case == "new publisher"))
    summary, errors = follow(cli)
    assert summary["rows"]["skipped"] == 0 and ("has fallen" in errors) == (case != "new publisher")
    assert predictions(cli, "m", "live.log")[-5000:].mean() < 2.5 * truth[-5000:].mean()


DEAD = clicks(rates((4000, 0.2), (1500, 0), (2500, 0.2)))


def test_the_model_is_that_of_the_log_without_the_skipped_rows(cli):
    """So no label is invented."""
    result = cli("fit", write("log.csv", DEAD), "--guard", "--model", "guarded", "--predictions", "p.csv", *SMALL)
    assert "looks dead" in result.err and "clicks are back" in result.err
    lines = zip(Path("log.csv").read_text().splitlines(), Path("p.csv").read_text().splitlines(), strict=True)
    Path("kept.csv").write_text("".join(line + "\n" for line, scored in lines if not scored.endswith(",")))
    assert 1400 < result.json["rows"]["skipped"] < 1500
    assert cli("fit", "kept.csv", "--model", "plain", *SMALL).json["progressive"] == result.json["progressive"]
    assert np.array_equal(predictions(cli, "guarded", "log.csv"), predictions(cli, "plain", "log.csv"))


def test_rows_in_doubt_wait_in_the_checkpoint(cli):
    """It stops before the outage is proved, within it, and just after it."""
    waiting, stops = [], [0, 4200, 4300, 5000, 5520, len(DEAD)]
    for first, stop in itertools.pairwise(stops):
        write("live.log", DEAD[first:stop], first)
        summary, _ = follow(cli, "--predictions", "p.csv")
        waiting.append(summary["guard"]["waiting"])
        assert summary["rows"]["read"] + waiting[-1] == stop
    assert [count > 0 for count in waiting] == [True, True, False, True, False]
    once = cli("fit", "live.log", "--guard", "--predictions", "once.csv", *SMALL).json
    assert all(summary[part] == once[part] for part in ("rows", "progressive", "guard"))
    assert Path("p.csv").read_bytes() == Path("once.csv").read_bytes()


def test_turning_the_guard_off_learns_the_rows_that_wait(cli):
    write("live.log", DEAD[:4200])
    assert follow(cli)[0]["guard"]["waiting"] > 100
    assert follow(cli, "--no-guard")[0]["rows"]["trained"] == 4200
    summary, _ = follow(cli, "--no-guard")
    assert summary["progressive"]["rows"] == 4200 and "guard" not in summary


@pytest.mark.parametrize("more", [(), ("--no-guard",)])
def test_a_live_run_flags_click_spam_as_fit_does(cli, more):
    labels = clicks(rates((40_000, 0.05), (10_000, 0.15), (10_000, 0.05)))
    outputs = "--noise-out", "noise.csv", "--metrics-file", "m.prom", *more
    write("live.log", labels[:45_000])
    _, errors = follow(cli, *outputs)
    samples = dict(re.findall(r"(?m)^(\w+){.*} (.*)", Path("m.prom").read_text()))
    assert errors.count("click spam") == 1 and float(samples["onlinectr_flagged_rows_total"]) > 4000
    assert float(samples["onlinectr_click_rate_change"]) == pytest.approx(3, rel=0.15)
    write("live.log", labels[45_000:], 45_000)
    noise = follow(cli, *outputs)[0]["noise"]
    assert noise["stretches"] == cli("fit", "live.log", *SMALL).json["noise"]["stretches"] != []
    with open("noise.csv") as file:
        flagged = [int(row["id"]) for row in csv.DictReader(file) if row["reason"] == "stretch"]
    assert len(flagged) == noise["reasons"]["stretch"] > 9000 and 40_000 < min(flagged) < max(flagged) < 51_000


def test_a_resumed_model_keeps_its_guard(cli):
    once = cli("fit", write("whole.csv", DEAD), "--guard", *SMALL).json
    assert cli("fit", "whole.csv", *SMALL).json["rows"]["skipped"] == 0
    cli("fit", write("a.csv", DEAD[:5000]), "--guard", "--model", "m", *SMALL)
    resumed = cli("fit", write("b.csv", DEAD[5000:], 5000), "--model", "m", "--resume", "--json").json
    assert resumed["progressive"] == once["progressive"]


def test_a_second_model_keeps_the_guard_and_skips_the_same_rows(cli):
    log = write("log.csv", DEAD)
    result = cli(
        "fit", log, "--guard", "--denoise", "--keep", "second", "--noise-threshold", 0.15, "--model", "m", *SMALL
    )
    assert result.json["noise"]["dropped"] and result.err.count("looks dead") == 1
    resumed = cli("fit", write("more.csv", DEAD, 8000), "--model", "m", "--resume", "--json").json
    assert resumed["guard"]["pauses"] == 2 and resumed["progressive"]["rows"] < 2 * 6600


def test_python_s_fit_takes_it(cli):
    assert onlinectr.fit(write("log.csv", DEAD), guard=True, bits=12).summary["guard"]["pauses"] == 1
