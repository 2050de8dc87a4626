"""`--resume` and `--follow` on Delta and Iceberg tables."""

import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from onlinectr.logs.formats import blocks
from onlinectr.training.live import service
from onlinectr.training.live.checkpointer import Checkpointer
from tests.simulators.lakes import WRITERS, DeltaWriter, changes, impressions
from tests.simulators.service import until
from tests.training.live.following import catch_up, learned, running

each_format = pytest.mark.parametrize("kind", WRITERS)
FTRL = "--learner", "ftrl"


def learned_ids():
    return list(map(int, learned()))


def resume(cli, table, *more):
    return cli("fit", table, "--bits", 12, *FTRL, "--model", "m", *["--resume"] * Path("m").exists(), "--json", *more)


class KilledError(BaseException):
    pass


@each_format
def test_each_appended_row_is_learned_once_through_changes_and_kills(cli, tmp_path, kind, monkeypatch):
    """A run is cut off just before every third checkpoint, of which there is one after each batch."""
    monkeypatch.setattr(blocks, "BLOCK_LINES", 60)
    begin, calls = Checkpointer.begin, []

    def dying(self, position):
        calls.append(None)
        if len(calls) % 3 == 0:
            raise KilledError
        begin(self, position)
        self.finish()

    writer = WRITERS[kind](tmp_path, partitioned=True)
    for appended in changes(writer, 200):  # noqa: B007
        with monkeypatch.context() as patch, pytest.raises(KilledError):
            patch.setattr(Checkpointer, "begin", dying)
            while True:
                catch_up(cli, *FTRL, "--checkpoint-every", 0, log=writer.path)
    summary = catch_up(cli, log=writer.path).json
    assert sorted(learned_ids()) == list(range(appended))
    assert (summary["rows"]["trained"], summary["progressive"]["clicks"]) == (appended, appended // 5)


@each_format
def test_resume_and_follow_share_the_position(cli, tmp_path, kind):
    writer = WRITERS[kind](tmp_path)
    for step, appended in enumerate(changes(writer, 100)):
        result = catch_up(cli, log=writer.path) if step in (2, 6) else resume(cli, writer.path)
        assert result.json["progressive"]["rows"] == appended
        assert ("changed or deleted" in result.err) == (step in (5, 6))
    assert "no row has been appended since" in resume(cli, f"file://{writer.path}").err


@pytest.mark.parametrize("more", [(), ("--cluster", "local")])
def test_held_out_rows_are_learned_by_the_next_run(cli, tmp_path, more):
    writer = WRITERS["iceberg" if more else "delta"](tmp_path, partitioned=True)
    for start in 200, 0, 100:
        writer.append(impressions(start, start + 100))
    assert resume(cli, writer.path, "--holdout-last", 130).json["rows"]["trained"] == 170
    assert resume(cli, writer.path, "--holdout-last", 100).json["rows"]["read"] == 0
    writer.compact()
    writer.append(impressions(300, 400))
    assert resume(cli, writer.path, "--predictions", "p.csv", *more).json["progressive"]["rows"] == 400
    assert learned_ids() == list(range(170, 400))


def test_files_that_were_learned_as_a_plain_folder_are_not_learned_again(cli, tmp_path):
    writer = DeltaWriter(tmp_path)
    writer.append(impressions(0, 300))
    shutil.copytree(writer.path, "plain", ignore=shutil.ignore_patterns("_delta_log"))
    assert resume(cli, "plain").status == 0
    writer.append(impressions(300, 400))
    assert resume(cli, writer.path).json["progressive"]["rows"] == 400


@each_format
def test_a_follower_waits_for_the_table_and_takes_up_its_commits(cli, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(service, "CREATION_SECONDS", 0.3)
    with running(f"{tmp_path}/log/", learner="ftrl") as shown:
        time.sleep(0.1)
        writer = WRITERS[kind](tmp_path)
        for appended in changes(writer, 1000):
            until(lambda: shown and shown[-1]["rows"]["read"] >= appended)  # noqa: B023
    assert learned_ids() == list(range(5000))


@pytest.mark.parametrize("follow", [False, True])
def test_a_table_of_clicks(cli, tmp_path, follow):
    shown, clicked = WRITERS["iceberg"](tmp_path / "shown"), DeltaWriter(tmp_path / "clicked")
    for start in 0, 10_000:
        rows = impressions(start, start + 10_000)
        clicked.append(rows.filter(pa.array(np.arange(10_000) % 5 == 0)))
        shown.append(rows)
    words = "--clicks", clicked.path, "--join-on", "id", "--wait", 100, *FTRL
    summary = (catch_up(cli, *words, log=shown.path) if follow else resume(cli, shown.path, *words)).json
    trained = summary["rows"]["trained"]
    assert trained > (6000 if follow else 19_800) and summary["progressive"]["clicks"] == -(-trained // 5)


def test_tables_whose_partitions_cover_the_same_hours_are_joined(cli, tmp_path):
    shown, clicked = (DeltaWriter(tmp_path / name, partitioned=True) for name in ("shown", "clicked"))
    rows = impressions(0, 50_000).take(np.arange(0, 50_000, 7))
    shown.append(rows)
    clicked.append(rows.filter(pa.array(np.arange(len(rows)) % 3 == 0)))
    join = resume(cli, shown.path, "--clicks", clicked.path, "--join-on", "id").json["join"]
    assert join["matched"] == join["clicks"] == len(rows) // 3
