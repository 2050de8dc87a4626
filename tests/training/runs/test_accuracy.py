"""Frozen models on the last fifth of real logs. Each bound is within about 1% of what the learner achieves."""

import pytest

import onlinectr


@pytest.mark.parametrize(
    ("log", "held_out", "learner", "most_ne", "least_auc"),
    [
        ("avazu_10_days.csv", 2200, None, 0.902, 0.72),
        ("avazu_10_days.csv", 2200, "ftrl", 0.912, 0.71),
        ("avazu_10_days.csv", 2200, "adpredictor", 0.912, 0.71),
        ("avazu_first_hour.csv", 6498, None, 0.873, 0.745),
        ("avazu_first_hour.csv", 6498, "ftrl", 0.893, 0.725),
        ("avazu_first_hour.csv", 6498, "adpredictor", 0.893, 0.725),
    ],
)
def test_loss_ranking_and_calibration_on_avazu(public_data, log, held_out, learner, most_ne, least_auc):
    model = onlinectr.fit(public_data / "real" / log, holdout_last=held_out, learner=learner, bits=20)
    holdout = model.summary["holdout"]
    assert holdout["ne"] < most_ne
    assert holdout["auc"] > least_auc
    assert holdout["calibration"] == pytest.approx(1, abs=0.1)


def test_the_default_finds_the_signal_in_few_installs(public_data):
    log = public_data / "real/talkingdata.csv"
    model = onlinectr.fit(log, label="is_attributed", ignore="attributed_time", holdout_last=20_000, bits=20)
    assert model.summary["holdout"]["ne"] < 0.43  # of 38 installs, so the bound is looser


def test_the_default_invents_no_signal(public_data):
    model = onlinectr.fit(public_data / "real/open_bandit.csv.gz", holdout_last=2000, bits=20)
    assert model.summary["holdout"]["ne"] < 1.015
