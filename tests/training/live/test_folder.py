"""A followed folder: each file is learned once, however it arrives."""

import gzip
import io
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from onlinectr.training.live import folder
from tests.simulators.folders import FolderTrial
from tests.simulators.service import TwoLogs, lines
from tests.training.live.following import HEADER, ROWS, append, catch_up, ids, learned, rows, running, wait_for


def put(name, content):
    (path := Path("logs", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def as_format(name, start, stop):
    frame = pd.read_csv(io.BytesIO(text := HEADER + rows(start, stop)), dtype=str)
    if name.endswith("parquet"):
        return frame.to_parquet()
    text = "\n".join(map(json.dumps, frame.to_dict("records"))).encode() if "json" in name else text
    return gzip.compress(text) if name.endswith("gz") else text


@pytest.fixture(autouse=True)
def begun(cli):
    put("5.csv", HEADER + rows(0, 1200))
    catch_up(cli, log="logs")


@pytest.mark.parametrize("name", ["6.csv", "6.csv.gz", "6.jsonl", "6.jsonl.gz", "6.parquet"])
def test_a_file_that_is_written_slowly_is_learned_once(cli, name):
    content = as_format(name, 1200, 4000)
    for size in (3, 100, len(content) // 3, len(content) * 9 // 10, len(content) - 2, None, None):
        put(name, content[:size])
        assert "warning" not in (result := catch_up(cli, log="logs")).err
    assert learned() == ids((0, 4000)) and not result.json["rows"]["rejected"]


def test_a_new_model_begins_on_a_compressed_file_that_is_half_written(cli):
    os.remove("m")
    put("5.csv", as_format("gz", 0, 8000)[:-50_000])
    assert catch_up(cli, log="logs").json["rows"]["trained"] > 1000


def test_files_arrive_late_in_new_folders_and_under_temporary_names():
    with running(log="logs"):
        for number, name in enumerate(["7/a/b.csv", "1.csv", "7/a/a.csv.gz", "8.csv.tmp"], 12):
            put(name, as_format(name, 100 * number, 100 * number + 100))
            wait_for(min(100 * number + 100, 1500))
        put("_temporary/9.csv", HEADER + rows(5000, 5100))
        os.rename("logs/8.csv.tmp", "logs/8.csv")
        wait_for(1600)
    assert learned() == ids((0, 1600))


def test_files_that_are_moved_copied_or_compressed_are_not_learned_again(cli):
    put("old/5.csv.gz", gzip.compress(Path("logs/5.csv").read_bytes()))
    assert "repeats a file" in catch_up(cli, log="logs").err
    os.remove("logs/5.csv")
    put("6.parquet", as_format("parquet", 1200, 1300))
    catch_up(cli, log="logs")
    shutil.copytree("logs", "moved", copy_function=shutil.copyfile)
    catch_up(cli, log="moved")
    assert learned() == ids((0, 1300))


def test_it_shares_its_record_with_resume(cli):
    put("6.csv.gz", as_format("gz", 1200, 1300))
    assert cli("fit", "logs", "--model", "m", "--resume", "--json").json["rows"]["read"] == 100
    put("7.csv", HEADER + rows(1300, 1400))
    assert catch_up(cli, log="logs").json["progressive"]["rows"] == 1400


def test_a_last_line_without_a_line_end_waits_until_the_file_has_settled(cli):
    path = put("6.csv", HEADER + rows(1200, 1300)[:-1])
    assert "left for the next run" in catch_up(cli, log="logs").err
    assert learned() == ids((0, 1299))
    os.utime(path, (1, 1))
    assert "warning" not in catch_up(cli, log="logs").err
    append(path, b"\n" + ROWS[1300] + ROWS[1301][:20])
    os.utime(path, (2, 2))
    assert "ends without a line end" in catch_up(cli, log="logs").err
    assert learned() == ids((0, 1301))


def test_a_damaged_or_stray_file_is_reported_and_stops_nothing(cli, monkeypatch):
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    put("6.csv.gz", as_format("gz", 2000, 2100)[:-100])
    put("7.parquet", as_format("parquet", 2000, 2100)[:-100])
    put("8.md", b"# Logs\nof the ad server, by the hour\n")
    put("9.csv", HEADER + rows(1200, 1298))
    put("10.csv", HEADER + b"1," + ROWS[1298] + b"2," + ROWS[1299])
    errors = catch_up(cli, log="logs").err
    assert all(f"logs/{name}" in errors for name in ("6.csv.gz", "7.parquet", "8.md"))
    assert learned() == ids((0, 1300))


def test_a_column_that_a_log_lacks_is_missing(cli):
    put("6.csv", b"".join(line.rsplit(b",", 1)[0] + b"\n" for line in [HEADER, *ROWS[1200:1300]]))
    result = cli("fit", "--follow", "logs", "--model", "m", "--idle-exit", 0)
    assert result.status == 0 and "has no column 'C21', which counts as missing" in result.err


def test_its_own_outputs_are_no_logs(cli):
    own = "--model", "logs/m", "--noise-out", "logs/noise.csv", "--noise-threshold", 0.5, "--keep-checkpoints", 2
    for _ in range(2):
        result = catch_up(cli, *own, log="logs")
        assert "warning" not in result.err and result.json["rows"]["read"] == 1200


def test_impressions_wait_for_a_late_file_of_clicks(cli):
    two = TwoLogs(lines(30_000), wait=300)
    join = "--clicks", "logs/clicks", "--join-on", "id", "--wait", "5m", "--model", "joined", "--predictions", "j.csv"
    put("shown/0.csv", b"".join(two.impressions))
    put("clicks/0.csv.gz", gzip.compress(b"".join(two.clicks[:2500])))
    assert catch_up(cli, *join, log="logs/shown").json["rows"]["read"] < 10_000
    put("clicks/1.csv", two.clicks[0] + b"".join(two.clicks[2500:]))
    followed = catch_up(cli, *join, log="logs/shown").json
    assert followed["rows"]["read"] > 10_000 and not followed["join"]["late"]
    cli("fit", "logs/shown", *join[:6], "--bits", 12, "--predictions", "once.csv")
    assert Path("once.csv").read_bytes().startswith(Path("j.csv").read_bytes())


def test_a_quick_look_costs_the_same_however_many_files_there_are(monkeypatch):
    for number in range(300):
        os.utime(put(f"{number // 3}/{number}.csv", b""), (number, number))
    listing, calls, stat = folder.Listing("logs", ()), [], os.stat
    listing.look_everywhere()
    listing.changed.clear()
    put("100/0.csv", b"")
    monkeypatch.setattr(os, "stat", lambda path: calls.append(path) or stat(path))
    listing.look_nearby()
    monkeypatch.undo()
    assert listing.changed == {"logs/100/0.csv"} and len(calls) < 100


def test_the_same_rows_give_the_same_predictions_in_every_form(cli, tmp_path):
    FolderTrial(tmp_path, hours=26, rows=100, kills=1).check(lambda *words: cli(*words).out)
