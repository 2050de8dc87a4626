"""`--negative-rate COLUMN`, and a new `--weight`, `--negative-rate` or `--serve-as` for a trained model."""

import csv
import json
from pathlib import Path

import pytest

import onlinectr
from onlinectr.model import store
from tests.logs.reading import read
from tests.training.live.following import catch_up

FIT = "--bits", 12, "--learner", "ftrl", "--model", "m", "--json"


def rows(start, stop, **more):
    """A fifth are clicks."""
    return [
        {"click": int(row % 5 == 0), "position": f"p{row % 3}", "ad": f"a{row % 7}"} | more
        for row in range(start, stop)
    ]


def learned_weight():
    return store.load("m").progressive.whole.weight


def write(name, rows):
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_each_row_may_have_its_own_negative_rate():
    found = read("click,ad,r\n0,a,0.1\n1,b,0.1\n0,c,0.5\n0,d,\n0,e,0\n0,f,2\n0,g,x\n", negative_rate="r")
    assert found.weights == [10, 1, 2, 1] and found.fields == ["ad"]
    assert len(found.faults) == 3 and all("share of non-clicks" in str(fault) for fault in found.faults)


def test_a_column_of_rates_in_fit_eval_and_python(cli):
    write("log.csv", rows(0, 1000, R=0.25))
    own = cli("fit", "log.csv", *FIT, "--negative-rate", "R").json
    assert own["columns"]["sample_rate"] == "R"
    assert learned_weight() == 3400
    unsampled, by_column, constant = (
        cli("eval", "log.csv", "--model", "m", "--json", *more)
        for more in ((), ("--negative-rate", "R"), ("--negative-rate", 0.25))
    )
    assert "taken as unsampled" in unsampled.err
    assert unsampled.json["holdout"] != by_column.json["holdout"] == constant.json["holdout"]
    assert "--negative-rate R" in cli("inspect", "--model", "m").out
    model = onlinectr.load("m")
    model.learn_one(rows(1, 2, R=0.01)[0])
    model.save("m", overwrite=True)
    assert learned_weight() == 3500 and 0 < model.predict_one({"ad": "a1", "position": "p1"}) < 1


@pytest.mark.parametrize("before", [{}, {"w": 1}], ids=["new column", "learned column"])
@pytest.mark.parametrize(("option", "value", "weight"), [("--weight", 3, 1500), ("--negative-rate", 0.1, 4100)])
def test_resume_takes_a_new_column_of_weights(cli, before, option, value, weight):
    write("old.csv", rows(0, 1000, **before))
    write("new.csv", rows(1, 501, w=value))
    write("next.csv", rows(2, 502, w=value))
    cli("fit", "old.csv", *FIT)
    assert "'ww'" in cli("fit", "new.csv", *FIT, "--resume", option, "ww").err
    assert "another role" in cli("fit", "new.csv", *FIT, "--resume", option, "click").err
    result = cli("fit", "new.csv", *FIT, "--resume", option, "w")
    assert learned_weight() == 1000 + weight and f"with {option} w" in result.err
    result = cli("fit", "next.csv", *FIT, "--resume")
    assert learned_weight() == 1000 + 2 * weight
    assert "w" not in result.json["columns"]["categorical"] + result.json["columns"]["numeric"]


def test_a_follower_takes_a_weight_before_its_log_has_one(cli):
    def append(rows):
        with open("live.log", "a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    append(rows(0, 1000))
    catch_up(cli, "--learner", "ftrl")
    append(rows(0, 100) + rows(0, 100, w=5))
    summary = catch_up(cli, "--weight", "w").json
    assert (summary["rows"]["trained"], learned_weight()) == (1200, 1600)


def test_a_new_weight_for_wabbit_lines_is_read_from_its_namespace(cli):
    Path("old.vw").write_text("1 |ad a\n-1 |ad b\n" * 50)
    Path("new.vw").write_text("1 |ad a |w 3\n-1 |ad b |w 3\n" * 50)
    cli("fit", "old.vw", *FIT)
    cli("fit", "new.vw", *FIT, "--resume", "--weight", "w")
    assert learned_weight() == 400


@pytest.mark.parametrize("more", [(), ("--half-life", 1000)])
def test_serve_as_applies_at_once_and_may_change(cli, more):
    write("log.csv", rows(0, 1000))
    cli("fit", "log.csv", *FIT)
    for value in "p1", "p2":
        expected = onlinectr.load("m").predict_one({"ad": "a1", "position": value})
        assert cli("fit", "log.csv", *FIT, "--resume", "--serve-as", f"position={value}", *more).status == 0
        assert onlinectr.load("m").predict_one({"ad": "a1"}) == expected
    assert "not a feature" in cli("fit", "log.csv", *FIT, "--resume", "--serve-as", "slot=1").err
    assert catch_up(cli, "--serve-as", "position=p0", log="log.csv").json["columns"]["serve_as"] == ["position=p0"]
