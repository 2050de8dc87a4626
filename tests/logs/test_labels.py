from pathlib import Path

import pytest

import onlinectr
from onlinectr.errors import DataError, UsageError
from tests.logs.reading import as_csv, read

EVENTS = "site,event\na,impression\nb,click\nc, CLICK\nd,\ne,conversion\nf,NULL\ng,1.0\nh,True\n"
FIRST_ROWS = "".join(f"{int(n % 5 == 0)},s{n % 7}\n" for n in range(1200))


@pytest.mark.parametrize(
    "positive, labels",
    [("click", "01100000"), ("Click,conversion", "01101000"), ("*", "11101011"), ("1", "00000011")],
)
def test_positive(positive, labels):
    assert read(EVENTS, label="event", positive=positive).labels == list(map(int, labels))


def test_positive_finds_the_label_and_is_sampled_like_any_other():
    result = read("site,event\na,view\nb,click\nc,view\n", positive="click", negative_rate=0.5)
    assert (result.schema.label, result.labels, result.weights) == ("event", [0, 1, 0], [2, 1, 2])
    with pytest.raises(UsageError, match="--impressions"):
        read(EVENTS, positive="click", impressions="site")


@pytest.mark.parametrize("no, yes, positive", [("impression", "click", "click"), ("", "7:18", "*")])
def test_a_model_remembers_positive_and_a_message_names_it(cli, no, yes, positive):
    Path("log.csv").write_text(as_csv([["site", "event"], *([f"s{n % 7}", no if n % 5 else yes] for n in range(100))]))
    for result in (cli("fit", "log.csv"), cli("fit", "log.csv", "--label", "event")):
        assert result.status == 1
        assert "--positive" in result.err
    cli("fit", "log.csv", "--label", "event", "--positive", positive, "--model", "m", "--bits", 10)
    assert cli("eval", "--model", "m", "log.csv", "--json").json["holdout"]["clicks"] == 20
    assert f"--positive {positive}" in cli("inspect", "--model", "m").out
    assert cli("fit", "log.csv", "--model", "m", "--resume", "--positive", "view").status == 2


def test_a_late_minus_one_is_refused_as_an_early_one_is(cli):
    Path("log.csv").write_text("click,site\n" + FIRST_ROWS + "-1,s1\n")
    result = cli("fit", "log.csv", "--bits", 10)
    assert result.status == 1
    assert "line 1202: click has '-1', and other rows have 0" in result.err
    assert cli("fit", "log.csv", "--bits", 10, "--positive", 1, "--json").json["rows"]["trained"] == 1201


def test_each_file_may_write_non_clicks_its_own_way(cli):
    Path("a.csv").write_text("click,site\n" + FIRST_ROWS)
    Path("b.csv").write_text("click,site\n" + FIRST_ROWS.replace("0,", "-1,"))
    assert cli("fit", "a.csv", "b.csv", "--bits", 10, "--json").json["rows"]["trained"] == 2400


def test_a_late_minus_one_in_memory():
    model = onlinectr.ClickModel(bits=10)
    model.learn([{"click": int(n % 5 == 0), "site": f"s{n % 7}"} for n in range(1200)])
    with pytest.raises(DataError, match="other rows have 0"):
        model.learn_one({"click": -1, "site": "s1"})
    assert model.progressive["rows"] == 1200


def test_a_followed_log_skips_a_late_minus_one_unless_it_has_changed_for_good(cli):
    command = "fit", "--follow", "log.csv", "--model", "m", "--bits", 10, "--idle-exit", 0, "--rejects", "bad.csv"
    Path("log.csv").write_text(text := "click,site\n" + FIRST_ROWS)
    assert cli(*command).status == 0
    Path("log.csv").write_text(text := text + "-1,s1\n0,s2\n")
    assert cli(*command).status == 0
    assert onlinectr.load("m").progressive["rows"] == 1201
    assert "-1,s1" in Path("bad.csv").read_text()
    Path("log.csv").write_text(text + FIRST_ROWS.replace("0,", "-1,") * 2)
    assert cli(*command).status == 1
    assert onlinectr.load("m").progressive["rows"] == 1201
