from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

import onlinectr
from onlinectr.analysis.evaluation.paired import PairedSums, student_quantile
from tests.simulators.coverage import DAY

OPTIONS = "--baseline", "old", "--group", "page", "--bits", 14


def losses(rows, column):
    return -np.log(np.where(rows.click, rows[column], 1 - rows[column]))


def check(found, rows, weights=None):
    """`rows` has the model's predictions as p."""
    ours, theirs = (log_loss(rows.click, rows[name], sample_weight=weights) for name in ("p", "old"))
    weights = np.ones(len(rows)) if weights is None else weights
    assert found["rows"] == len(rows)
    assert found["logloss"] == pytest.approx(theirs)
    assert found["difference"] == pytest.approx(ours - theirs, abs=1e-6)
    assert found["calibration"] == pytest.approx(weights @ rows.old / (weights @ rows.click))


@pytest.mark.parametrize("held", [0, 1000])
def test_figures_agree_with_scikit_learn(cli, requests, held):
    rows = requests.assign(w=np.arange(len(requests)) % 3 + 0.5)
    rows.loc[::50, "old"], rows.loc[7, "old"], rows.loc[3907, "old"] = np.nan, 0, 1
    rows.to_csv("log.csv", index=False)
    more = "--weight", "w", "--by", "site", "--predictions", "p.csv", *["--holdout-day", 4] * bool(held)
    summary = cli("fit", "log.csv", *OPTIONS, *more, "--json").json
    rows = rows.assign(p=pd.read_csv("p.csv").click)[-held:].dropna()
    found = summary["baseline"]
    check(found, rows, rows.w)
    assert found["auc"] == pytest.approx(roc_auc_score(rows.click, rows.old, sample_weight=rows.w), abs=1e-6)
    assert found["logloss"] / found["ne"] == pytest.approx(found["model"]["logloss"] / found["model"]["ne"])
    assert found["missing"] == (held or 4000) // 50
    for one in summary["slices"]["site"]:
        own = rows[rows.site == one["value"]]
        check(one["baseline"], own, own.w)


def test_the_interval_is_the_jackknife_over_runs_of_hours(cli, requests):
    rows = requests[:3600].assign(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(3600) * 24, "s"))
    rows.to_csv("log.csv", index=False)
    found = cli("fit", "log.csv", *OPTIONS, "--predictions", "p.csv", "--json").json["baseline"]
    rows = rows.assign(p=pd.read_csv("p.csv").click)
    differences, cluster = losses(rows, "p") - losses(rows, "old"), rows.time.dt.hour // 2
    without = np.array([differences[cluster != at].mean() for at in range(12)])
    margin = stats.t.ppf(0.975, 11) * np.linalg.norm(without - differences.mean())
    assert found["interval"] == pytest.approx([differences.mean() - margin, differences.mean() + margin], abs=1e-6)
    assert found["clusters"] == {"count": 12, "of": "hours"}


@pytest.mark.parametrize("freedom", [1, 1.3, 2, 4.5, 11])
def test_student_quantile(freedom):
    assert student_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-4)


@pytest.mark.parametrize(
    "changes", [{}, {"hours": 3, "requests": 300}, {"weights": 1}, {"timed": False}, {"hours": 1, "by_hour": 0}]
)
def test_the_interval_covers_the_true_difference(changes):
    assert 0.92 <= replace(DAY, **changes).coverage(200) <= 0.98


def test_rows_without_a_click_prove_nothing():
    rows, _ = DAY.log(0)
    paired = PairedSums(counts=True)
    paired.add(replace(rows[:500], labels=np.zeros(500, "f4"), baselines=np.full(500, 0.002)), np.full(500, 1e-3, "f4"))
    assert paired.metrics(0.1)["verdict"] == "unclear"


def test_batches_and_a_stray_time_change_nothing():
    rows, probabilities = DAY.log(0)
    rows.times[5] = 4e9
    found = []
    for size in (len(rows), 317):
        paired = PairedSums(counts=True)
        for at in range(0, len(rows), size):
            paired.add(rows[at : at + size], probabilities[at : at + size])
        found.append(paired.metrics(0.1))
    assert found[0] == found[1]
    assert found[0]["clusters"] == {"count": 7, "of": "hours"}


def test_neither_column_is_learned_or_needed(cli, requests, write):
    bare = requests.drop(columns=["old", "page"])
    for name, rows, options in (("with", requests, OPTIONS), ("without", bare, OPTIONS[-2:])):
        assert cli("fit", write(rows[:2000], "a"), *options, "--model", name).status == 0
        assert cli("fit", write(rows[2000:3000], "b"), *options, "--model", name, "--resume").status == 0
        assert cli("fit", write(rows[3000:], "c"), "--model", name, "--resume").status == 0
    with_them, without = (cli("predict", write(bare, "bare"), "--model", name) for name in ("with", "without"))
    assert with_them == without
    done = cli("eval", write(requests, "all"), "--model", "without", *OPTIONS[:4], "--json")
    assert done.json["baseline"]["logloss"] == pytest.approx(log_loss(requests.click, requests.old))
    assert "has no column" not in done.err


def test_several_files_give_no_warning(cli, requests, write):
    assert "warning" not in cli("fit", write(requests[:2000], "a"), write(requests[2000:], "b"), *OPTIONS).err


@pytest.mark.parametrize("follow", [[], ["--follow", "--idle-exit", 0.1]])
@pytest.mark.parametrize("joined", [False, True])
def test_live_logs_and_joins(cli, requests, follow, joined):
    rows = requests.assign(id=np.arange(len(requests)))
    rows.drop(columns=["click"] * joined).to_csv("log.csv", index=False)
    rows[rows.click == 1][["id", "time"]].to_csv("clicks.csv", index=False)
    join = ["--clicks", "clicks.csv", "--join-on", "id"] * joined
    done = cli("fit", "log.csv", *OPTIONS, *follow, *join, "--model", "m", "--json")
    summary = done._replace(out=done.out.splitlines()[-1]).json
    learned = requests[: summary["rows"]["trained"]]
    assert summary["columns"]["ignored"] == ["old", "page"]
    assert summary["baseline"]["logloss"] == pytest.approx(log_loss(learned.click, learned.old))
    assert summary["progressive"]["gauc"] > 0.6


def test_python_and_tune(cli, requests, log):
    online = onlinectr.ClickModel(baseline="old", group="page", bits=14)
    online.learn(requests)
    fitted = onlinectr.fit(requests, baseline="old", group="page", bits=14)
    bare = requests.drop(columns=["old", "page"])
    assert np.array_equal(online.predict(bare), fitted.predict(bare))
    assert fitted.evaluate(requests, baseline="old")["baseline"]["verdict"] == "better"
    tuned = cli("tune", log, *OPTIONS, "--crosses", 0, "--learner", "ftrl", "--json").json
    assert (tuned["columns"]["ignored"], tuned["config"]["baseline"]) == (["old", "page"], "old")


def test_a_model_that_learned_the_column_is_not_resumed(cli, log):
    cli("fit", log, "--model", "m", "--bits", 14)
    for options in (OPTIONS[:2], OPTIONS[2:4]):
        done = cli("fit", log, "--model", "m", "--resume", *options)
        assert (done.status, f"m learns '{options[1]}'" in done.err) == (2, True)
    assert "can't be both" in cli("fit", log, "--baseline", "old", "--numeric", "old").err


@pytest.mark.parametrize("cell", ["1.5", "-0.1", "high", "inf"])
def test_a_baseline_that_is_no_probability_makes_a_bad_row(cli, cell):
    Path("log.csv").write_text(f"click,ad,Old\n1,a,0.5\n0,b,{cell}\n0,a,1e-3\n0,b,NULL\n")
    done = cli("fit", "log.csv", "--baseline", "old", "--json")
    assert (done.json["rows"]["rejected"], done.json["baseline"]["missing"]) == (1, 1)
    assert f"log.csv, line 3: Old: '{cell}' is not a probability" in done.err


def test_a_misspelled_column_fails(cli, requests, write):
    cli("fit", path := write(requests, "log"), "--model", "m", *OPTIONS)
    for command in (["fit"], ["eval", "--model", "m"]):
        done = cli(*command, path, "--baseline", "odl")
        assert (done.status, "odl" in done.err) == (1, True)


def test_against_another_model_is_against_its_predictions(cli, requests, log):
    cli("fit", log, "--model", "new", *OPTIONS)
    cli("fit", log, "--model", "earlier", "--ignore", "ad,old,page", "--bits", 14)
    Path("p.csv").write_text(cli("predict", log, "--model", "earlier").out)
    requests.assign(old=pd.read_csv("p.csv").click).to_csv("scored.csv", index=False)
    common = "--model", "new", "--group", "page", "--by", "site"
    expected = cli("eval", "scored.csv", *common, "--baseline", "old", "--json").json
    found = cli("eval", log, *common, "--against", "earlier", "--json").json
    for key in ("logloss", "auc", "gauc", "difference", "interval"):
        assert found["baseline"][key] == pytest.approx(expected["baseline"][key], abs=1e-5)
    assert found["slices"]["site"][0]["baseline"]["verdict"] == "better"
    piped = cli("eval", "--model", "earlier", "--against", "new", stdin=log.read_bytes())
    assert "The model is worse than new" in piped.out
    assert "the same log loss as new" in cli("eval", log, "--model", "new", "--against", "new").out


def test_a_column_that_is_plainly_a_prediction_is_not_learned_unasked(cli, requests):
    predictions = ["pCTR", "predicted_ctr", "ranker.pctr_v2", "ClickProbability", "p_click", "y_pred", "model_score"]
    others = ["hist_ctr", "avg_pctr", "propensity_score", "quality_score", "predicted_age", "spectra", "top_click"]
    rows = requests[["click", "ad"]].assign(**dict.fromkeys(predictions + others, requests.old))
    rows.assign(prediction=requests.position, expected_ctr=requests.site).to_csv("log.csv", index=False)
    done = cli("fit", "log.csv", "--json")
    assert set(done.json["columns"]["ignored"]) == set(predictions)
    assert "'pCTR' looks like another model's prediction" in done.err
    assert "pCTR" in cli("fit", "log.csv", "--numeric", "pctr", "--json").json["columns"]["numeric"]


def test_a_percentage_is_a_hundredth(cli):
    Path("log.csv").write_text("click;ad;old\n1;a;0,5%\n0;b;25%\n0;b;0,125\n")
    found = cli("fit", "log.csv", "--baseline", "old", "--json").json["baseline"]
    assert found["calibration"] == pytest.approx(0.005 + 0.25 + 0.125)


@pytest.mark.parametrize("name", ["", "p:"])
def test_vowpal_wabbit_lines(cli, requests, name):
    lines = (f"{r.click} '{r.page}|ad {r.ad} |pos {r.position} |pctr {name}{r.old}\n" for r in requests.itertuples())
    Path("log.vw").write_text("".join(lines))
    assert cli("fit", "log.vw", "--json").json["columns"]["ignored"] == ["pctr"]
    options = "--baseline pctr --group tag --serve-as pos=1 --model m --json"
    summary = cli("fit", "log.vw", *options.split()).json
    plain = cli("fit", "log.vw", "--baseline", "pctr", "--json").json
    assert plain["baseline"]["logloss"] == pytest.approx(log_loss(requests.click, requests.old))
    assert summary["progressive"]["groups"]["mrr"] == requests.groupby("page").click.any().sum()
    Path("new.vw").write_text("'r1|ad a1\n'r1|ad a1 |pos 1\n'r1|ad a1 |pos 5\n")
    _, absent, first, last = cli("predict", "new.vw", "--model", "m").out.split()
    assert (absent == first != last, absent[:3]) == (True, "r1,")


def test_a_column_that_only_the_other_model_needs_is_blamed_on_it(cli, tmp_path):
    (tmp_path / "site.csv").write_text("click,site\n1,a\n0,b\n")
    (tmp_path / "ad.csv").write_text("click,ad\n1,a\n0,b\n")
    cli("fit", "site.csv", "--model", "new"), cli("fit", "ad.csv", "--model", "old")
    done = cli("eval", "site.csv", "--model", "new", "--against", "old")
    assert done.status == 1 and "--against old: site.csv has no column 'ad'" in done.err
