"""`--keep-checkpoints` and `--skip`, which together undo a bad stretch of the log."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from onlinectr.training.join.journal import Journal
from tests.simulators.service import START, TwoLogs, lines
from tests.training.live.following import append, catch_up

HEADER, *ROWS = lines(6000)
SPAM = [b"%s,1,%s" % tuple(row.split(b",", 2)[::2]) for row in ROWS[3000:4000]]
CLEAN, SPAMMED = (TwoLogs([HEADER, *ROWS[:3000], *middle, *ROWS[4000:]], 300) for middle in (ROWS[3000:4000], SPAM))
STRETCH = "..".join(datetime.fromtimestamp(START + row, UTC).isoformat() for row in (3000, 4000))


@pytest.mark.parametrize("joined", [False, True])
def test_a_rollback_gives_the_model_and_outputs_of_a_run_that_skipped_the_stretch(cli, monkeypatch, joined):
    monkeypatch.setattr(Journal, "segment_bytes", 1000)
    header, *rows = SPAMMED.impressions if joined else SPAMMED.labelled
    Path("clicks.log").write_bytes(b"".join(SPAMMED.clicks))
    options = ["--no-guard", *["--clicks", "clicks.log", "--join-on", "id", "--wait", "5m"] * joined]
    for start in range(0, 6000, 1000):
        Path("live.log").write_bytes(header + b"".join(rows[start : start + 1000]))
        catch_up(cli, "--keep-checkpoints", 4, *options)
        catch_up(cli, "--keep-checkpoints", 4, *options)
        Path("live.log").rename(f"live-{start}.log")
    kept = sorted(Path("m.checkpoints").iterdir())
    assert len(kept) == 4 and f"-{3000 - 301 * joined}rows" in kept[0].name
    Path("live.log").touch()
    shutil.copyfile(kept[0], "m")
    result = catch_up(cli, "--keep-checkpoints", 4, "--skip", STRETCH, *options)
    assert "lost" not in result.err and result.json["rows"]["skipped"] == 1000
    Path("whole.csv").write_bytes(header + b"".join(rows))
    cli("fit", "whole.csv", "--bits", 12, "--predictions", "once.csv", "--skip", STRETCH, *options)
    assert Path("p.csv").read_text().splitlines() == Path("once.csv").read_text().splitlines()[: 6001 - 301 * joined]


def test_skipped_rows_change_nothing_and_are_counted(cli):
    Path("spam.csv").write_bytes(b"".join(SPAMMED.labelled))
    Path("without.csv").write_bytes(b"".join(CLEAN.labelled[:3001] + CLEAN.labelled[4001:5901]))
    ranges = "--skip", STRETCH, "--skip", "2023-11-15T01:51:40+02:00.."
    skipping = cli("fit", "spam.csv", *ranges, "--holdout-last", 500, "--passes", 2, "--json").json
    without = cli("fit", "without.csv", "--holdout-last", 500, "--passes", 2, "--json").json
    assert skipping["rows"]["skipped"] == 1100 and skipping["holdout"] == without["holdout"]


def test_skipped_rows_are_not_learned_by_a_later_run(cli):
    Path("live.log").write_bytes(b"".join(SPAMMED.labelled[:4001]))
    cli("fit", "live.log", "--skip", STRETCH, "--model", "m", "--bits", 12)
    append("live.log", b"".join(SPAMMED.labelled[4001:]))
    assert catch_up(cli).json["progressive"]["rows"] == 5000


@pytest.mark.parametrize(
    "words, message",
    [
        ("--skip 2024-03-01", "not a range"),
        ("--skip ..", "not a range"),
        ("--skip 2024-03-01..2024-03-01", "is empty"),
        ("--skip 2024-03-01.. --ignore hour", "no time column"),
    ],
)
def test_refusals(cli, sample, words, message):
    result = cli("fit", sample, *words.split())
    assert (result.status, message in result.err) == (2, True)
