import os
import pickle
import pty
import resource
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import onlinectr
from onlinectr.errors import ModelError
from onlinectr.model import store
from tests.conftest import COMMAND


@pytest.mark.parametrize("option", ["--predictions", "--noise-out"])
def test_a_failed_run_leaves_the_old_output(cli, sample, option):
    Path("old.csv").write_text("yesterday's")
    assert cli("fit", sample, "--holdout-day", 11, option, "old.csv", "--bits", 16).status == 1
    assert Path("old.csv").read_text() == "yesterday's" and list(Path().iterdir()) == [Path("old.csv")]


@pytest.mark.parametrize("option", ["--predictions", "--report"])
def test_a_full_disk_keeps_the_old_output_and_saves_the_model(cli, option):
    Path("old").write_text("yesterday's")
    Path("a.csv").write_text("click,site\n" + "".join(f"{int(n % 5 == 0)},s{n % 7}\n" for n in range(5000)))
    small = "--learner", "ftrl", "--bits", "4"  # so that the model fits under the limit, and the output doesn't
    done = subprocess.run(
        [*COMMAND, "fit", "a.csv", option, "old", "--noise-out", "noise.csv", "--model", "m", *small],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
        capture_output=True,
    )
    assert done.returncode == 1 and b"can't write old: File too large. The model was saved as m" in done.stderr
    assert Path("old").read_text() == "yesterday's" and store.load("m").progressive.whole.rows == 5000
    assert sorted(os.listdir()) == [".m.lock", "a.csv", "m", "m.state", "noise.csv", "old"]


def test_a_report_that_fails_to_draw_loses_nothing_else(cli, sample, monkeypatch):
    Path("r.html").write_text("yesterday's")
    monkeypatch.setattr(sys, "executable", "false")
    result = cli("fit", sample, "--report", "r.html", "--predictions", "p.csv", "--model", "m", "--bits", 16)
    assert result.status == 1 and "can't draw r.html" in result.err and Path("r.html").read_text() == "yesterday's"
    assert store.load("m").progressive.whole.rows == len(Path("p.csv").read_text().splitlines()) - 1


def test_no_output_is_replaced_if_the_model_cannot_be_saved(cli, sample, monkeypatch):
    def refuse(*_):
        raise ModelError("no room")

    monkeypatch.setattr(store, "save", refuse)
    outputs = {"--predictions": Path("p"), "--noise-out": Path("n"), "--report": Path("r")}
    for path in outputs.values():
        path.write_text("yesterday's")
    assert cli("fit", sample, *sum(outputs.items(), ()), "--model", "m", "--bits", 16).status == 1
    assert {path.read_text() for path in outputs.values()} == {"yesterday's"}


@pytest.mark.parametrize(("pair", "more"), [(os.pipe, ""), (os.pipe, "--follow --idle-exit 0"), (pty.openpty, "")])
def test_a_closed_terminal_stream_stops_no_training(cli, sample, pair, more):
    Path("a.csv").write_text(sample.read_text() + "bad\nrows\n")
    near, far = pair()
    os.close(near)
    words = *COMMAND, "fit", "a.csv", "--model", "m", "--bits", "16", *more.split()
    assert subprocess.run(words, stdout=far, stderr=far).returncode == 0
    os.close(far)
    assert store.load("m").progressive.whole.rows == 5000


def test_pickling_waits_for_a_thread_that_learns(sample):
    model, pickles = onlinectr.fit(sample, bits=16), []
    with model._lock:
        (pickler := threading.Thread(target=lambda: pickles.append(pickle.dumps(model)))).start()
        pickler.join(0.3)
        assert not pickles
    pickler.join()
    assert pickle.loads(pickles[0]).progressive == model.progressive


def test_another_user_can_take_the_lock_and_keeps_the_model(cli, sample):
    cli("fit", sample, "--model", "m", "--bits", 16)
    assert os.stat(".m.lock").st_mode & 0o777 == 0o666
    owner = os.geteuid() or 12345  # only root can give a file away
    os.chown("m", owner, -1)
    assert cli("fit", sample, "--model", "m", "--bits", 16, "--overwrite").status == 0
    assert os.stat("m").st_uid == owner


def test_an_empty_path_is_refused(cli, sample):
    result = cli("fit", sample, "--model", "")
    assert result.status == 2 and "not a path" in result.err
