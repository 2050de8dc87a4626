import csv
import io
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

from onlinectr.analysis.evaluation import holdout
from onlinectr.model import store
from tests.conftest import learned_state

SMALL = "--bits", 16


@pytest.fixture
def lines(sample):
    return sample.read_text().splitlines(keepends=True)


def write(name, lines):
    Path(name).write_text("".join(lines))
    return name


def column(text, name="click"):
    return [row[name] for row in csv.DictReader(io.StringIO(text))]


def on_day_ten(line):
    return line.split(",")[2].startswith("240310")


def flipped(line):
    first, label, rest = line.split(",", 2)
    return f"{first},{1 - int(label)},{rest}"


def test_the_real_log_beats_the_constant(cli, public_data):
    summary = cli(
        "fit", "--holdout-day", 10, "--json", stdin=(public_data / "real/avazu_10_days.csv").read_bytes()
    ).json
    assert summary["rows"] == {"read": 11_000, "trained": 9835, "held_out": 1165, "skipped": 0, "rejected": 0}
    assert (summary["holdout"]["day"], summary["holdout"]["clicks"]) == ("2014-10-30", 199)
    assert summary["holdout"]["ne"] < 0.93


def test_a_pipe_gives_what_a_file_gives(cli, sample):
    options = "--holdout-day", 9, "--json", *SMALL
    assert cli("fit", *options, stdin=sample.read_bytes()).metrics == cli("fit", sample, *options).metrics


def test_holdout_loss_is_that_of_predict_and_eval(cli, lines):
    summary = cli("fit", write("log.csv", lines), "--holdout-day", 10, "--model", "m", "--json", *SMALL).json
    write("ten.csv", [lines[0], *filter(on_day_ten, lines[1:])])
    predicted = list(map(float, column(cli("predict", "--model", "m", "ten.csv").out)))
    assert summary["holdout"]["logloss"] == pytest.approx(log_loss(column(Path("ten.csv").read_text()), predicted))
    evaluated = cli("eval", "--model", "m", "ten.csv", "--json").json["holdout"]
    assert [evaluated[key] for key in ("logloss", "ne", "auc")] == [
        summary["holdout"][key] for key in ("logloss", "ne", "auc")
    ]
    assert sum(map(sum, evaluated["confusion"])) == evaluated["rows"]


def test_held_out_labels_move_no_weight_and_no_flag(cli, lines):
    write("a.csv", lines)
    write("b.csv", [lines[0], *(flipped(line) if on_day_ten(line) else line for line in lines[1:])])
    options = "--holdout-day", 10, "--noise-threshold", 0.1, "--json", *SMALL
    a, b = (cli("fit", f"{name}.csv", "--model", name, "--noise-out", f"{name}.noise", *options).json for name in "ab")
    assert learned_state("a") == learned_state("b")
    assert a["noise"] == b["noise"] and a["noise"]["flagged"]
    assert Path("a.noise").read_text() == Path("b.noise").read_text().replace("b.csv", "a.csv")


def test_later_days_are_left_alone(cli, sample):
    by_number, by_date = (
        cli("fit", sample, "--holdout-day", day, "--json", *SMALL).metrics for day in (8, "2024-03-08")
    )
    assert by_number == by_date
    assert by_number["rows"] == {"read": 5000, "trained": 3500, "held_out": 500, "skipped": 1000, "rejected": 0}


def test_an_empty_holdout_lists_the_days(cli, lines):
    result = cli(
        "fit", write("nine.csv", [line for line in lines if not on_day_ten(line)]), "--holdout-day", 10, "--model", "m"
    )
    assert result.status == 1 and "9 days" in result.err and "2024-03-09" in result.err
    assert not Path("m").exists()


def test_a_late_first_day_starts_a_file_again(cli, lines, monkeypatch):
    monkeypatch.setattr(holdout, "PREVIEW_ROWS", 100)
    write("backwards.csv", [lines[0], *lines[:0:-1]])
    result = cli("fit", "backwards.csv", "--holdout-day", 3, "--json", *SMALL)
    assert result.err.count("starting again") == 1
    assert result.metrics == cli("fit", "backwards.csv", "--holdout-day", "2024-03-03", "--json", *SMALL).metrics


def test_a_late_first_day_on_a_long_pipe_asks_for_a_date(cli, monkeypatch):
    monkeypatch.setattr("onlinectr.logs.sources.rereading.KEPT_BYTES", 1000)
    log = "click,time,a\n" + "1,2024-03-02,x\n0,2024-03-03,y\n" * (holdout.PREVIEW_ROWS // 2) + "0,2024-03-01,x\n"
    with open(write("log.csv", [log])) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        result = cli("fit", "--holdout-day", 2, *SMALL)
    assert result.status == 1 and "--holdout-day 2024-03-02" in result.err and "line 100002" in result.err


def test_predictions_keep_a_shuffled_logs_order(cli, lines):
    body = random.Random(0).sample(lines[1:], len(lines) - 1)
    body[7] = "7,2" + body[7][body[7].index(",") + 2 :]
    write("log.csv", [lines[0], *body])
    assert cli("fit", "log.csv", "--holdout-day", 10, "--predictions", "p.csv", "--model", "m", *SMALL).status == 0
    written, frozen = Path("p.csv").read_text(), cli("predict", "--model", "m", "log.csv").out
    assert column(written, "id") == [line.split(",")[0] for line in body]
    assert column(written)[7] == ""
    pairs = [(a, b) for line, a, b in zip(body, column(written), column(frozen), strict=True) if on_day_ten(line) and a]
    assert len(pairs) >= 499 and all(a == b for a, b in pairs)


def test_holdout_last_and_learning_it(cli, lines, sample):
    summary = cli("fit", sample, "--holdout-last", 777, "--model", "held", "--json", *SMALL).json
    assert (summary["rows"]["trained"], summary["holdout"]["rows"]) == (4223, 777)
    cli("fit", write("head.csv", lines[:-777]), "--model", "head", *SMALL)
    assert learned_state("held") == learned_state("head")
    learned = cli("fit", sample, "--holdout-last", 777, "--learn-holdout", "--model", "both", "--json", *SMALL).json
    cli("fit", sample, "--model", "all", *SMALL)
    assert learned_state("both") == learned_state("all")
    assert learned["holdout"]["logloss"] == summary["holdout"]["logloss"]
    assert cli("fit", sample, "--holdout-last", 5000, *SMALL).status == 1


def test_resuming_gives_the_bits_of_an_unbroken_run(cli, lines):
    write("a.csv", lines[:1501]), write("b.csv", [lines[0], *lines[1501:]])
    options = "--ignore", "C1", *SMALL
    cli("fit", "a.csv", "b.csv", "--model", "whole", *options)
    cli("fit", "a.csv", "--model", "parts", *options)
    for conflict in (("--bits", 17), ("--learner", "ftrl"), ("--label", "C1")):
        result = cli("fit", "b.csv", "--model", "parts", "--resume", *conflict)
        assert result.status == 2 and f"{conflict[0]} conflicts" in result.err
    assert cli("fit", "b.csv", "--model", "parts", "--resume", "--label", "Click").status == 0
    assert learned_state("parts") == learned_state("whole")


@pytest.mark.parametrize(
    "words",
    [
        ["--model", "old"],
        ["--model", "log.csv", "--overwrite"],
        ["--predictions", "./log.csv"],
        ["--predictions", "x", "--rejects", "x"],
        ["--holdout-day", "0"],
        ["--holdout-day", "2", "--holdout-last", "5"],
        ["--keep", "first"],
        ["--resume"],
    ],
)
def test_bad_usage_touches_nothing(cli, lines, words):
    write("log.csv", lines), write("old", "precious")
    assert cli("fit", "log.csv", *words).status == 2
    assert Path("old").read_text() == "precious" and Path("log.csv").read_text() == "".join(lines)


def test_no_rows_and_no_clicks_are_errors(cli, lines):
    assert cli("fit", write("empty.csv", lines[:1]), *SMALL).status == 1
    result = cli("fit", write("none.csv", [line for line in lines if line.split(",")[1] != "1"]), *SMALL)
    assert result.status == 1 and "is a click" in result.err


def test_bad_rows_are_named_kept_and_never_learned(cli, lines):
    write("bad.csv", [*lines[:2000], "=1+1,2,3\n", *lines[2000:]]), write("good.csv", lines)
    result = cli("fit", "bad.csv", "--model", "bad", "--rejects", "rejects.csv", "--json", *SMALL)
    assert result.json["rows"]["rejected"] == 1 and "bad.csv, line 2001" in result.err
    assert column(Path("rejects.csv").read_text(), "row") == ["'=1+1,2,3"]
    cli("fit", "good.csv", "--model", "good", *SMALL)
    assert learned_state("bad") == learned_state("good")
    strict = cli("fit", "bad.csv", "--strict", "--model", "strict", *SMALL)
    assert strict.status == 1 and "line 2001" in strict.err and not Path("strict").exists()


@pytest.mark.parametrize(("bad", "clicks", "status"), [(10, 5, 0), (11, 110, 0), (11, 109, 1), (60, 2000, 1)])
def test_too_many_bad_rows_fail_the_run(cli, bad, clicks, status):
    write("log.csv", ["click,a\n", *["0,x\n"] * 3000, *["1,y\n"] * clicks, *["maybe,y\n"] * bad])
    assert cli("fit", "log.csv", "--model", "m", *SMALL).status == status
    assert Path("m").exists() == (status == 0)


def test_passes_stop_when_the_holdout_does(cli, sample):
    options = sample, "--holdout-day", 10, "--learner", "ftrl", "--alpha", 0.05, "--json", *SMALL
    one, many = cli("fit", *options).json, cli("fit", *options, "--passes", 50, "--model", "m").json
    losses = many["passes"]["holdout_logloss"]
    assert 2 < len(losses) < 50 and losses[0] == one["holdout"]["logloss"]
    assert many["holdout"]["logloss"] == min(losses) == losses[-2]
    assert many["progressive"] == one["progressive"]
    assert store.load("m").progressive.whole.rows == 4500


def test_a_config_file_lies_under_the_command_line(cli, sample):
    write("best.toml", ['learner = ["ftrl"]\nalpha = 0.3\nbits = 10\nholdout-day = 2024-03-10\n'])
    stated = cli("fit", sample, "--learner", "ftrl", "--alpha", 0.3, "--holdout-day", 10, "--json", *SMALL)
    assert cli("fit", sample, "--config", "best.toml", "--json", *SMALL).metrics == stated.metrics
    result = cli("fit", sample, "--config", write("typo.toml", ["alfa = 1\n"]))
    assert result.status == 2 and "'alpha'" in result.err


def test_a_narrow_column_gets_finer_bins(cli):
    draw = np.random.default_rng(0)
    latitudes, prices = draw.uniform(40.5, 40.9, 4000), draw.lognormal(0, 2, 4000)
    clicks = draw.random(4000) < np.where(abs(latitudes - 40.7) < 0.1, 0.5, 0.05)
    lines = (
        f"{int(c)},{x:.5f},{p:.3f},{n}.5\n"
        for n, (c, x, p) in enumerate(zip(clicks, latitudes, prices, strict=True), 9000)
    )
    Path("log.csv").write_text("click,lat,price,uptime\n" + "".join(lines))
    summary = cli("fit", "log.csv", "--holdout-last", 1000, "--model", "m", "--by", "lat", "--json").json
    assert summary["holdout"]["ne"] < 0.87
    assert store.load("m").schema.shifts == {"lat": 42}
