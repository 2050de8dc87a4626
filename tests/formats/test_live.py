"""A service that a release left stopped goes on as it did under that release. `make_live.py` says what each holds."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tests.formats.make_live import MODEL, append, follow, predict

HERE = Path(__file__).parent
SIMULATORS = HERE.parent / "tests" / "simulators"


def services(*names, formats="*"):
    folders = sorted(path.parent for name in names for path in HERE.glob(f"{formats}/live/{name}/options"))
    assert len(folders) >= len(names)
    return pytest.mark.parametrize("service", folders, ids=lambda path: str(path.relative_to(HERE)))


@pytest.fixture
def onlinectr(cli, service):
    """Runs a command in a copy of the stopped service's folder, and gives its output."""
    shutil.copytree(service / "stopped", ".", dirs_exist_ok=True)

    def run(*words):
        result = cli(*words)
        assert result.status == 0, result.err
        return result.out

    return run


def column(text, name):
    return [row[name] for row in csv.DictReader(text.splitlines())]


def assert_same_predictions(text, path):
    expected = path.read_text()
    assert column(text, "id") == column(expected, "id")
    for name in expected.split()[0].split(",")[1:]:
        ours, theirs = ([float(cell or "nan") for cell in column(one, name)] for one in (text, expected))
        assert ours == pytest.approx(theirs, rel=1e-4, nan_ok=True)


def assert_same_figures(summary, service, *sections):
    """A later release may add keys."""
    expected = json.loads((service / "expected/summary.json").read_text())
    for section in filter(expected.get, sections):
        assert {key: summary[section][key] for key in expected[section]} == pytest.approx(expected[section], rel=1e-4)


@services("*")
def test_it_predicts_as_it_did(onlinectr, service):
    assert_same_predictions(predict(onlinectr, service), service / "expected/before.csv")


@services("in_mid_log", "paused", "waiting", "joined", "joined_with_text", "plain_fit")
def test_it_goes_on_to_the_same_figures_and_predictions(onlinectr, service):
    append(service / "added")
    assert_same_figures(follow(onlinectr, service), service, "rows", "progressive", "recent", "guard", "join")
    assert_same_predictions(predict(onlinectr, service), service / "expected/after.csv")


@services("in_mid_log", "joined_with_text")
def test_its_outputs_hold_each_row_once(onlinectr, service):
    outputs = list(Path().glob("*.csv"))
    for path in outputs:
        path.write_bytes(path.read_bytes() + b"written,after\nthe checkpoi")
    append(service / "added")
    summary = follow(onlinectr, service)
    assert_same_predictions(Path("predictions.csv").read_text(), service / "expected/predictions.csv")
    for name, cells in ("noise.csv", ("id", "site", "price")), ("rejects.csv", ("row",)):
        if Path(name) in outputs:
            ours, theirs = Path(name).read_text(), (service / "expected" / name).read_text()
            assert all(column(ours, one) == column(theirs, one) for one in ("file", "line", *cells))
    assert summary["noise"]["flagged"] == len(column(Path("noise.csv").read_text(), "id"))
    by_chance = json.loads((service / "expected/summary.json").read_text())["noise"]["expected_by_chance"]
    assert summary["noise"]["expected_by_chance"] == pytest.approx(by_chance, rel=1e-4)


@services("in_mid_log")
def test_it_finds_its_place_after_another_rotation(onlinectr, service):
    append(service / "added")
    Path("live.log.1").rename("live.log.2")
    Path("live.log").rename("live.log.1")
    Path("live.log").touch()
    assert_same_figures(follow(onlinectr, service), service, "rows", "progressive")


@services("paused")
def test_its_pause_ends_when_the_clicks_return(onlinectr, service):
    append(service / "added")
    before = follow(onlinectr, service)
    _, *rows = Path("live.log").read_text().splitlines()
    with open("live.log", "a") as log:
        for number, click, moment, rest in (row.split(",", 3) for row in rows[:1000]):
            print(int(number) + len(rows), click, int(moment) + len(rows), rest, sep=",", file=log)
    after = follow(onlinectr, service)
    assert (before["guard"]["paused"], after["guard"]["paused"], after["guard"]["pauses"]) == (True, False, 1)
    assert after["rows"]["trained"] > before["rows"]["trained"] + 800


@services("leaking", formats=1)  # the release of format 2 had proved the leak by the stop
def test_it_remembers_the_evidence_of_a_leak(onlinectr, service):
    assert json.loads(onlinectr("inspect", "--model", MODEL, "--json"))["columns"]["ignored"] == []
    append(service / "added")
    assert follow(onlinectr, service)["columns"]["ignored"] == ["landed"]
