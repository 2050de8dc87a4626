"""Rotations to names that nobody listed, and files beside the log that aren't its own."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

from onlinectr.logs.sources.record import FileRecord
from onlinectr.model import store
from onlinectr.training.live import rotation
from tests.simulators.rotating import Trial
from tests.simulators.service import until
from tests.training.live.following import HEADER, append, catch_up, ids, learned, rows, running, wait_for

LOG = Path("live.log")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(text) if str(name).endswith(".gz") else text)


def rotate(name, start):
    write(name, LOG.read_bytes())
    LOG.unlink()
    write(LOG, HEADER + rows(start, start + 100))


@pytest.mark.parametrize("seed", range(6))
def test_each_row_is_learned_once_or_its_loss_is_reported(tmp_path, seed):
    trial = Trial(tmp_path, seed)
    trial.run(4)
    trial.check()
    assert trial.rotations


@pytest.mark.parametrize(
    "name",
    [
        *("live-2024.03.0{}.log", "live-{}.log", "live-03-0{}-2024-1.log.gz", "live.log.2024-0{}"),
        *("live-2024-03-0{}T00-00-00.000-size.log", "old/live.log.2024030{}"),
    ],
)
def test_rotations_while_stopped_to_any_series_of_names(cli, name):
    write(LOG, HEADER + rows(0, 1200))
    write("other.log", HEADER + rows(5000, 5100))
    catch_up(cli)
    for number in (1, 2, 3):
        rotate(name.format(number), 1100 + 100 * number)
        write(name.replace("live", "other").format(number), HEADER + rows(5000 + 100 * number, 5100 + 100 * number))
    assert "may be" not in catch_up(cli).err
    assert learned() == ids((0, 1500))


@pytest.mark.parametrize("name", ["2024-03-0{}.log", "pods/{}.log", "days/2024/03/0{}/ads.log"])
def test_a_link_that_is_pointed_at_each_new_file(cli, name):
    for number in range(1, 5):
        write(name.format(number), HEADER + rows(1000 * number - 1000, 1000 * number))
        LOG.unlink(missing_ok=True)
        LOG.symlink_to(name.format(number))
        if number in (1, 4):
            assert "warning" not in catch_up(cli).err
    assert learned() == ids((0, 4000))


def test_a_second_link_to_the_previous_file_hides_nothing(cli):
    write(LOG, HEADER + rows(0, 1200))
    catch_up(cli)
    rotate("live.log.2", 1200)
    rotate("live.log.1", 1300)
    Path("previous").symlink_to("live.log.1")
    assert "may be" not in catch_up(cli).err and learned() == ids((0, 1400))


def test_a_link_to_one_of_several_hosts_logs(cli):
    for day in (1, 2, 3):
        write(f"host-2-0{day}.log", HEADER + rows(3000 + 1000 * day, 3500 + 1000 * day))
        write(f"host-1-0{day}.log", HEADER + rows(1000 * day - 1000, 1000 * day))
        LOG.unlink(missing_ok=True)
        LOG.symlink_to(f"host-1-0{day}.log")
        if day != 2:
            catch_up(cli)
        append(f"host-2-0{day}.log", rows(3500 + 1000 * day, 3600 + 1000 * day))
    assert learned() == ids((0, 3000))


def test_a_file_that_nothing_ties_to_the_log_is_reported_with_its_size_and_can_be_learned(cli):
    write(LOG, HEADER + rows(0, 1200))
    catch_up(cli)
    rotate("this", 1200)
    rotate("that", 1300)
    assert "that may be a rotated file of live.log" in (errors := catch_up(cli).err) and "(101 lines)" in errors
    assert learned() == ids((0, 1200), (1300, 1400))
    assert cli("fit", "this", "that", "--model", "m", "--resume", "--json").json["rows"]["trained"] == 100
    assert catch_up(cli).json["progressive"]["rows"] == 1400


def test_files_beside_the_log_are_never_learned(cli):
    write("live-2.log", HEADER + rows(5000, 5100))
    write("train.csv", HEADER + rows(6000, 7200))
    cli("fit", "train.csv", "--holdout-last", 100, "--model", "m", "--bits", 12)
    write(LOG, HEADER + rows(0, 1200))
    outputs = "--noise-out", "live.log.8", "--noise-threshold", 0.5
    catch_up(cli, *outputs)
    write("live.log.7", HEADER + rows(5100, 5200))
    shutil.copy(LOG, "live.log.bak")
    append("live.log.bak", rows(5200, 5300))
    append(LOG, rows(1200, 1250))
    assert "live.log.7 may be a rotated file" in catch_up(cli, *outputs).err
    rotate("live-1.log", 1250)
    append("live-2.log", rows(5300, 5400))
    catch_up(cli, *outputs)
    assert learned() == ids((0, 1350))


def test_a_rotated_file_is_learned_though_an_export_beside_it_begins_alike(cli):
    write(LOG, HEADER + rows(0, 1200))
    write("export.csv", HEADER + rows(1200, 5000))
    catch_up(cli)
    rotate("live.log.2", 1200)
    append(LOG, rows(1300, 3000))
    rotate("live.log.1", 3000)
    catch_up(cli)
    assert learned() == ids((0, 3100))


def test_a_log_that_is_rotated_before_the_columns_are_known(cli, caplog):
    caplog.set_level("INFO")
    write(LOG, HEADER + rows(0, 600))
    with running():
        until(lambda: "first 1,000 rows" in caplog.text)
        LOG.rename("anything")
        write(LOG, HEADER + rows(600, 1200))
        wait_for(1200)
    assert learned() == ids((0, 1200))


def test_the_record_stays_small_while_old_files_are_deleted(cli, monkeypatch):
    monkeypatch.setattr(rotation, "SPARE_POSITIONS", 2)
    monkeypatch.setattr(rotation, "LONGEST_GRACE", 0)
    write(LOG, HEADER + rows(0, 1000))
    with running():
        wait_for(1000)
        for number in range(20):
            os.replace(LOG, "live.log.1")
            write(LOG, HEADER + rows(1000 + 10 * number, 1010 + 10 * number))
            wait_for(1010 + 10 * number)
            append(LOG, b"\n")
    catch_up(cli)
    saved = store.load_checkpoint("m").components["files"]
    assert len(FileRecord.load(saved).positions) < 10 and learned() == ids((0, 1200))
