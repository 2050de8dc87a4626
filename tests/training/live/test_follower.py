"""Every kind of rotation. Each row has its own id, so the predictions show which were learned, and in what order."""

import bz2
import gzip
import json
import lzma
import math
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from onlinectr.training.live import follower
from onlinectr.training.live import rotation as following
from tests.training.live.following import HEADER, ROWS, append, catch_up, ids, learned, rows, running, wait_for

LOG = Path("live.log")


@pytest.fixture(autouse=True)
def begun(cli, monkeypatch):
    """A model that has learned a log's first 1,200 rows."""
    monkeypatch.setattr(following, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(following, "LONGEST_GRACE", 0.5)
    monkeypatch.setattr(follower, "SCAN_SECONDS", 0.05)
    LOG.write_bytes(HEADER + rows(0, 1200))
    catch_up(cli)


def test_half_a_row_is_learned_once_it_is_whole(cli):
    append(LOG, ROWS[1200][:-2])
    assert catch_up(cli).json["rows"] == {"read": 1200, "trained": 1200, "held_out": 0, "skipped": 0, "rejected": 0}
    with running():
        time.sleep(0.1)
        append(LOG, ROWS[1200][-2:] + ROWS[1201][:30])
        wait_for(1201)
    append(LOG, ROWS[1201][30:])
    assert catch_up(cli).json["rows"]["trained"] == 1202
    assert learned() == ids((0, 1202))


def test_half_a_row_that_spans_lines(cli):
    row = ROWS[1200].rsplit(b",", 1)[0] + b',"two\n'
    append(LOG, row)
    assert catch_up(cli).json["rows"]["read"] == 1200
    append(LOG, b'lines"\n')
    assert catch_up(cli).json["rows"]["trained"] == 1201


def test_late_writes_to_a_renamed_file_come_first(monkeypatch):
    monkeypatch.setattr(following, "LONGEST_GRACE", math.inf)
    monkeypatch.setattr(following, "GRACE_SECONDS", math.inf)
    with running(), LOG.open("ab", buffering=0) as old:
        old.write(rows(1200, 1201))
        wait_for(1201)
        LOG.rename("moved_elsewhere")
        LOG.write_bytes(HEADER + rows(1300, 1400))
        for start in range(1201, 1300, 11):
            old.write(rows(start, start + 11))
            wait_for(start + 11)
        monkeypatch.setattr(following, "GRACE_SECONDS", 0)
        wait_for(1400)
        old.write(rows(1400, 1410))
        wait_for(1410)
    assert learned() == ids((0, 1410))


def test_a_deleted_file_is_drained():
    with running(), LOG.open("ab", buffering=0) as old:
        old.write(rows(1200, 1201))
        wait_for(1201)
        LOG.unlink()
        old.write(rows(1201, 1300))
        LOG.write_bytes(HEADER + rows(1300, 1400))
        wait_for(1400)
    assert learned() == ids((0, 1400))


@pytest.mark.parametrize(
    "names",
    [
        ("live.log.3", "live.log.2", "live.log.1"),
        ("live.log.3.gz", "live.log.2.xz", "live.log.1"),
        ("live.log-20240301.bz2", "live.log-20240302.gz", "live.log-20240303"),
        ("live-2024-03-01.log.gz", "live-2024-03-02.log", "live-2024-03-03.log"),
        ("live.log.1", "live.log.2", "live.log.3"),
        ("unforeseen", "live.log.2", "live.log.1"),
    ],
)
def test_rotations_while_stopped(cli, names):
    squeeze = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}
    for number, name in enumerate(map(Path, names)):
        append(LOG, rows(1200 + 100 * number, 1300 + 100 * number))
        LOG.rename(name)
        name.write_bytes(squeeze.get(name.suffix, bytes)(name.read_bytes()))
        os.utime(name, (number + 1, number + 1))
        LOG.write_bytes(HEADER)
    append(LOG, rows(1500, 1600))
    assert "warning" not in catch_up(cli).err
    assert "warning" not in catch_up(cli).err
    assert learned() == ids((0, 1600))


def test_a_missing_rotated_file_is_reported(cli):
    LOG.rename("live.log.2")
    LOG.write_bytes(HEADER + rows(1300, 1400))
    assert "live.log.1 is missing" in catch_up(cli).err
    assert learned() == ids((0, 1200), (1300, 1400))


def test_each_header_is_read_again(cli):
    def turned(line):
        return b",".join(line.strip().split(b",")[::-1]) + b"\n"

    LOG.rename("live.log.1")
    LOG.write_bytes(b"".join(map(turned, [HEADER, *ROWS[1200:1300]])))
    catch_up(cli)
    Path("whole.csv").write_bytes(HEADER + rows(0, 1300))
    cli("fit", "whole.csv", "--bits", 12, "--predictions", "once.csv")
    assert Path("p.csv").read_bytes() == Path("once.csv").read_bytes()


@pytest.mark.parametrize("start", [HEADER, b"", bytes(300_000), bytes(5000) + HEADER], ids=len)
def test_copy_and_truncate_then_growth_past_the_old_offset(cli, start):
    append(LOG, rows(1200, 1300))
    shutil.copy(LOG, "live.log.1")
    LOG.write_bytes(start + rows(1300, 3000))
    assert "copied and truncated" in catch_up(cli).err
    append(LOG, rows(3000, 3100))
    assert catch_up(cli).err == ""
    assert learned() == ids((0, 3100))


@pytest.mark.parametrize("size", [len(HEADER), 1000, 150_000, None])
def test_a_copy_that_is_still_being_made_is_not_learned_again(cli, size):
    append(LOG, rows(1200, 1300))
    Path("live.log.1").write_bytes(LOG.read_bytes()[:size])
    append(LOG, rows(1300, 1400))
    catch_up(cli)
    assert learned() == ids((0, 1400))


@pytest.mark.parametrize("same", [0, 1000])
def test_other_content_with_the_same_inode_and_header_is_read_from_its_start(cli, same):
    LOG.write_bytes(HEADER + rows(0, same) + rows(2000, 4000))
    assert "after its line 1201 are lost" in catch_up(cli).err
    assert catch_up(cli).err == ""
    assert learned() == ids((0, 1200), (0, same), (2000, 4000))


def test_rotated_files_that_someone_has_joined_are_not_learned_again(cli):
    Path("live.log.1.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    Path("new").write_bytes(HEADER + rows(1200, 1500))
    Path("all.csv").write_bytes(HEADER + rows(0, 1500))
    Path("new").replace(LOG)
    catch_up(cli)
    Path("live.log.1.gz").unlink()
    assert catch_up(cli).err == "" and learned() == ids((0, 1500))


def test_a_copy_in_place_of_the_log_is_the_same_log(cli):
    Path("new").write_bytes(HEADER + rows(0, 1300))
    Path("new").replace(LOG)
    assert catch_up(cli).err == ""
    assert learned() == ids((0, 1300))


@pytest.mark.parametrize("nuls", [100, 3_000_000])
def test_nuls_between_rows_are_skipped(cli, nuls):
    append(LOG, rows(1200, 1210) + bytes(nuls) + rows(1210, 1220))
    assert catch_up(cli).json["rows"]["trained"] == 1220
    assert learned() == ids((0, 1220))


def test_half_a_row_at_the_end_of_a_rotated_file_is_reported(cli):
    append(LOG, ROWS[1200][:-2])
    Path("live.log.1.gz").write_bytes(gzip.compress(LOG.read_bytes()))
    LOG.unlink()
    LOG.write_bytes(HEADER + rows(1201, 1300))
    assert "half a row" in catch_up(cli).err
    assert learned() == ids((0, 1200), (1201, 1300))


def test_a_damaged_rotated_file_is_reported_and_stops_nothing(cli):
    Path("live.log.1.gz").write_bytes(gzip.compress(HEADER + rows(0, 7000))[:-100])
    LOG.write_bytes(HEADER + rows(7000, 7100))
    assert "cut short" in catch_up(cli).err
    assert learned() == ids((0, len(learned()) - 100), (7000, 7100))


def test_a_link_to_the_current_file(cli):
    LOG.rename("live.log.2024-03-01")
    LOG.symlink_to("live.log.2024-03-01")
    append(LOG, rows(1200, 1300))
    catch_up(cli)
    append(LOG, rows(1300, 1400))
    Path("live.log.2024-03-02").write_bytes(HEADER + rows(1400, 1500))
    LOG.unlink()
    LOG.symlink_to("live.log.2024-03-02")
    assert catch_up(cli).err == ""
    assert learned() == ids((0, 1500))


def test_json_lines(cli):
    names = HEADER.decode().strip().split(",")
    objects = [json.dumps(dict(zip(names, row.decode().strip().split(","), strict=True))) + "\n" for row in ROWS[:1400]]
    os.remove("m")
    LOG.write_text("".join(objects[:1100]) + objects[1100][:50])
    catch_up(cli)
    append(LOG, (objects[1100][50:] + "".join(objects[1101:1200])).encode())
    LOG.rename("live.log.1")
    with running() as shown:
        for count, text in enumerate(objects[1200:1203], 1201):
            append(LOG, text.replace("{", '{"new":1,').encode())
            wait_for(count)
    assert shown and learned() == ids((0, 1203))
    LOG.rename("live.log.2")
    LOG.write_text("starting\nlistening on port 80\n")
    for begin, end in ((1203, 1203), (1203, 1300), (1300, 1400)):
        append(LOG, "".join(objects[begin:end]).encode())
        catch_up(cli)
    assert learned() == ids((0, 1400))


@pytest.mark.skipif(not shutil.which("logrotate"), reason="logrotate isn't installed")
@pytest.mark.parametrize(
    "mode", ["create", "copytruncate", "create\ncompress", "copytruncate\ncompress\ndelaycompress"]
)
def test_logrotate(cli, tmp_path, mode):
    Path("conf").write_text(f"{tmp_path / LOG} {{\nrotate 5\n{mode}\n}}\n")
    Path("conf").chmod(0o644)

    def write_and_rotate(start):
        append(LOG, rows(start, start + 100))
        subprocess.run(["logrotate", "--force", "--state", "state", "conf"], check=True)
        append(LOG, HEADER * mode.startswith("create"))

    with running():
        for start in range(1200, 1500, 100):
            write_and_rotate(start)
        wait_for(1500)
    for start in range(1500, 1800, 100):
        write_and_rotate(start)
    append(LOG, rows(1800, 1900))
    catch_up(cli)
    assert learned() == ids((0, 1900))
