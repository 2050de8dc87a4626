import csv
import gzip
import json
import os
import pty
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

from onlinectr.errors import ModelError
from onlinectr.model import state_folder, store
from onlinectr.support.saved import fixed_name
from onlinectr.training.live import checkpointer
from tests.simulators.service import Ordeal, start, until, without_clicks
from tests.training.live.following import HEADER, ROWS, append, catch_up, ids, learned, rows, running, wait_for

LOG = Path("live.log")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_figures_and_outputs_are_those_of_one_fit_however_often_it_stops(cli):
    lines = [*ROWS[:3000], b"a,bad,row\n", *without_clicks(ROWS[3000:4000]), *ROWS[4000:6000], b"another\n"]
    outputs = "--noise-out", "noise.csv", "--rejects", "bad.csv", "--noise-threshold", 0.05
    LOG.write_bytes(HEADER)
    for begin, end in ((0, 1500), (1500, 3500), (3500, 3501), (3501, 6002)):
        append(LOG, b"".join(lines[begin:end]))
        for name in ("p.csv", "noise.csv", "bad.csv"):
            append(name, b"what a killed run wrote after its last checkpoint")
        followed = catch_up(cli, *outputs).json
    once = cli("fit", LOG, "--guard", "--bits", 12, "--predictions", "once.csv", "--rejects", "once_bad.csv", "--json")
    for part in ("rows", "progressive", "learners", "columns"):
        assert followed[part] == once.json[part]
    assert Path("p.csv").read_bytes() == Path("once.csv").read_bytes()
    assert Path("bad.csv").read_bytes() == Path("once_bad.csv").read_bytes()
    with open("noise.csv") as file:
        noise = list(csv.DictReader(file))
    assert len({row["line"] for row in noise}) == len(noise) == followed["noise"]["flagged"]
    assert sum(row["reason"] == "stretch" for row in noise) == followed["rows"]["skipped"] > 700
    assert all(lines[int(row["line"]) - 2].startswith(row["id"].encode()) for row in noise)


def test_recent_figures_are_of_the_last_rows(cli):
    LOG.write_bytes(HEADER)
    for begin, end in ((0, 1100), (1100, 1400), (1400, 1433)):
        append(LOG, rows(begin, end))
        summary = catch_up(cli, "--recent-rows", 500, "--metrics-file", "m.prom").json
    probabilities = np.loadtxt("p.csv", delimiter=",", skiprows=1)[-500:, 1]
    expected = log_loss([int(row.split(b",")[1]) for row in ROWS[933:1433]], probabilities)
    assert summary["recent"]["rows"] == 500
    assert summary["recent"]["logloss"] == pytest.approx(expected, abs=1e-6)
    lines = [line for line in Path("m.prom").read_text().splitlines() if not line.startswith("#")]
    label = f'model="{os.path.abspath("m")}"'
    assert all(label in line for line in lines)
    samples = dict(line.replace(f"{label},", "").replace(f"{{{label}}}", "").split() for line in lines)
    last = datetime.strptime(ROWS[1432].split(b",")[2].decode(), "%y%m%d%H").replace(tzinfo=UTC).timestamp()
    assert float(samples["onlinectr_log_timestamp_seconds"]) == last
    assert float(samples["onlinectr_lag_seconds"]) == pytest.approx(time.time() - last, abs=60)
    clicks = sum(int(row.split(b",")[1]) for row in ROWS[933:1433])
    assert float(samples['onlinectr_observed_click_rate{window="recent"}']) == clicks / 500
    assert float(samples['onlinectr_predicted_click_rate{window="recent"}']) == pytest.approx(
        probabilities.mean(), 1e-4
    )
    assert float(samples['onlinectr_logloss{window="recent"}']) == summary["recent"]["logloss"]
    assert (samples['onlinectr_rows_total{fate="trained"}'], samples["onlinectr_paused"]) == ("1433", "0")


def test_a_stop_before_the_first_thousand_rows_loses_nothing(cli, caplog):
    caplog.set_level("INFO")
    with running():
        until(lambda: "to appear" in caplog.text)
        LOG.write_bytes(HEADER + rows(0, 600))
        until(lambda: "first 1,000 rows" in caplog.text)
    assert not os.path.exists("m")
    LOG.rename("live.log.1")
    LOG.write_bytes(rows(600, 1200))
    Path("whole.csv").write_bytes(HEADER + rows(0, 1200))
    followed, once = catch_up(cli).json, cli("fit", "whole.csv", "--bits", 12, "--json").json
    assert (followed["columns"], followed["progressive"]) == (once["columns"], once["progressive"])


def test_an_idle_exit_is_the_end_of_a_short_log(cli):
    LOG.write_bytes(HEADER + rows(0, 50) + ROWS[50][:-2])
    assert catch_up(cli).json["rows"]["read"] == 50


def test_stated_roles_need_no_wait(cli):
    LOG.write_bytes(b"id,click,site\n7,1,a\n")
    with running(categorical=("site",)):
        wait_for(1)
    assert learned() == [b"7"]


def test_a_trained_model_takes_up_the_live_file_only(cli):
    Path("live.log.1").write_bytes(HEADER + rows(0, 1200))
    cli("fit", "live.log.1", "--model", "m", "--bits", 12)
    LOG.write_bytes(HEADER + rows(1200, 1300))
    catch_up(cli)
    assert catch_up(cli).json["progressive"]["rows"] == 1300
    assert learned() == ids((1200, 1300))


@pytest.mark.parametrize(
    "fitted, more, first",
    [(1500, (), 1500), (100, (), 100), (2000, (), 2000), (1500, ("--holdout-last", 400), 1100)],
)
def test_a_model_fitted_on_the_live_file_goes_on_after_the_last_row_it_learned(cli, fitted, more, first):
    LOG.write_bytes(HEADER + rows(0, 50) + b"a,bad,row\n" + rows(50, fitted))
    assert cli("fit", LOG, "--model", "m", "--bits", 12, *more).status == 0
    append(LOG, rows(fitted, 2000))
    catch_up(cli)
    append(LOG, rows(2000, 2100))
    assert catch_up(cli).json["progressive"]["rows"] == 2100
    assert learned() == ids((first, 2100))


def test_a_model_fitted_on_a_pipe_or_a_rotated_file_goes_on_with_the_later_files(cli):
    Path("live.log.3").write_bytes(HEADER + rows(5000, 5100))
    Path("live.log.2").write_bytes(HEADER + rows(0, 1200))
    cli("fit", "--model", "m", "--bits", 12, stdin=gzip.compress(HEADER + rows(0, 1100)))
    Path("live.log.1").write_bytes(HEADER + rows(1200, 1300))
    LOG.write_bytes(rows(1300, 1400))
    assert "live.log.2 as far as line 1101" in catch_up(cli).err
    assert learned() == ids((1100, 1400))


def test_bad_rows_never_stop_it(cli):
    LOG.write_bytes(HEADER + rows(0, 1200))
    catch_up(cli)
    append(LOG, b"bad\n" * 500 + b"x" * 1_100_000 + b"\n" + rows(1200, 1210) + b"y" * 3_000_000)
    result = catch_up(cli)
    assert "live.log, line 1202" in result.err
    append(LOG, b"\n" + rows(1210, 1300))
    result = catch_up(cli)
    assert "line 1713: the row is longer" in result.err
    assert (result.json["rows"]["trained"], result.json["rows"]["rejected"]) == (1300, 502)


def test_a_column_that_gives_the_label_away_is_left_out(cli):
    marked = (row.strip() + (b",yes\n" if row.split(b",")[1] == b"1" else b",\n") for row in ROWS[:1100])
    LOG.write_bytes(HEADER.strip() + b",landed\n" + b"".join(marked))
    with running():
        wait_for(1100)
    assert catch_up(cli).json["columns"]["ignored"] == ["landed"]


@pytest.mark.parametrize("at", [0, 300, 1500])
@pytest.mark.parametrize("change", [lambda cells: cells[::-1], lambda cells: [b"new", *cells]], ids=["order", "added"])
def test_a_second_header_names_the_rows_after_it(cli, change, at):
    changed = [b",".join(change(line.strip().split(b","))) + b"\n" for line in [HEADER, *ROWS[at:2500]]]
    LOG.write_bytes(HEADER + rows(0, at) + b"".join(changed[:-100]))
    assert f"line {at + 2}: a new header" in catch_up(cli).err
    append(LOG, b"bad\n" + b"".join(changed[-100:]) + HEADER.strip() + b",new\n")
    assert "line 2403: the row has 1 cell" in catch_up(cli).err
    append(LOG, rows(2500, 2600).replace(b"\n", b",x\n"))
    assert catch_up(cli).json["rows"]["rejected"] == 1
    assert [name for name in learned() if name] == ids((0, 2600))


@pytest.mark.parametrize("at", [300, 1500])
@pytest.mark.parametrize("half", [b"12", b"ab,c", b"12,0,"])
def test_the_same_header_after_half_a_row_is_one_bad_row(cli, half, at):
    LOG.write_bytes(HEADER + rows(0, at) + half + HEADER + rows(at, 2000))
    assert catch_up(cli).json["rows"]["rejected"] == 1
    assert learned()[:at] + learned()[at + 1 :] == ids((0, 2000))


def test_a_long_row_among_the_first_stops_nothing(cli):
    LOG.write_bytes(HEADER + rows(0, 10) + b"x" * 1_100_000 + b"\n" + rows(10, 1200))
    counts = catch_up(cli).json["rows"]
    assert (counts["trained"], counts["rejected"]) == (1200, 1)


def test_a_failed_checkpoint_leaves_the_last_and_is_tried_again(cli, monkeypatch, caplog):
    def fail(*_):
        raise OSError(28, "No space left on device")

    LOG.write_bytes(HEADER + rows(0, 1200))
    catch_up(cli)
    with running(checkpoint_every=0.05):
        with monkeypatch.context() as full:
            full.setattr("safetensors.numpy.save_file", fail)
            append(LOG, rows(1200, 1300))
            until(lambda: "No space" in caplog.text)
            assert store.load("m").progressive.whole.rows == 1200
        until(lambda: store.load("m").progressive.whole.rows == 1300)
        with pytest.raises(ModelError, match="locked"), store.writing("m"):
            pass


def test_learning_goes_on_while_a_checkpoint_is_written_and_leaves_it_as_it_was(cli, monkeypatch):
    write, copies, may_write = store.write, [], threading.Event()

    def slowly(contents, path):
        copies.append(contents)
        may_write.wait(60)
        write(contents, f"{path}.{len(copies)}")

    Path("start.csv").write_bytes(HEADER + rows(0, 1300))
    cli("fit", "start.csv", "--guard", "--bits", 12, "--model", "once")
    LOG.write_bytes(HEADER + rows(0, 1200))
    catch_up(cli)
    with running(checkpoint_every=0.05) as shown:
        until(lambda: shown)
        monkeypatch.setattr(store, "write", slowly)
        append(LOG, rows(1200, 1300))
        until(lambda: copies)
        append(LOG, rows(1300, 1400))
        until(lambda: shown[-1]["rows"]["read"] == 1400)
        may_write.set()
    np.testing.assert_equal(store.load("m.1").live_arrays(), store.load("once").live_arrays())


@pytest.mark.parametrize("largest", [0, checkpointer.LARGEST_COPY])
def test_only_a_small_model_is_copied_and_into_memory_that_was_prepared(cli, monkeypatch, largest):
    copy, were_prepared = checkpointer.CopyBuffer.copy, []

    def spy(buffer, tensors):
        were_prepared.append(buffer.prepared >= sum(tensor.nbytes for tensor in tensors.values()))
        return copy(buffer, tensors)

    LOG.write_bytes(HEADER + rows(0, 1200))
    catch_up(cli)
    monkeypatch.setattr(checkpointer, "LARGEST_COPY", largest)
    monkeypatch.setattr(checkpointer, "MOST_FRESH", 0)
    monkeypatch.setattr(checkpointer.CopyBuffer, "copy", spy)
    with running(checkpoint_every=0.05) as shown:
        until(lambda: shown)
        append(LOG, rows(1200, 1300))
        until(lambda: store.load("m").progressive.whole.rows == 1300)
    assert were_prepared == ([True] if largest else [])


def test_a_checkpoint_copies_only_what_is_unwritten_and_may_change(tmp_path):
    finished = np.arange(3)
    finished.flags.writeable = False
    view = np.arange(3)[:]
    view.flags.writeable = False
    written, new = (np.full(3, number, np.uint64) for number in (1, 2))
    state_folder.write_fixed(tmp_path / "m", {fixed_name("ids", written): written})
    changing = {"table": np.arange(3), "view": view, fixed_name("ids", new): new}
    contents = store.ModelContents({}, changing | {"finished": finished, fixed_name("ids", written): written})
    assert checkpointer.to_copy(contents, tmp_path / "m").keys() == changing.keys()


def test_an_output_that_was_rotated_begins_again_with_its_header(cli):
    LOG.write_bytes(HEADER + rows(0, 1200))
    catch_up(cli)
    os.rename("p.csv", "old.csv")
    append(LOG, rows(1200, 1300))
    catch_up(cli)
    assert learned() == ids((1200, 1300))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--follow", 2, "one log"),
        ("--follow live.log live.log", 2, "one log"),
        ("--follow live.log --holdout-day 2", 2, "--holdout-day can't be used with --follow"),
        ("--follow live.log --denoise", 2, "--denoise can't be used with --follow"),
        ("--follow live.log --cluster local", 2, "--cluster"),
        ("--follow live.log --checkpoint-every soon", 2, "duration"),
        ("--follow live.log --metrics-file live.log", 2, "also an input"),
        ("live.log --idle-exit 1", 2, "--idle-exit needs --follow"),
        ("--follow live.log --model m --bits 13", 2, "conflicts"),
        ("--follow live.log --model live.log.damaged", 1, "damaged"),
        ("--follow absent.log --idle-exit 0", 1, "has not appeared"),
        ("--follow /dev/null --idle-exit 0", 1, "not a regular file"),
        ("--follow live.log --keep-checkpoints 2", 2, "needs --model"),
    ],
)
def test_refusals(cli, words, status, message):
    LOG.write_bytes(HEADER + rows(0, 100))
    Path("live.log.damaged").touch()
    catch_up(cli)
    result = cli("fit", *words.split())
    assert (result.status, message in result.err) == (status, True), result.err


def test_a_terminal_gets_a_display_and_an_interrupt_saves(cli):
    LOG.write_bytes(HEADER + rows(0, 1200))
    ours, theirs = pty.openpty()
    with start("fit", "--follow", LOG, "--model", "m", "--bits", 12, stdout=subprocess.PIPE, stderr=theirs) as follower:
        shown = b""
        while b"all 1,200: log loss" not in shown:
            shown += os.read(ours, 4096)
        follower.send_signal(signal.SIGINT)
        assert b"Saved m." in follower.communicate()[0]
    os.close(ours), os.close(theirs)
    assert (follower.returncode, store.load("m").progressive.whole.rows) == (0, 1200)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_json_lines_come_as_it_goes_and_a_signal_saves(cli, number):
    LOG.write_bytes(HEADER + rows(0, 1200))
    with start("fit", "--follow", LOG, "--model", "m", "--bits", 12, "--json", **PIPES) as follower:
        assert json.loads(follower.stdout.readline())["recent"]["rows"] == 1200
        follower.send_signal(number)
    assert store.load("m").progressive.whole.rows == 1200


def test_predict_takes_up_each_checkpoint(cli):
    LOG.write_bytes(HEADER + rows(0, 1200))
    Path("one.csv").write_bytes(HEADER + ROWS[-1])
    catch_up(cli)
    with start("predict", "--model", "m", "--watch", stdin=subprocess.PIPE, bufsize=0, **PIPES) as scorer:

        def ask():
            scorer.stdin.write(ROWS[-1])
            return scorer.stdout.readline().decode()

        scorer.stdin.write(HEADER)
        assert ask() == "id,click\n"
        first = scorer.stdout.readline().decode()
        append(LOG, rows(1200, 3000))
        catch_up(cli)
        second = ask()
        assert first != second and cli("predict", "--model", "m", "one.csv").out.endswith(second)
        Path("m").write_bytes(b"damaged")
        assert ask() == second
        assert b"going on with the model before" in scorer.communicate()[1]


@pytest.mark.parametrize("joined", [False, True])
def test_kills_at_random_moments_change_nothing(tmp_path, joined):
    ordeal = Ordeal(tmp_path, rows=12_000, kills=5, joined=joined)
    ordeal.run()
    assert ordeal.rotations and ordeal.agrees()
