"""Joins of logs whose clocks, ids or order go wrong, and joins that span runs."""

import random
import shutil
from pathlib import Path

import pytest

from onlinectr.model import store
from tests.training.live.following import append, catch_up

LOG, CLICKS = Path("live.log"), Path("clicks.log")
JOIN = "--clicks", CLICKS, "--join-on", "id", "--wait", "5m"
FIT = "--bits", 12, "--json"
START, YEAR_2100, ROWS = 1_700_000_000, 4_102_444_800, 30_000


def simulate(rate=lambda _: 0.1, longest=300):
    chance = random.Random(0)
    shown = [(f"i{n}", START + n, f"s{n % 7}") for n in range(ROWS)]
    clicks = [(name, t + chance.randint(0, longest)) for name, t, _ in shown if chance.random() < rate(t - START)]
    return shown, sorted(clicks, key=lambda click: click[1])


SHOWN, CLICKED = simulate()


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def write(shown=SHOWN, clicks=CLICKED):
    LOG.write_bytes(b"id,time,site\n" + text(shown))
    CLICKS.write_bytes(b"id,time\n" + text(clicks))


def wild(count, moment=YEAR_2100):
    return [(f"wild{n}", moment + n, "s0") for n in range(count)]


@pytest.fixture
def sound(cli):
    write()
    return cli("fit", LOG, *JOIN, *FIT).json


@pytest.mark.parametrize(("at", "count"), [(15_000, 2), (15_000, 100), (15_000, 250), (0, 2)])
def test_impressions_dated_far_ahead_are_bad_rows(cli, sound, at, count):
    write(SHOWN[:at] + wild(count) + SHOWN[at:])
    result = cli("fit", LOG, *JOIN, *FIT)
    assert f"line {at + 2}: its time is over an hour ahead" in result.err
    for summary in result.json, catch_up(cli, *JOIN, "--no-guard").json:
        assert (summary["rows"]["rejected"], summary["progressive"]) == (count, sound["progressive"])


def test_a_wild_newest_row_releases_nothing(cli, sound):
    early = sum(moment < START + 15_000 for _, moment in CLICKED)
    write(SHOWN[:15_000] + wild(1), CLICKED[:early])
    assert catch_up(cli, *JOIN, "--no-guard").json["join"]["waiting_impressions"] == 302
    append(LOG, text(SHOWN[15_000:]))
    append(CLICKS, text(CLICKED[early:]))
    assert catch_up(cli, *JOIN, "--no-guard").json["progressive"] == sound["progressive"]


def test_a_follower_recovers_from_a_clock_that_was_wrong_for_long(cli):
    write(SHOWN[:10_000] + wild(3000))
    catch_up(cli, *JOIN, "--no-guard")
    append(LOG, text(SHOWN[10_000:]))
    result = catch_up(cli, *JOIN, "--no-guard")
    assert "gone back" in result.err and result.json["join"]["waiting_impressions"] == 301
    assert result.json["progressive"]["clicks"] > 0.98 * len(CLICKED)


@pytest.mark.parametrize("step", [lambda n: n + 86400 * 30 * (n // 7000), lambda n: 9001 * n], ids=["gaps", "sparse"])
def test_real_gaps_lose_no_row(cli, step):
    shown = [(name, START + step(n), site) for n, (name, _, site) in enumerate(SHOWN[:8000])]
    write(shown, [(name, moment + 5) for name, moment, _ in shown[::9]])
    summary = cli("fit", LOG, *JOIN, *FIT).json
    assert summary["rows"]["trained"] == sum(moment + 300 < shown[-1][1] for _, moment, _ in shown)
    assert summary["join"]["matched"] == len(shown[::9])


BREAKS = {
    "an hour ahead": (lambda name, moment: (name, moment + 3600), "minutes after its impression"),
    "an hour behind": (lambda name, moment: (name, moment - 3600), "minutes before its impression"),
    "other ids": (lambda name, moment: (name.upper(), moment), "their id is in no impression"),
    "some other ids": (lambda name, moment: (name + "x" * (moment % 5 < 3), moment), "their id is in no impression"),
}


@pytest.mark.parametrize("kind", BREAKS)
@pytest.mark.parametrize("span", [slice(1200, None), slice(1000, 2000)], ids=["for good", "for a while"])
def test_clicks_that_stop_matching_fail_a_fit_and_pause_a_follower(cli, kind, span):
    (change, cause), clicks = BREAKS[kind], CLICKED.copy()
    clicks[span] = [change(*click) for click in clicks[span]]
    write(clicks=clicks)
    result = cli("fit", LOG, *JOIN, *FIT, "--model", "m")
    assert result.status == 1 and cause in result.err.splitlines()[-1] and not Path("m").exists()
    result = catch_up(cli, *JOIN)
    summary = result.json
    assert "the join is paused" in result.err and cause in result.err and summary["join"]["paused"] == (not span.stop)
    assert summary["progressive"]["clicks"] / summary["progressive"]["rows"] == pytest.approx(0.1, rel=0.1)
    assert summary["rows"]["trained"] > (18_000 if span.stop else 11_000)
    assert cli("fit", LOG, *JOIN, *FIT, "--no-guard").json["join"]["skipped"] == 0


def test_clicks_that_match_only_later_fail_a_fit(cli):
    write(clicks=[(name.upper(), moment) for name, moment in CLICKED[:1500]] + CLICKED[1500:])
    assert "their id is in no impression" in cli("fit", LOG, *JOIN, *FIT).err.splitlines()[-1]


def test_a_click_log_that_is_newest_first(cli, sound):
    write(clicks=CLICKED[::-1])
    assert cli("fit", LOG, *JOIN, *FIT).json["progressive"] == sound["progressive"]
    assert catch_up(cli, *JOIN, "--no-guard").json["progressive"] == sound["progressive"]


@pytest.mark.parametrize(("one_in", "fails"), [(4, True), (20, True), (200, False)])
def test_clicks_that_are_lost_to_their_logs_order_fail_a_fit(cli, one_in, fails):
    first_server = [click for number, click in enumerate(CLICKED) if number % one_in]
    write(clicks=first_server + CLICKED[::one_in])
    result = cli("fit", LOG, *JOIN, *FIT)
    assert result.status == fails
    assert ("out of time order" in result.err) == fails


def test_the_click_log_may_be_out_of_order_by_an_hour(cli):
    shown, clicks = simulate(lambda _: 0.9)
    write(shown, sorted(clicks, key=lambda click: (click[1] // 3600, click[1] % 2)))  # two servers' hourly files
    assert cli("fit", LOG, *JOIN, *FIT).json["join"]["matched"] == len(clicks)


def healthy_logs():
    yield simulate(lambda second: 0.02 if second // 5000 % 2 else 0.2)  # nights
    yield simulate(lambda second: 0.05 if second // 5000 % 2 else 0.3, longest=600)  # with half the clicks late
    yield SHOWN[10_000:20_000], CLICKED  # a click log that covers more time
    yield SHOWN[:10_000] + SHOWN[20_000:], CLICKED  # a missing stretch of impressions
    yield SHOWN[::4], CLICKED  # a sample of them
    yield SHOWN, sorted(CLICKED + wild(5000, START + 9000), key=lambda click: click[1])  # a flood of made-up ids
    shown, clicks = simulate(lambda second: 0.3 if second % 3 else 0.03)
    yield sorted(shown, key=lambda row: (row[1] // 3000, row[1] % 3)), clicks  # each server's file in turn


@pytest.mark.parametrize("logs", list(healthy_logs()))
def test_no_false_alarm(cli, logs):
    write(logs[0], [click[:2] for click in logs[1]])
    assert cli("fit", LOG, *JOIN, *FIT).json["join"]["skipped"] == 0


@pytest.mark.parametrize("cut", [None, 0, 60], ids=["one click log", "cut together", "cut later"])
def test_waiting_impressions_carry_over_to_a_resumed_fit(cli, sound, cut):
    resume = ()
    for begin, end in (0, 12_000), (12_000, 12_400), (12_400, ROWS):
        span = range(2 * ROWS) if cut is None else range(begin and begin + cut, end + cut)
        write(SHOWN[begin:end], [click for click in CLICKED if click[1] - START in span])
        summary = cli("fit", LOG, *JOIN, *FIT, "--model", "m", *resume).json
        assert summary["rows"]["trained"] == end - begin - 301 * (not begin)
        resume = "--resume", "--by", "site", "--predictions", "p.csv", "--noise-out", "n.csv"
    assert summary["progressive"] == sound["progressive"] and len(list(Path("m.state/waiting").iterdir())) == 1
    assert cut is None or summary["join"]["orphan"] == 0


def test_a_job_that_is_run_again_or_on_a_longer_log_learns_each_impression_once(cli, sound):
    for rows, resume in (12_000, "--overwrite"), (12_000, "--resume"), (12_100, "--resume"), (ROWS, "--resume"):
        write(SHOWN[:rows])
        summary = cli("fit", LOG, *JOIN, *FIT, "--model", "m", resume).json
        assert summary["progressive"]["rows"] == rows - 301
    assert summary["progressive"] == sound["progressive"]


def test_a_follower_takes_over_what_a_fit_left_waiting(cli, sound):
    write(SHOWN[:12_000])
    cli("fit", LOG, *JOIN, *FIT, "--model", "m")
    append(LOG, text(SHOWN[12_000:]))
    assert catch_up(cli, *JOIN, "--no-guard").json["progressive"] == sound["progressive"]


def test_a_failed_fit_leaves_the_waiting_impressions_and_a_missing_folder_is_reported(cli):
    write(SHOWN[:12_000])
    cli("fit", LOG, *JOIN, *FIT, "--model", "m")
    shutil.copy("m", "copy")
    write(SHOWN[12_000:], [("nobody", START)])
    assert cli("fit", LOG, *JOIN, *FIT, "--model", "m", "--overwrite").status == 1
    write(SHOWN[12_000:])
    assert "301 waiting impressions are lost" in cli("fit", LOG, *JOIN, *FIT, "--model", "copy", "--resume").err
    assert cli("fit", LOG, *JOIN, *FIT, "--model", "m", "--resume").json["progressive"]["rows"] == ROWS - 301


def test_a_resumed_fit_may_go_back_to_an_earlier_log(cli):
    write(SHOWN[20_000:])
    cli("fit", LOG, *JOIN, *FIT, "--model", "m")
    write(SHOWN[:10_000])
    result = cli("fit", LOG, *JOIN, *FIT, "--model", "m", "--resume")
    assert "301 waiting impressions are dropped" in result.err and result.json["rows"]["trained"] == 10_000 - 301


def test_neither_log_needs_a_header(cli, sound):
    LOG.write_bytes(text(SHOWN))
    CLICKS.write_bytes(text((moment, name) for name, moment in CLICKED))
    named = "--columns", "id,time,site"
    result = cli("fit", LOG, *JOIN, *FIT, *named)
    assert result.status == 1 and "--click-columns" in result.err
    named += "--click-columns", "time,id"
    assert cli("fit", LOG, *JOIN, *FIT, *named).json["progressive"] == sound["progressive"]
    assert catch_up(cli, *JOIN, *named, "--no-guard").json["progressive"] == sound["progressive"]


@pytest.mark.parametrize(("name", "change"), [("size", lambda size: size - 1), ("entries", lambda words: words[1:])])
def test_a_damaged_join_is_a_model_error(cli, name, change):
    write(SHOWN[:2000])
    cli("fit", LOG, *JOIN, *FIT, "--model", "m")
    model, saved, *_ = store.load_checkpoint("m", with_state=True)
    saved["join"].private[name] = change(saved["join"].private[name])
    store.save(model, "m", saved)
    write(SHOWN[2000:4000])
    assert "click join is damaged" in cli("fit", LOG, *JOIN, *FIT, "--model", "m", "--resume").err
