import contextlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinectr
from onlinectr.model import store
from onlinectr.model.model import Model
from tests.simulators.brokers import MockCluster
from tests.simulators.conversions import DAY, HOUR, START, clicks, with_delays, write_logs

WAIT = 4 * HOUR
NOW = START + DAY
SMALL = "--bits", 14, "--learner", "ftrl", "--wait", "4h"


@pytest.fixture(scope="module")
def table():
    """A day and a bit, with a wait of four hours. About a sixth of the rows convert."""
    rows = clicks(30_000, 1.25, campaigns=40, sites=10, logit=-1.8)
    return with_delays(rows, "exponential", wait=WAIT)


@pytest.fixture
def joined(cli, table):
    """The options that join the two logs, as they stood after a day."""
    write_logs(table, ".", now=NOW)
    return "--conversions", "conversions.csv", "--join-on", "id", *SMALL


def one_table(table, path, start=0, stop=NOW, as_of=np.inf):
    rows = table[(start <= table.time) & (table.time < stop)].drop(columns=["truth", "converts"])
    rows.assign(converted_at=rows.converted_at.where(rows.converted_at < as_of)).to_csv(path, index=False)
    return path


def learned(path):
    return {name: array.tobytes() for name, array in store.load(path).arrays().items()}


def later(table):
    return table[table.time >= NOW]


def calibration(path, table):
    rows = later(table)
    return onlinectr.load(path).predict(rows[["time", "campaign", "site"]]).sum() / rows.truth.sum()


def test_it_is_calibrated_and_beats_waiting():
    features, options = ["time", "campaign", "site"], {"learner": "ftrl", "bits": 14}
    losses, totals = np.zeros(3), np.zeros(3)
    for seed in range(4):
        table = with_delays(clicks(30_000, 1.25, seed, campaigns=40, sites=10, logit=-1.8), "exponential", wait=WAIT)
        past, rows = table[table.time < NOW], later(table)
        oracle = onlinectr.fit(past[[*features, "converts"]], label="converts", **options)
        waiting = onlinectr.fit(past[past.time < NOW - WAIT][[*features, "converts"]], label="converts", **options)
        own = onlinectr.fit(past[[*features, "converted_at"]], converted_at="converted_at", wait=WAIT, **options)
        for at, model in enumerate([oracle, waiting, own]):
            p = model.predict(rows[features])
            losses[at] -= np.mean(rows.truth * np.log(p) + (1 - rows.truth) * np.log1p(-p))
            totals[at] += p.sum()
    assert (losses[1] - losses[2]) / (losses[1] - losses[0]) > 0.5
    assert totals[2] == pytest.approx(totals[0], rel=0.05)


def test_the_delay_is_learned_and_is_no_fault(cli, table, joined):
    summary = cli("fit", "clicks.csv", *joined, "--json").json
    assert summary["noise"]["stretches"] == []
    assert summary["guard"]["pauses"] == 0
    delays = (table.converted_at - table.time).dropna()
    for entry in summary["conversions"]["arrived"]:
        assert entry["share"] == pytest.approx((delays <= entry["age"]).mean(), abs=0.04)


def test_progressive_metrics_cover_the_finished_rows_by_their_first_scores(cli, table, joined):
    summary = cli("fit", "clicks.csv", *joined, "--predictions", "p.csv", "--json").json
    finished, scores = summary["progressive"]["rows"], pd.read_csv("p.csv")
    assert len(scores) == summary["rows"]["trained"] == finished + summary["conversions"]["unfinished"]
    assert table.time[finished - 1] + WAIT < NOW
    y, p = table.converts[:finished], scores.conversion[:finished]
    assert summary["progressive"]["clicks"] == y.sum()
    assert summary["progressive"]["logloss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean(), rel=1e-5)


def test_later_conversions_one_table_and_python_give_the_same_model(cli, table, joined):
    cli("fit", "clicks.csv", *joined, "--model", "now")
    _, every = write_logs(table, ".", name="_all")
    cli("fit", "clicks.csv", "--conversions", every, *joined[2:], "--model", "all")
    cli("fit", one_table(table, "one.csv", as_of=NOW), "--converted-at", "converted_at", *SMALL, "--model", "one")
    frames = pd.read_csv("clicks.csv"), pd.read_csv("conversions.csv")
    onlinectr.fit(frames[0], conversions=frames[1], join_on="id", wait="4h", bits=14, learner="ftrl").save("python")
    assert learned("now") == learned("all") == learned("one") == learned("python")


@pytest.mark.parametrize("kind", ["split", "growing", "late", "table"])
def test_resumed_runs_give_the_model_of_one_run(cli, table, joined, kind):
    default = [word for word in joined if word not in ("--learner", "ftrl")] if kind == "split" else joined
    cli("fit", "clicks.csv", *default, "--model", "whole")
    ends = [0, START + 7.3 * HOUR, START + 9 * HOUR, NOW]
    for part in range(3):
        start, stop = ends[part : part + 2]
        rows, own = write_logs(table, ".", start, stop, name=part)
        if kind in ("growing", "late"):
            _, own = write_logs(table, ".", now=stop - 2 * HOUR * (kind == "late" and part < 2), name="_so_far")
        labels = ["--conversions", own, "--join-on", "id"]
        if kind == "table":
            rows, labels = one_table(table, rows, start, stop), ["--converted-at", "converted_at"]
        result = cli("fit", rows, *labels, "--model", "parts", *(["--resume"] if part else default[4:]))
        assert result.status == 0, result.err
    assert learned("parts") == learned("whole")


def test_a_follower_waits_for_its_conversions_and_rolls_back(cli, table, joined):
    cli("fit", "clicks.csv", *joined, "--model", "whole")
    follow = "fit", "--follow", "clicks_live.csv", "--conversions", "conversions_live.csv", *joined[2:], "--json"
    follow += "--model", "live", "--idle-exit", 0, "--keep-checkpoints", 5, "--metrics-file", "m.prom"
    texts = [Path(name).read_text().splitlines(keepends=True) for name in ("clicks.csv", "conversions.csv")]
    written = [0, 0]
    for shares in (0.5, 0.2), (0.7, 0.6), (1, 1):
        for at, name in enumerate(["clicks_live.csv", "conversions_live.csv"]):
            with open(name, "a") as file:
                file.writelines(texts[at][written[at] : int(shares[at] * len(texts[at]))])
            written[at] = int(shares[at] * len(texts[at]))
        assert cli(*follow).status == 0
    assert learned("live") == learned("whole")
    assert "onlinectr_unfinished_rows" in Path("m.prom").read_text()
    shutil.copy(min(Path("live.checkpoints").glob("*.model")), "live")
    assert cli(*follow).status == 0
    assert learned("live") == learned("whole")


def test_conversions_may_come_from_a_topic(cli, joined):
    cli("fit", "clicks.csv", *joined, "--model", "whole")
    header, *lines = Path("conversions.csv").read_text().splitlines()
    with contextlib.closing(MockCluster()) as cluster:
        options = "--conversions", cluster.topic("converted", 2), *joined[2:], "--click-columns", header
        cluster.spread("converted", lines, 2)
        result = cli("fit", "--follow", "clicks.csv", *options, "--model", "live", "--idle-exit", 0.2)
    assert result.status == 0, result.err
    assert learned("live") == learned("whole")


def test_frozen_metrics_allow_for_unfinished_rows(cli, table, joined):
    held = cli("fit", "clicks.csv", *joined, "--holdout-last", 3000, "--model", "m", "--json").json["holdout"]
    rows = table[table.time < NOW].tail(3000)
    rows.drop(columns=["truth", "converts", "converted_at"]).to_csv("held.csv", index=False)
    _, every = write_logs(table, ".", name="_all")
    so_far = cli("eval", "--model", "m", "held.csv", *joined[:4], "--json").json["holdout"]
    final = cli("eval", "--model", "m", "held.csv", "--conversions", every, "--join-on", "id", "--json").json["holdout"]
    assert held["unfinished"] == 3000
    assert held["logloss"] == so_far["logloss"]
    assert (final["unfinished"], final["clicks"]) == (0, rows.converts.sum())
    assert held["clicks"] < 0.8 * final["clicks"]
    assert held["calibration"] == pytest.approx(final["calibration"], rel=0.1)
    column = cli("eval", "--model", "m", one_table(rows, "one.csv"), "--converted-at", "converted_at", "--json").json
    assert column["holdout"]["calibration"] == pytest.approx(final["calibration"], rel=0.03)


def test_a_backtest_is_a_holdout_for_each_day(cli, table):
    rows, conversions = write_logs(table.assign(pctr=table.truth), ".")
    options = rows, "--conversions", conversions, "--join-on", "id", *SMALL, "--baseline", "pctr", "--json"
    (day,) = cli("fit", *options, "--backtest").json["backtest"]
    held = cli("fit", *options, "--holdout-day", 2).json
    assert day["logloss"] == pytest.approx(held["holdout"]["logloss"])
    assert held["baseline"]["calibration"] == pytest.approx(1, abs=0.06)


def test_lost_conversions_are_not_learned_as_failures(cli, table, joined):
    lost = table.converted_at.between(NOW - 9 * HOUR, NOW).fillna(False)
    write_logs(table, ".", now=NOW)
    conversions = pd.read_csv("conversions.csv")
    conversions.loc[conversions.id.isin(table.id[lost]), "id"] += 10**6
    conversions.to_csv("conversions.csv", index=False)
    guarded = cli("fit", "clicks.csv", *joined, "--model", "guarded", "--json")
    cli("fit", "clicks.csv", *joined, "--model", "unguarded", "--no-guard")
    assert "stopped matching" in guarded.err
    assert guarded.json["guard"]["paused"]
    assert calibration("guarded", table) > 1.3 * calibration("unguarded", table)


@pytest.fixture(scope="module")
def days():
    """Three and a half days, with a wait of one."""
    rows = clicks(8000, 3.5, campaigns=5, sites=5, logit=-1.8)
    return with_delays(rows, "exponential", wait=DAY)


def fit_days(cli, rows, kept, *options):
    """`kept` selects the conversions by their times, in days."""
    converted_at = rows.converted_at.where(kept((rows.converted_at.astype(float) - START) / DAY))
    write_logs(rows.assign(converted_at=converted_at), ".")
    joined = "--conversions", "conversions.csv", "--join-on", "id", *SMALL[:-1], "1d"
    return cli("fit", "clicks.csv", *joined, "--json", *options)


def test_conversions_that_start_late_fail_a_fit(cli, days):
    result = fit_days(cli, days, lambda day: day > 2)
    assert result.status == 1
    assert "no conversion was found until 2024-03-03" in result.err


def test_conversions_that_start_late_warn_a_follower(cli, days):
    result = fit_days(cli, days, lambda day: day > 2, "--follow", "--idle-exit", 0, "--model", "m")
    assert result.status == 0
    assert result.err.count("no conversion was found until") == 1


def test_an_outage_is_not_learned_as_failures(cli, days):
    def kept(day):
        return ~day.between(2.8, 3.3)

    assert fit_days(cli, days, kept, "--model", "guarded").json["guard"]["pauses"] == 1
    fit_days(cli, days, kept, "--model", "unguarded", "--no-guard")
    assert calibration("guarded", days) > 1.05 * calibration("unguarded", days)


def test_conversions_only_by_day_are_no_outage(cli, days):
    assert fit_days(cli, days, lambda day: (day % 1).between(0.4, 0.75)).json["guard"]["skipped"] == 0


def test_a_row_that_comes_again_is_no_likelier_to_be_a_success(table, monkeypatch):
    lessons, learn = [], Model.learn

    def recorded(model, rows, measured=True):
        if not measured:
            lessons.append(pd.DataFrame({"line": rows.lines, "label": rows.labels, "weight": rows.weights}))
        return learn(model, rows, measured)

    monkeypatch.setattr(Model, "learn", recorded)
    rows = table.drop(columns=["truth", "converts"])
    onlinectr.fit(rows, converted_at="converted_at", wait="4h", learner="ftrl", bits=14)
    learned = pd.concat(lessons)
    again = learned.line.duplicated()
    first, second = (np.average(part.label, weights=part.weight) for part in (learned[~again], learned[again]))
    assert second == pytest.approx(first, rel=0.15)


def test_a_table_that_was_cut_short_teaches_no_false_failures(cli, table):
    options = "--converted-at", "converted_at", "--model", "m"
    noon = START + DAY / 2
    first = cli("fit", one_table(table, "a.csv", stop=noon, as_of=noon), *options, *SMALL, "--json").json["progressive"]
    resumed = cli("fit", one_table(table, "b.csv", start=noon, as_of=NOW), *options, "--resume", "--json")
    assert "their table ended before" in resumed.err
    both = resumed.json["progressive"]
    finished = table[table.time >= noon].head(both["rows"] - first["rows"])
    assert both["clicks"] == first["clicks"] + finished.converts.sum()


def test_a_model_without_its_state_resumes(cli, table, joined):
    cli("fit", "clicks.csv", *joined, "--model", "m")
    shutil.copy("m", "alone")
    rows, conversions = write_logs(table, ".", start=NOW, name="_next")
    result = cli("fit", rows, "--conversions", conversions, "--join-on", "id", "--model", "alone", "--resume")
    assert result.status == 0
    assert "their state is missing" in result.err
    assert "give --conversions" in cli("fit", rows, "--model", "m", "--resume").err
    assert "within 4h" in cli("fit", rows, *joined[:4], "--wait", "1d", "--model", "m", "--resume").err


@pytest.mark.parametrize("wait", ["4h", "7d"])
def test_a_leak_is_found_also_before_any_row_is_finished(cli, table, wait):
    rows = table.assign(revenue=table.converts * 9.5)
    options = "--converted-at", "converted_at", *SMALL[:4], "--wait", wait, "--json"
    result = cli("fit", one_table(rows.head(5000 if wait == "7d" else 10_000), "one.csv"), *options)
    assert result.json["columns"]["ignored"] == ["converted_at", "revenue"]


@pytest.mark.parametrize(("wait", "suggests"), [(7 * DAY, True), (HOUR, False)])
def test_a_plain_fit_suggests_converted_at_for_long_delays(cli, table, wait, suggests):
    rows = with_delays(table.head(4000), "exponential", wait=wait)
    rows.drop(columns="truth").rename(columns={"converts": "converted"}).to_csv("one.csv", index=False)
    result = cli("fit", "one.csv", *SMALL[:4])
    assert "gives the label away" in result.err
    assert ("--converted-at converted_at" in result.err) == suggests


def test_rows_and_conversions_that_are_sent_again_change_nothing(cli, joined):
    cli("fit", "clicks.csv", *joined, "--model", "clean")
    for name in "clicks.csv", "conversions.csv":
        lines = Path(name).read_text().splitlines(keepends=True)
        Path(name).write_text("".join(lines[:2000] + lines[1500:]))
    assert cli("fit", "clicks.csv", *joined, "--model", "m", "--json").json["rows"]["skipped"] == 500
    assert learned("m") == learned("clean")


def test_wrong_times_are_bad_rows_and_move_no_clock(cli, table, joined):
    cli("fit", "clicks.csv", *joined, "--model", "clean")
    for name, time in ("clicks.csv", NOW + 30 * DAY), ("clicks.csv", START - DAY), ("conversions.csv", NOW + 900 * DAY):
        lines = Path(name).read_text().splitlines(keepends=True)
        lines.insert(2000, f"{int(time)},{int(time)}{',c1,s1' * (name == 'clicks.csv')}\n")
        Path(name).write_text("".join(lines))
    assert cli("fit", "clicks.csv", *joined, "--model", "m", "--json").json["rows"]["rejected"] == 2
    assert learned("m") == learned("clean")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("clicks.csv", lambda rows: rows.sample(frac=1, random_state=0), "sort the log by time"),
        ("conversions.csv", lambda rows: rows.assign(id=rows.id + 10**6), "Check --join-on"),
    ],
)
def test_logs_that_cannot_be_joined_fail_and_leave_nothing(cli, joined, name, change, message):
    change(pd.read_csv(name)).to_csv(name, index=False)
    result = cli("fit", "clicks.csv", *joined, "--model", "m")
    assert (result.status, message in result.err) == (1, True), result.err
    assert not list(Path().glob("m*"))


def test_a_log_shorter_than_the_wait_has_estimated_metrics_until_rows_finish(cli, table, joined):
    whole = cli("fit", "clicks.csv", *joined, "--json").json["progressive"]
    options = "--join-on", "id", *SMALL, "--model", "m", "--json"
    rows, conversions = write_logs(table, ".", now=START + 3 * HOUR, name=0)
    first = cli("fit", rows, "--conversions", conversions, *options).json["progressive"]
    assert first["unfinished"] == first["rows"] > 0
    assert first["ne"] == pytest.approx(1, abs=0.1)
    rows, conversions = write_logs(table, ".", START + 3 * HOUR, NOW, name=1)
    assert cli("fit", rows, "--conversions", conversions, *options, "--resume").json["progressive"] == whole


def test_the_report_and_the_summary_show_the_delay(cli, joined):
    result = cli("fit", "clicks.csv", *joined, "--report", "r.html")
    assert "Conversions within 4h" in result.out
    assert "arrived" in Path("r.html").read_text()


def test_python_has_the_click_join(table):
    rows = table.head(5000)
    clicked = rows[rows.converts][["id", "time"]]
    model = onlinectr.fit(rows[["id", "time", "site"]], clicks=clicked, join_on="id", wait=60, learner="ftrl", bits=12)
    assert model.summary["join"]["matched"] == len(clicked)
