import numpy as np
import pandas as pd
import pytest

from onlinectr.analysis.evaluation.disagreement import disagreement


@pytest.mark.parametrize("options", [[], ["--learner", "ftrl", "--count", "ad", "--half-life", "1d", "--guard"]])
def test_each_day_equals_a_holdout_run(cli, requests, options):
    rows = requests.astype({"click": str})
    rows.loc[1500, "time"], rows.loc[2000, "click"] = "", "bad"
    rows.to_csv("log.csv", index=False)
    common = "fit", "log.csv", "--baseline", "old", "--group", "page", "--bits", 14, *options, "--json"
    days = cli(*common, "--backtest").json["backtest"]
    assert [day["day"] for day in days] == ["2024-03-02", "2024-03-03", "2024-03-04"]
    for day in days:
        held = cli(*common, "--holdout-day", day["day"]).json
        assert {"name": "old"} | day.pop("baseline") == held["baseline"]
        assert day.items() <= held["holdout"].items()


def test_the_model_and_its_predictions_are_those_of_a_plain_fit(cli, log):
    found = []
    for name, options in (("plain", []), ("tested", ["--backtest"])):
        assert cli("fit", log, "--model", name, "--predictions", f"{name}.csv", *options).status == 0
        found.append((cli("predict", log, "--model", name).out, pd.read_csv(f"{name}.csv").click.tolist()))
    assert found[0] == found[1]


def test_a_resumed_model_scores_its_first_day(cli, requests):
    requests[:3000].to_csv("a.csv", index=False)
    requests[3000:].to_csv("b.csv", index=False)
    cli("fit", "a.csv", "--model", "m")
    expected = cli("eval", "b.csv", "--model", "m", "--json").json["holdout"]
    (day,) = cli("fit", "b.csv", "--model", "m", "--resume", "--backtest", "--json").json["backtest"]
    assert (day["day"], day["logloss"], day["ne"]) == ("2024-03-04", expected["logloss"], expected["ne"])


def test_a_few_late_rows_are_learned_and_many_are_refused(cli, requests):
    requests.iloc[np.r_[:1998, 2000:2010, 1998:2000, 2010:4000]].to_csv("late.csv", index=False)
    done = cli("fit", "late.csv", "--backtest", "--json")
    assert [day["rows"] for day in done.json["backtest"]] == [998, 1000, 1000]
    assert done.json["rows"]["trained"] == 4000
    assert "late.csv, line 2010: 2024-03-02 comes after 2024-03-03" in done.err
    requests.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    done = cli("fit", "shuffled.csv", "--backtest")
    assert (done.status, "needs a log in time order" in done.err) == (1, True)


@pytest.mark.parametrize("options", ["--ignore time", "--passes 2", "--denoise", "--follow"])
def test_what_a_backtest_cannot_do_is_refused(cli, log, options):
    done = cli("fit", log, "--backtest", *options.split())
    assert (done.status, "--backtest" in done.err) == (2, True)


def test_the_summary_says_when_a_frozen_model_does_far_worse(cli, requests, log):
    assert "disagree" not in cli("fit", log, "--backtest", "--holdout-day", 4).out
    stale = requests.assign(ad=requests.ad + requests.time.str[:10])[["click", "time", "ad"]]
    stale.assign(click=stale.ad.map(stale.groupby("ad").click.mean() > 0.25).astype(int)).to_csv("l.csv", index=False)
    for options, where in ((["--backtest"], "in the backtest"), (["--holdout-day", 4], "on the hold-out")):
        assert where in cli("fit", "l.csv", "--categorical", "ad", *options, "--json").json["disagreement"]


def test_a_gap_that_chance_explains_is_no_disagreement():
    progressive = {"rows": 10**6, "clicks": 10**5, "logloss": 0.3, "ne": 0.9, "calibration": 1.0}
    frozen = progressive | {"ne": 1.0, "calibration": 1.5}
    assert "calibration is 1.00 progressive and 1.50 here" in disagreement(progressive, frozen, "here")
    assert disagreement(progressive, frozen | {"rows": 200, "clicks": 20}, "here") is None
