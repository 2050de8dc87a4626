"""MODEL.state: what it holds, and that it always belongs to its model."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import onlinectr
from onlinectr.model import store

START, PHONE = 1_700_000_000, 15_550_000_000
FOLLOW = "fit", "--follow", "log.csv", "--model", "m", "--bits", 10, "--idle-exit", 0, "--ignore", "email", "--json"
JOIN = "--clicks", "clicks.csv", "--join-on", "id", "--wait", "10m"


def write_logs(count, quiet=0):
    """Simulated rows, each with a number of its own. The last `quiet` have no click, so the guard has them waiting."""
    random = np.random.default_rng(0)
    clicked = (random.random(4000) < 0.2)[:count] & (np.arange(count) < count - quiet)
    rows = [
        f"{n},{int(click)},{START + 7 * n},s{n % 7},{PHONE + 7919 * n},person{n}@example.test\n"
        for n, click in enumerate(clicked)
    ]
    header = "id,click,time,site,phone,email\n"
    Path("log.csv").write_text(header + "".join(rows))
    Path("clicks.csv").write_text(header + "".join(np.array(rows)[clicked]))


def rows_in(data):
    """How many rows' times or numbers are in some bytes, as floats or as text."""
    values = np.concatenate([START + 7.0 * np.arange(2000), PHONE + 7919.0 * np.arange(2000)])
    return sum(value.tobytes() in data or b"%d" % value in data for value in values)


def state_bytes():
    return b"".join(path.read_bytes() for path in Path("m.state").rglob("*") if path.is_file())


def last_summary(result):
    return result._replace(out=result.out.splitlines()[-1]).json


@pytest.mark.parametrize("more", [(), JOIN])
def test_only_the_state_holds_rows_and_nothing_holds_an_ignored_column(cli, more):
    write_logs(2000, quiet=60)
    summary = last_summary(cli(*FOLLOW, *more, "--predictions", "p.csv", "--keep-checkpoints", 1))
    assert summary["join"]["waiting_impressions"] if more else summary["guard"]["waiting"]
    (kept,) = Path("m.checkpoints").iterdir()
    assert kept.read_bytes() == Path("m").read_bytes()
    for shared in Path("m").read_bytes(), pickle.dumps(onlinectr.load("m")):
        assert rows_in(shared) < 10  # the change detector's and the run's latest times
        assert b"example.test" not in shared
    assert rows_in(state_bytes()) > 1000
    assert b"example.test" not in state_bytes()
    assert os.stat("m.state").st_mode & 0o077 == 0


def test_waiting_rows_keep_the_text_that_an_output_needs(cli):
    write_logs(2000, quiet=60)
    cli(*FOLLOW, "--noise-out", "noise.csv")
    assert b"person1999@example.test" in state_bytes()
    assert b"example.test" not in Path("m").read_bytes()


def test_the_model_file_has_no_value_that_came_once(cli):
    write_logs(2000)
    cli("fit", "log.csv", "--model", "m", "--bits", 10, "--ignore", "site,time,phone", "--categorical", "email")
    assert not load_file("m")["components.columns.sketches"].any()


@pytest.mark.parametrize("more", [(), JOIN])
def test_a_model_without_its_state_predicts_the_same_and_learns_no_row_twice(cli, more):
    write_logs(2000, quiet=60)
    before = last_summary(cli(*FOLLOW, *more))
    predictions = cli("predict", "--model", "m", "log.csv").out
    shutil.rmtree("m.state")
    assert cli("predict", "--model", "m", "log.csv").out == predictions

    with open("log.csv", "a") as log, open("clicks.csv", "a") as clicks:
        for n in range(2000, 3000):
            row = f"{n},{int(n % 5 == 0)},{START + 7 * n},s{n % 7},{PHONE},\n"
            log.write(row)
            clicks.write(row if n % 5 == 0 else "")
    result = cli(*FOLLOW, *more)
    assert "the head's sample starts anew" in result.err and "are lost" in result.err
    after = last_summary(result)
    waiting = after["guard"]["waiting"] + (after["join"]["waiting_impressions"] if more else 0)
    assert after["progressive"]["rows"] == before["progressive"]["rows"] + 1000 - waiting
    assert after["progressive"]["clicks"] - before["progressive"]["clicks"] == pytest.approx(200 - waiting / 5, abs=1)


def test_at_every_step_of_a_save_the_model_has_its_state(cli, monkeypatch):
    """A kill can fall before or after any rename or deletion."""
    write_logs(1200)
    cli(*FOLLOW, "--keep-checkpoints", 1)
    write_logs(1500)
    found = []

    def checking(change):
        def checked(*arguments):
            result = change(*arguments)
            for path in "m", *Path("m.checkpoints").glob("*.model"):
                assert Path("m.state", store.load_checkpoint(path).id).exists()
            found.append(store.load_checkpoint("m", with_state=True))
            return result

        return checked

    for name in "replace", "unlink":
        monkeypatch.setattr(Path, name, checking(getattr(Path, name)))
    assert cli(*FOLLOW, "--keep-checkpoints", 1).status == 0
    assert all(checkpoint.has_state for checkpoint in found) and len({checkpoint.id for checkpoint in found}) > 1
    assert os.listdir("m.state") == [found[-1].id]


def test_a_damaged_state_stops_a_run_that_learns_but_no_scorer(cli, caplog):
    write_logs(1200)
    cli(*FOLLOW)
    (state,) = Path("m.state").iterdir()
    state.write_bytes(state.read_bytes()[:-1])
    result = cli(*FOLLOW)
    assert result.status == 1 and "damaged" in result.err and "m.state away" in result.err
    assert cli("predict", "--model", "m", "log.csv").status == 0
    caplog.clear()
    model = onlinectr.load("m")
    assert not caplog.text
    model.learn_one({"site": "s1", "click": 0})
    assert "damaged" in caplog.text
