import csv
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from onlinectr.analysis.evaluation import groups
from onlinectr.analysis.report.timeline import Timeline
from onlinectr.batch import Batch


def scored(log, predictions):
    return pd.read_csv(log, dtype=str).assign(p=pd.read_csv(predictions).iloc[:, -1]).astype({"click": int})


@pytest.mark.parametrize("held", [0, 1500])
def test_slices_agree_with_pandas(cli, sample, held):
    options = ["--holdout-last", held] * bool(held)
    summary = cli("fit", sample, "--by", "Site_Category", "--predictions", "p.csv", "--json", *options).json
    rows = scored(sample, "p.csv")
    rate, rows = rows.click[: len(rows) - held].mean(), rows[-held:]
    slices = summary["slices"]["site_category"]
    assert {one["value"] for one in slices} == set(rows.site_category)
    for one in slices:
        own = rows[rows.site_category == one["value"]]
        assert (one["rows"], one["clicks"]) == (len(own), own.click.sum())
        assert one["expected_clicks"] == pytest.approx(own.p.sum(), rel=1e-5)
        losses = [log_loss(own.click, p, labels=[0, 1]) for p in (own.p, [rate] * len(own), [own.p.mean()] * len(own))]
        assert one["ne"] == pytest.approx(losses[0] / losses[1], rel=1e-5)
        best = log_loss(own.click, [own.click.mean()] * len(own), labels=[0, 1])
        assert one["cost"] == pytest.approx((losses[2] - best) * len(own) / len(rows), rel=1e-3, abs=1e-9)
    assert [one["cost"] for one in slices] == sorted((one["cost"] for one in slices), reverse=True)


def test_eval_slices_by_any_kind_of_column(cli):
    header, body = "click,time,price,site", ["1,2024-03-01 05:10,17,a", "0,2024-03-02 05:50,19,a", "0,,,b", "0,,-0.3,b"]
    Path("train.csv").write_text("\n".join([header, *body]))
    teams = ["team", "7", "7.0", "NULL", ""]
    Path("test.csv").write_text("\n".join(map(",".join, zip([header, *body], teams, strict=True))))
    cli("fit", "train.csv", "--model", "m", "--numeric", "price")
    found = cli("eval", "--model", "m", "test.csv", "--by", "time,price", "--by", "team", "--json").json["slices"]
    assert {column: {one["value"]: one["rows"] for one in slices} for column, slices in found.items()} == {
        "time": {"05:00": 2, "": 2},
        "price": {"16 to 20": 2, "": 1, "-0.3125 to -0.25": 1},
        "team": {"7": 2, "": 2},
    }


def test_slices_by_two_columns(cli, sample):
    summary = cli("fit", sample, "--by", "site_category:C18,hour#day:C18", "--json", "--bits", 14).json
    rows = pd.read_csv(sample, dtype=str)
    found = {tuple(one["values"]): one["rows"] for one in summary["slices"]["site_category:C18"]}
    assert found == rows.value_counts(["site_category", "C18"]).to_dict()
    days = [one["values"][0] for one in summary["slices"]["hour#day:C18"]]
    assert days == sorted(days) and len(days) == len(set(zip(rows.hour.str[:6], rows.C18, strict=True)))
    assert "no column 'sight' for --by" in cli("fit", sample, "--by", "C18:sight").err


def test_slices_by_time_are_in_order_and_complete(cli):
    days = pd.date_range("1969-12-20", periods=300).strftime("%Y-%m-%d").tolist()
    lines = [f"{n % 3 % 2},{day} {23 - n % 24:02}:00,{n % 2}" for n, day in enumerate(days)]
    Path("log.csv").write_text("\n".join(["click,time,ga:city", "0,,1", *lines]))
    words = "fit", "log.csv", "--bits", 10, "--by", "time#day,time,ga:city,ga:city:time"
    slices = cli(*words, "--json").json["slices"]
    assert [one["value"] for one in slices["time#day"]] == [*days, ""]
    assert [one["value"] for one in slices["time"]] == [*(f"{hour:02}:00" for hour in range(24)), ""]
    assert len(slices["ga:city"]) == 2 and slices["ga:city:time"][0]["value"] == "1 & 00:00"
    shown = cli(*words).out
    assert "by time#day, in time order" in shown and all(day in shown for day in days)


def test_slices_are_bounded_and_lose_no_row(cli, sample):
    summary = cli("fit", sample, "--by", "id", "--json").json
    slices = summary["slices"]["id"]
    assert (len(slices), slices[-1]["value"]) == (201, None)
    assert sum(one["rows"] * one["logloss"] for one in slices) / 5000 == pytest.approx(
        summary["progressive"]["logloss"]
    )


def test_an_unknown_column_is_named_and_nothing_saved(cli, sample):
    done = cli("fit", sample, "--by", "sight", "--holdout-day", 10, "--model", "m")
    assert done.status == 1
    assert "no column 'sight' for --by" in done.err
    assert not Path("m").exists()


def test_cells_stay_text_in_the_terminal(cli):
    with open("log.csv", "w", newline="") as file:
        sites = ["\x1b[2Jx", "[bold]y", "a\nb"]
        csv.writer(file).writerows([["click", "site"], *([n % 2, sites[n % 3]] for n in range(30))])
    out = cli("fit", "log.csv", "--by", "site").out
    assert all(text in out for text in ("\\x1b[2Jx", "[bold]y", "a\\nb"))
    assert "\x1b" not in out


def test_a_weight_is_no_evidence_but_impressions_are(cli):
    def width(column, cell, *options):
        Path("log.csv").write_text(f"click,site,{column}\n" + "".join(f"{cell(n)}\n" for n in range(400)))
        low, high = cli("fit", "log.csv", "--by", "site", "--json", *options).json["slices"]["site"][0][
            "calibration_interval"
        ]
        return math.log(high / low)

    plain = width("other", lambda n: f"{n % 4 == 0:d},a,b")
    assert width("w", lambda n: f"{n % 4 == 0:d},a,100", "--weight", "w") == pytest.approx(plain)
    assert width("n", lambda n: "25,a,100", "--impressions", "n") == pytest.approx(plain / 10, rel=0.1)


@pytest.mark.parametrize(("rate", "trials"), [(0.17, 1), (0.17, 30), (0.002, 500), (0.17, 5000)])
def test_the_interval_holds_the_true_rate(rate, trials):
    clicks = np.random.default_rng(0).binomial(trials, rate, 4000)
    low, high = np.array([groups.wilson(own / trials, trials) for own in clicks]).T
    assert ((low <= rate) & (rate <= high)).mean() > 0.94


def random_rows(rows):
    draw = np.random.default_rng(0)
    labels, weights = (draw.random(rows) < 0.2).astype(np.float32), draw.choice([1, 1, 1, 0, 2.5], rows).astype("f4")
    batch = Batch("", np.arange(rows), np.empty((rows, 0)), np.empty((rows, 0)), labels, weights, np.arange(rows) * 1.0)
    p = draw.uniform(0.01, 0.9, rows).astype(np.float32)
    return batch, p, -weights.astype(float) * np.log(np.where(labels, p, 1 - p.astype(float)))


def test_a_late_heavy_value_is_kept_among_many_whatever_the_batches():
    batch, p, losses = random_rows(400_000)
    keys = np.random.default_rng(1).integers(1, 2**32, len(p), np.uint32)
    keys[300_000::100] = 0
    tables = groups.Groups(), groups.Groups()
    for table, size in zip(tables, (400_000, 777), strict=True):
        for rows in (slice(at, at + size) for at in range(0, len(p), size)):
            table.add(keys[rows], p[rows], batch.labels[rows], batch.weights[rows])
    assert np.array_equal(tables[0].sums, tables[1].sums)
    _, kept, sums = tables[0].totals()
    assert sums["rows"][kept == 0] == 1000
    assert sums["loss"].sum() + tables[0].sums["loss"][groups.REST] == pytest.approx(losses.sum())


def test_the_timeline_sums_each_window_whatever_the_batches():
    batch, p, losses = random_rows(20_011)
    found = []
    for size in (20_011, 53):
        timeline = Timeline(2)
        for rows in (slice(at, at + size) for at in range(0, len(p), size)):
            timeline.add(batch[rows], p[rows], np.full((1, len(p[rows])), 0.5, np.float32))
        found.append(timeline.windows(10))
    assert all(map(np.array_equal, *found))
    edges, times, weights, _, sums = found[0]
    assert (len(edges), edges[-1], times[:-1].tolist()) == (11, 20_011, edges[:-1].tolist())
    assert sums[:, 0] == pytest.approx(np.add.reduceat(losses, edges[:-1]))
    assert sums[:, 1] == pytest.approx(weights[:, 1] * math.log(2))


def test_a_column_that_is_both_can_be_sliced_either_way(cli):
    Path("log.csv").write_text("click,Age\n1,16\n0,17\n0,17\n0,20\n")
    found = cli("fit", "log.csv", "--numeric", "age", "--categorical", "age", "--by", "age,Age#bin", "--json").json
    assert {column: {one["value"]: one["rows"] for one in own} for column, own in found["slices"].items()} == {
        "Age": {"16": 1, "17": 2, "20": 1},
        "Age#bin": {"16 to 19": 3, "20 to 23": 1},
    }


def test_the_table_keeps_fractions_of_clicks_and_aligns_wide_letters(cli):
    Path("log.csv").write_text("click,site,w\n1,日本語,0.5\n0,abcdef,2\n", encoding="utf-8")
    lines = cli("fit", "log.csv", "--weight", "w", "--by", "site").out.splitlines()
    assert any(line.startswith("  日本語     1     0.5 ") for line in lines)
    assert any(line.startswith("  abcdef     1       0 ") for line in lines)


def test_a_column_that_is_no_feature_is_sliced_by_bin_or_by_day(cli):
    rows = [
        f"{n % 2},a,{n % 4 + 1}.5,{n},{n},2024-03-0{n % 2 + 1} 05:00,0{n % 3 + 1}/Feb/2024:07:00:00" for n in range(48)
    ]
    Path("log.csv").write_text("\n".join(["click,site,bid,user_id,size,time,seen", *rows]))
    by = "bid,bid#value,user_id,size,time#day,seen#day,seen#hour"
    found = cli("fit", "log.csv", "--ignore", "bid,user_id,size,seen", "--by", by, "--json").json["slices"]
    found = {column: {one["value"]: one["rows"] for one in own} for column, own in found.items()}
    assert found["bid"] == dict.fromkeys(["1.5 to 1.75", "2.5 to 3", "3.5 to 4", "4 to 5"], 12)
    assert found["bid#value"] == dict.fromkeys(["1.5", "2.5", "3.5", "4.5"], 12)
    assert (len(found["user_id"]), found["size"]["32 to 39"]) == (48, 8)
    assert found["time#day"] == {"2024-03-01": 24, "2024-03-02": 24}
    assert found["seen#day"] == dict.fromkeys(["2024-02-01", "2024-02-02", "2024-02-03"], 16)
    assert found["seen#hour"] == {"07:00": 48}
    assert "'site' has no times" in cli("fit", "log.csv", "--by", "site#day").err


@pytest.mark.parametrize("options", [[], ["--holdout-last", 1000]])
def test_the_report_counts_values_over_the_whole_log(cli, options):
    rows = (f"{n % 7 == 0:d},u{n // 50},{'abc'[n % 3]}\n" for n in range(8000))
    Path("log.csv").write_text("click,user,device\n" + "".join(rows))
    assert cli("fit", "log.csv", "--report", "r.html", *options).status == 0
    page = Path("r.html").read_text()
    assert ("<h3>device" in page, "<h3>user" in page) == (True, False)


def test_only_a_numeric_column_has_bins(cli, sample):
    assert "'site_id' is not numeric" in cli("fit", sample, "--by", "site_id#bin").err
