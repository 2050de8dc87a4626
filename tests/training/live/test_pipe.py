"""`fit --follow -`."""

import gzip
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from onlinectr.model import store
from onlinectr.training.live import pipe
from tests.simulators.service import start, until
from tests.training.live.following import HEADER, catch_up, ids, learned, rows, running


def through_a_pipe(cli, text, *more):
    if not os.path.exists("fifo"):
        os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").write_bytes, args=[text], daemon=True).start()
    return cli("fit", "--follow", "fifo", "--model", "m", "--bits", 12, "--predictions", "p.csv", *more)


def test_runs_on_the_pieces_of_a_log_give_the_model_of_one_fit(cli):
    for text in (HEADER + rows(0, 1500), rows(1500, 1600)[:-1], b"", gzip.compress(HEADER + rows(1600, 3000))):
        assert through_a_pipe(cli, text).status == 0
    Path("whole.csv").write_bytes(HEADER + rows(0, 3000))
    cli("fit", "whole.csv", "--guard", "--bits", 12, "--predictions", "once.csv")
    assert Path("p.csv").read_bytes() == Path("once.csv").read_bytes()


def test_it_checkpoints_while_the_pipe_is_quiet_and_saves_on_a_signal(cli):
    words = "fit", "--follow", "-", "--model", "m", "--bits", 12, "--checkpoint-every", 0.05, "--json"
    with start(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as follower:
        follower.stdin.write(HEADER + rows(0, 1200))
        until(lambda: os.path.exists("m") and store.load("m").progressive.whole.rows == 1200)
        follower.stdin.write(rows(1200, 1301)[:-5])
        follower.send_signal(signal.SIGTERM)
        assert json.loads(follower.stdout.readlines()[-1])["rows"]["read"] == 1300
    assert (follower.returncode, store.load("m").progressive.whole.rows) == (0, 1300)


@pytest.mark.parametrize("count", [50, 1200])
def test_a_stop_learns_all_that_was_taken_from_the_pipe(cli, monkeypatch, count):
    monkeypatch.setattr(pipe, "DRAIN_SECONDS", 0.2)
    os.mkfifo("fifo")
    writer = os.open("fifo", os.O_RDWR)
    with running(log="fifo"):
        os.write(writer, HEADER + rows(0, count))
    os.close(writer)
    assert learned() == ids((0, count)) and store.load("m").progressive.whole.rows == count


def test_an_error_saves_the_rows_before_it(cli):
    result = through_a_pipe(cli, HEADER + rows(0, 7000) * 5 + b"bad\n", "--strict", "--keep-duplicates")
    assert result.status == 1 and store.load("m").progressive.whole.rows == len(learned()) > 0


def test_a_row_past_a_limit_stops_nothing(cli):
    result = through_a_pipe(cli, HEADER + rows(0, 1200) + b"x" * 3_000_000 + b"\n" + rows(1200, 1300))
    assert result.status == 0 and store.load("m").progressive.whole.rows == 1300


def test_an_idle_exit_ends_it(cli):
    os.mkfifo("fifo")
    os.write(writer := os.open("fifo", os.O_RDWR), HEADER + rows(0, 50))
    assert catch_up(cli, log="fifo").json["rows"]["trained"] == 50
    os.close(writer)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_the_model_is_saved_when_an_output_fails(cli, sample):
    options = "--learner", "ftrl", "--bits", 10, "--model", "m", "--predictions", "/dev/full"
    result = cli("fit", "--follow", "-", *options, stdin=sample.read_bytes())
    assert result.status == 1 and "can't write /dev/full: No space left" in result.err
    assert cli("inspect", "--model", "m", "--json").json["progressive"]["rows"] >= 1000
