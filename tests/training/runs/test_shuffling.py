from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinectr
from onlinectr.batch import Batch
from onlinectr.checks import shuffling
from onlinectr.support.routing import Routed

SMALL = "--bits", 12, "--json"


@pytest.fixture
def log(cli, sample):
    frame = pd.read_csv(sample, dtype=str).sort_values("click", kind="stable")
    frame.to_csv("sorted.csv", index=False)
    return "sorted.csv"


def test_a_log_sorted_by_its_label_gives_a_useful_model(cli, log, sample):
    result = cli("fit", log, "--model", "m", *SMALL)
    assert "grouped by click" in result.err and result.json["rows"]["trained"] == 5000
    assert 0.85 < result.json["progressive"]["ne"] < 1
    metrics = cli("eval", "--model", "m", sample, "--json").json["holdout"]
    assert metrics["ne"] < 0.95 and metrics["calibration"] == pytest.approx(1, abs=0.1)
    assert cli("fit", *SMALL, stdin=Path(log).read_bytes()).metrics == result.metrics


def test_its_hold_out_has_both_labels_and_later_passes_see_the_same_rows(cli, log):
    summary = cli("fit", log, "--holdout-last", 1000, "--passes", 2, *SMALL).json
    assert summary["holdout"]["rows"] == 1000 and 100 < summary["holdout"]["clicks"] < 250


def test_it_fails_where_an_output_needs_the_log_s_order(cli, log):
    result = cli("fit", log, "--model", "m", "--predictions", "p.csv", *SMALL)
    assert result.status == 1 and "grouped by click" in result.err and not Path("m").exists()


def test_rare_clicks_are_spread_over_a_long_log():
    labels = np.arange(200_000) < 2000
    model = onlinectr.fit(pd.DataFrame({"click": labels, "site": np.arange(200_000) % 7}), bits=12)
    assert model.progressive["rows"] == 200_000 and model.predict_one({"site": 1}) == pytest.approx(0.01, rel=0.25)


def test_clicks_meet_the_other_rows_of_their_own_campaign():
    """Each label's rows are sorted by campaign, and most clicks are the last campaign's."""
    chance = np.random.default_rng(0)
    campaigns = chance.integers(4, size=400_000)
    truth = np.array([0.01, 0.02, 0.04, 0.2])
    log = pd.DataFrame({"click": chance.random(len(campaigns)) < truth[campaigns], "campaign_id": campaigns})
    model = onlinectr.fit(log.sort_values(["click", "campaign_id"]), bits=12)
    assert model.predict(pd.DataFrame({"campaign_id": range(4)})) == pytest.approx(truth, rel=0.15)


def test_a_shuffle_of_many_piles_keeps_every_row_and_leaves_no_order(monkeypatch):
    monkeypatch.setattr(shuffling, "CHUNK_ROWS", 100)
    monkeypatch.setattr(shuffling, "PILES", 4)
    rows, ones = np.arange(5000), np.ones(5000, np.float32)
    batch = Batch("", rows, np.empty((5000, 0), np.uint32), np.empty((5000, 0)), ones, ones, np.zeros(5000))

    def order(size):
        stream = (Routed.of(batch[start : start + size]) for start in range(0, 5000, size))
        return np.concatenate([routed.batch.lines for routed in shuffling.shuffled(stream)])

    assert sorted(order(70)) == list(rows) and np.array_equal(order(70), order(5000))
    assert abs(np.corrcoef(order(70), rows)[0, 1]) < 0.05


@pytest.mark.parametrize("column", ["Clicks", "Impressions", "rate", None])
def test_a_sorted_report_is_shuffled(cli, column):
    chance = np.random.default_rng(0)
    shown = np.exp(chance.normal(8, 1, 300)).astype(int)
    clicks = chance.binomial(shown, chance.uniform(0.01, 0.05, 300))
    report = pd.DataFrame({"Page": np.arange(300), "Clicks": clicks, "Impressions": shown, "rate": clicks / shown})
    report = report.sort_values(column, ascending=False) if column else report
    report.drop(columns="rate").to_csv("report.csv", index=False)
    result = cli("fit", "report.csv", "--impressions", "Impressions", *SMALL)
    assert ("Starting again with --shuffle" in result.err) == bool(column)
