from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinectr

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
