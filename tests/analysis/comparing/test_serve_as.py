import json

import numpy as np
import pytest

import onlinectr
from tests.analysis.inspection.export_scorer import Scorer
from tests.simulators.positions import rank_correlations, simulate


@pytest.fixture(scope="module")
def rows(requests):
    return requests[["click", "ad", "site", "position"]]


def test_a_file_without_the_column_is_scored_with_its_value(cli, rows, write):
    cli("fit", write(rows, "log"), "--serve-as", "Position=2", "--model", "m", "--bits", 14)
    assert cli("inspect", "--model", "m", "--json").json["columns"]["serve_as"] == ["position=2"]
    variants = rows.assign(position=2), rows.drop(columns="position"), rows.assign(position=None), rows
    stated, absent, empty, logged = (cli("predict", write(own, "new"), "--model", "m") for own in variants)
    assert stated == absent == empty != logged
    stated, absent = (cli("eval", write(own, "new"), "--model", "m", "--json").json["holdout"] for own in variants[:2])
    assert stated == absent


def test_python_fills_each_row_that_lacks_it(rows, caplog):
    model = onlinectr.fit(rows, serve_as={"position": 2, "site": "x"}, bits=14)
    given = [{"ad": "a1"}, {"ad": "a1", "position": 5}, {"ad": "a1", "site": "y", "position": None}]
    expected = model.predict([{"ad": "a1", "site": site, "position": at} for site, at in ("x2", "x5", "y2")])
    assert len(set(expected)) == 3
    assert model.predict(given).tolist() == expected.tolist()
    assert [model.predict_one(row) for row in given * 2] == pytest.approx(expected.tolist() * 2)
    assert model.predict(rows[["ad"]][rows.ad == "a1"])[0] == expected[0]
    assert "no row has the key" not in caplog.text


def test_an_export_has_it(rows):
    model = onlinectr.fit(rows.rename(columns=str.title), serve_as="position=2", learner="ftrl")
    scorer, row = Scorer(json.dumps(model.export())), {"Ad": "a1", "Site": "x"}
    assert scorer.predict(row) == pytest.approx(model.predict_one(row | {"Position": 2}), abs=1e-6)


def test_training_never_uses_it(cli, rows):
    gaps = rows.assign(position=rows.position.where(rows.index % 3 > 0))
    plain, served = onlinectr.fit(gaps, bits=14), onlinectr.fit(gaps, serve_as="position=1", bits=14)
    for model in (plain, served):
        model.learn(gaps)
        model.learn_one({"click": 1, "ad": "a1"})
    assert np.array_equal(plain.predict(rows), served.predict(rows))
    served.save("m")
    rows.drop(columns="position").to_csv("more.csv", index=False)
    assert "no column 'position'" in cli("fit", "more.csv", "--model", "m", "--resume").err
    assert (
        "continues with --serve-as ad=a" in cli("fit", "more.csv", "--model", "m", "--resume", "--serve-as", "ad=a").err
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [("position", "such as position=1"), ("slot=1", "'slot' is not a feature"), ("old=top", "'top' is not a number")],
)
def test_a_bad_entry_is_refused(cli, log, entry, message):
    done = cli("fit", log, "--serve-as", entry)
    assert (done.status, message in done.err) == (2, True)


def test_a_value_that_no_row_has_is_reported(cli, log):
    assert "no training row has site=X" in cli("fit", log, "--serve-as", "position=1.0,site=X").err
    assert "no training row" not in cli("fit", log, "--serve-as", "position=1.0,site=x").err


def test_it_ranks_ads_better_than_ignoring_their_slots():
    found = rank_correlations(seed=0, requests=10_000)
    assert found["--serve-as position=1"] > found["--ignore position"] + 0.05


@pytest.fixture(scope="module")
def positioned():
    """`blind` is an incumbent that doesn't know the positions, unlike `pctr`."""
    log = simulate(seed=0, requests=3000)[0]
    log["blind"] = log.groupby(["ad", "device"]).click.transform("mean").clip(0.01, 0.99)
    return log


COMPARING = {"serve_as": "position=1", "group": "request", "bits": 14}


def test_requests_are_ranked_as_they_are_served(positioned):
    log = positioned.drop(columns=["pctr", "blind"])
    model = onlinectr.fit(log, holdout_day=7, backtest=True, **COMPARING)
    held = log[log.time >= "2024-03-07"]
    served = model.evaluate(held.drop(columns="position"), group="request")["holdout"]
    for logged in model.summary["holdout"], model.evaluate(held, group="request")["holdout"]:
        assert (logged["gauc"], logged["mrr"]) == pytest.approx((served["gauc"], served["mrr"]), abs=2e-3)
    for other in model.summary["progressive"], model.summary["backtest"][-1]:
        assert other["gauc"] == pytest.approx(served["gauc"], abs=0.06)


def test_the_baseline_gets_the_effect_only_if_it_lacks_it(cli, positioned):
    def compared(name, **options):
        log = positioned.drop(columns={"pctr", "blind"} - {name})
        return onlinectr.fit(log, baseline=name, holdout_last=7000, **COMPARING | options).summary["baseline"]

    blind, unfair = compared("blind"), compared("blind", serve_as=None)
    assert unfair["difference"] < -0.02 * unfair["logloss"] and blind["difference"] > -0.005 * blind["logloss"]
    assert blind["gauc"] == pytest.approx(unfair["gauc"])
    knowing, plain = compared("pctr"), compared("pctr", serve_as=None)
    assert knowing["logloss"] == pytest.approx(plain["logloss"], rel=0.005) and knowing["gauc"] < plain["gauc"] - 0.01
    positioned.drop(columns="pctr").to_csv("log.csv", index=False)
    shown = cli("fit", "log.csv", "--baseline", "blind", "--serve-as", "position=1", "--bits", 14).out
    assert "blind lacks the effect of position, so it was given" in shown


def test_any_kind_of_column_can_be_replaced_by_its_served_value(rows):
    rows = rows.assign(tags=rows.site + ",t", other=rows.ad + ",u", request=rows.index // 5)
    values = {"position": 2, "tags": "x,y,z"}
    model = onlinectr.fit(rows, serve_as=values, numeric="position", multi="tags,other", group="request", bits=14)
    logged, served = (model.evaluate(own, group="request")["holdout"] for own in (rows, rows.assign(**values)))
    assert logged["gauc"] == pytest.approx(served["gauc"], abs=2e-3)
