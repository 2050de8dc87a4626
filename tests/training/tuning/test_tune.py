import tomllib
from pathlib import Path

import numpy as np
import pytest

from onlinectr.options.learning import Learning
from onlinectr.training.tuning import tuner as tuning
from onlinectr.training.tuning.trials import Result
from onlinectr.training.tuning.tuning_plan import TuningPlan

SMALL = "--bits", 16
GRID = "--learner", "ftrl", "--crosses", 0, *SMALL


@pytest.fixture
def crossed(tmp_path):
    """Clicks depend on site and ad together, and on neither alone."""
    random = np.random.default_rng(0)
    cells = random.integers(6, size=(6000, 4))
    clicks = random.random(6000) < 0.1 + 0.3 * ((cells[:, 1] + cells[:, 3]) % 2)
    lines = (f"{int(y)},a{a},b{b},c{c},d{d}\n" for y, (a, b, c, d) in zip(clicks, cells, strict=True))
    (tmp_path / "log.csv").write_text("Clicked it,os,Site,city,Ad\n" + "".join(lines))
    return "log.csv", "--label", "Clicked it", "--holdout-last", 1000, "--auto-crosses", 0, *SMALL


def test_each_setting_scores_as_its_own_fit_would(cli, sample):
    trials = cli("tune", sample, *GRID, "--holdout-day", 10, "--json").json["trials"]
    assert len(trials) == 16
    assert [trial["progressive"] for trial in trials] == sorted(trial["progressive"] for trial in trials)
    for trial in trials[::5]:
        settings = [word for name in ("alpha", "beta", "l1", "l2") for word in (f"--{name}", trial["options"][name])]
        alone = cli("fit", sample, "--learner", "ftrl", *SMALL, *settings, "--holdout-day", 10, "--json").json
        for part in "progressive", "holdout":
            assert trial[part] == pytest.approx(alone[part]["logloss"], rel=1e-5)


def test_each_list_gives_the_settings_to_try(cli, sample):
    lists = "--alphas", 0.2, "--betas", "0.5,2", "--l1s", "0.1,3", "--l2s", 5
    trials = [trial["options"] for trial in cli("tune", sample, *GRID, *lists, "--json").json["trials"]]
    tried = {(one["beta"], one["l1"]) for one in trials if (one["alpha"], one["l2"]) == (0.2, 5)}
    assert tried == {(0.5, 0.1), (0.5, 3), (2, 0.1), (2, 3)}


def test_the_planted_cross_is_found_and_its_config_gives_the_same_loss(cli, crossed):
    summary = cli("tune", *crossed, "--out", "best.toml", "--json").json
    assert summary["crosses"][0]["cross"] == "Ad:Site"
    assert summary["crosses"][0]["holdout_gain"] > 0.05
    assert tomllib.loads(Path("best.toml").read_text())["label"] == "Clicked it"
    again = cli("fit", "log.csv", "--config", "best.toml", "--holdout-last", 1000, "--json").json
    assert again["holdout"]["logloss"] == summary["best"]["holdout"]


def test_a_cross_that_the_default_finds_unaided_is_still_named_with_its_worth(cli, crossed):
    (first, *_) = cli("tune", *crossed, "--auto-crosses", 16, "--json").json["crosses"]
    assert first["cross"] == "Ad:Site" and first["holdout_gain"] > 0.05


def test_a_pipe_gives_what_a_file_does(cli, crossed):
    piped = cli("tune", *crossed[1:], "--json", stdin=Path("log.csv").read_bytes())
    assert piped.metrics == cli("tune", *crossed, "--json").metrics


def test_rows_past_the_sample_count_too(cli, crossed, monkeypatch):
    whole = cli("tune", *crossed, "--crosses", 0, "--json").metrics
    monkeypatch.setattr(tuning, "SAMPLE_ROWS", 777)
    assert cli("tune", *crossed, "--crosses", 0, "--json").metrics == whole


def test_the_summary_names_the_winner_and_the_crosses(cli, crossed):
    out = cli("tune", *crossed).out
    assert "--cross Ad:Site" in out.split("Best:")[1]
    assert "on the hold-out" in out


def test_lists_and_stated_options_shape_the_grid(cli, sample):
    trials = cli("tune", sample, *GRID, "--alphas", "0.2,0.4", "--l1", 3, "--l2s", 2, "--json").json["trials"]
    tried = {tuple(trial["options"][name] for name in ("alpha", "l1", "l2")) for trial in trials}
    assert tried == {(0.2, 3, 2), (0.4, 3, 2), (0.1, 3, 1)}


def test_a_winner_that_loses_on_the_holdout_is_passed_over():
    untuned, lucky, sound = (Learning(bits=bits) for bits in (10, 11, 12))
    results = [Result(untuned, 0.5, 0.5), Result(lucky, 0.3, 0.51), Result(sound, 0.4, 0.49)]
    assert tuning.verdict(TuningPlan([], untuned, []), results)["best"]["options"] == {"bits": 12}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--alphas", "fast"), "--alphas"),
        (("--alphas", "nan"), "--alphas"),
        (("--alphas", ",".join(map(str, range(1, 20)))), "at most 64"),
        (("--out", "log.csv"), "also an input"),
        (("--passes", 2), "--passes"),
    ],
)
def test_bad_usage(cli, crossed, words, message):
    result = cli("tune", *crossed, *words)
    assert result.status == 2
    assert message in result.err


def test_a_log_without_clicks_is_an_error(cli, tmp_path):
    (tmp_path / "log.csv").write_text("click,site,ad\n" + "0,a,b\n0,c,d\n" * 20)
    result = cli("tune", "log.csv", *SMALL)
    assert result.status == 1
    assert "is a click" in result.err


@pytest.mark.parametrize(("site", "ad"), [("ga:site", "ga:ad"), ("os:town", "Größe\\\x7f😀")])
def test_odd_names_are_crossed_and_survive_the_config(cli, crossed, site, ad):
    log = Path("log.csv")
    log.write_text(log.read_text().replace("Site", site).replace("Ad", ad), "utf-8")
    best = cli("tune", *crossed, "--crosses", 1, "--out", "best.toml", "--json").json["best"]
    assert best["options"]["cross"][0] in (f"{site}:{ad}", f"{ad}:{site}")
    again = cli("fit", log, "--config", "best.toml", "--holdout-last", 1000, "--json").json
    assert again["holdout"]["logloss"] == best["holdout"]


def test_numbers_that_share_a_bin_are_tried_scaled(cli):
    random = np.random.default_rng(0)
    north = random.normal(size=3000)
    lines = (f"{int(random.logistic() < 2 * x - 1)},{40.7 + x / 20:.5f}\n" for x in north)
    Path("log.csv").write_text("click,latitude\n" + "".join(lines))
    stated = "--numeric", "latitude"  # with every role stated, the bins keep their usual width
    best = cli("tune", "log.csv", *stated, "--holdout-last", 500, "--json", *SMALL).json["best"]
    assert best["options"]["numeric_as"] == "scaled"
    assert best["holdout_gain"] > 0.1


def test_a_config_that_cannot_be_written_is_named(cli, crossed):
    result = cli("tune", *crossed, "--out", "/dev/full")
    assert result.status == 1
    assert "can't write /dev/full" in result.err


def test_the_config_names_the_text_that_was_found(cli):
    Path("log.csv").write_text("click,query\n" + "".join(f"{n % 2},red{n % 7} hat{n % 5}\n" for n in range(200)))
    assert cli("tune", "log.csv", "--crosses", 0, *SMALL, "--json").json["config"]["text"] == ["query"]
