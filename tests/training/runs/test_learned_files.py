"""`--resume` learns no row of a file twice."""

import gzip
import os
from pathlib import Path

import pandas as pd
import pytest

import onlinectr
from onlinectr.logs.sources import record
from onlinectr.logs.sources.excerpt import Start
from onlinectr.logs.sources.start_index import StartIndex
from tests.training.live.following import HEADER, ROWS, append, ids, learned, rows

A = Path("a.csv")


def fit(cli, *words, **more):
    again = ["--resume"] * Path("m").exists()
    return cli("fit", *words, "--model", "m", "--bits", 12, "--predictions", "p.csv", "--json", *again, **more)


@pytest.mark.parametrize("options", [(), ("--holdout-last", 200), ("--holdout-day", 2)], ids=str)
def test_a_job_that_is_run_again_changes_nothing(cli, sample, options):
    fit(cli, sample, *options)
    before = Path("m").read_bytes(), Path("p.csv").read_bytes()
    again = fit(cli, sample, *options)
    assert again.json["rows"]["read"] == 0 and "already learned" in again.err
    assert (Path("m").read_bytes(), Path("p.csv").read_bytes()) == before


def test_shuffled_files_are_recorded_too(cli):
    A.write_bytes(HEADER + rows(0, 1200))
    Path("b.csv").write_bytes(HEADER + rows(1200, 1300))
    cli("fit", A, "b.csv", "--shuffle", "--model", "m", "--bits", 12)
    append("b.csv", rows(1300, 1400))
    fit(cli, A, "b.csv")
    assert learned() == ids((1300, 1400))


def test_a_file_is_known_when_it_is_renamed_compressed_cut_or_piped(cli):
    A.write_bytes(text := HEADER + rows(0, 3000))
    fit(cli, A)
    Path("b.gz").write_bytes(gzip.compress(text))
    Path("start.csv").write_bytes(HEADER + rows(0, 50))
    Path("new.csv").write_bytes(HEADER + rows(3000, 3100))
    assert "2 files" in fit(cli, "b.gz", "start.csv", "new.csv").err
    assert learned() == ids((3000, 3100))
    assert fit(cli, stdin=text + rows(3100, 3200)).json["progressive"]["rows"] == 3200
    assert learned() == ids((3100, 3200))


def test_a_file_that_only_begins_alike_is_new(cli):
    A.write_bytes(HEADER + rows(0, 2000))
    fit(cli, A)
    A.write_bytes(HEADER + rows(0, 1500) + rows(3000, 4000))
    assert fit(cli, A).json["rows"]["read"] == 2500


@pytest.mark.parametrize("cut, first", [(0, 1200), (1, 1200), (40, 1199)], ids=["whole", "no line end", "half a row"])
def test_a_file_that_has_grown_is_learned_from_where_it_ended(cli, cut, first):
    text, size = HEADER + rows(0, 1300), len(HEADER + rows(0, 1200)) - cut
    A.write_bytes(text[:size])
    fit(cli, A)
    assert fit(cli, A).json["rows"]["trained"] == 0
    append(A, text[size:] + b"bad\n")
    assert "a.csv, line 1302" in fit(cli, A).err
    assert learned()[:-1] == ids((first, 1300))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_rows_that_were_held_out_are_learned_by_the_next_run(cli, name):
    A.write_bytes(HEADER + rows(0, 1500))
    frame = pd.read_csv(A, dtype=str)
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    fit(cli, name, "--holdout-last", 300)
    fit(cli, name)
    assert learned() == ids((1200, 1500))
    assert "already learned" in fit(cli, name).err
    assert onlinectr.fit(name, model="m", resume=True).progressive["rows"] == 1500


@pytest.mark.parametrize("options", [(), ("--follow", "--idle-exit", 0)], ids=["fit", "follow"])
def test_a_bounded_record_tells_its_oldest_files_from_those_that_arrive_with_an_old_date(cli, monkeypatch, options):
    def write(name, number, date):
        text = HEADER + rows(100 * number, 100 * number + 100)
        (path := Path("logs", name)).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
        os.utime(path, (date, date))

    def run():
        again = options or ["--resume"] * Path("m").exists()
        return cli("fit", "logs", "--model", "m", "--bits", 12, "--keep-duplicates", *again).err

    monkeypatch.setattr(record, "MOST_FILES", 10)
    Path("logs").mkdir()
    for number in range(30):
        write(f"{number}.csv", number, number + 1)
        if number % 10 == 9:
            run()
    Path("logs/0.csv").unlink()
    write("0.csv.gz", 0, 1)
    write("backfilled.csv", 30, 5)
    assert "reach back" not in run()
    assert onlinectr.load("m").progressive["rows"] == 3100

    monkeypatch.setattr(record, "MOST_DROPPED", 10)
    write("31.csv", 31, 32)
    run()
    assert "doesn't reach back to 21 files" in run()
    assert onlinectr.load("m").progressive["rows"] == 3200


def test_small_files_with_the_same_rows_are_not_copies(cli):
    for name in ("x/1.csv", "x/2.csv", "x/3.csv"):
        Path("x").mkdir(exist_ok=True)
        Path(name).write_text("click,site\n1,a\n0,b\n")
        assert fit(cli, "x").json["rows"]["trained"] == 2


def test_files_are_put_in_time_order_for_a_hold_out_of_the_last_rows(cli):
    for hour in (1, 2, 10):
        text = "".join(
            f"{hour}-{row},{row % 5 == 0:d},2024-03-01 {hour:02}:{row // 10:02},s{row % 7}\n" for row in range(600)
        )
        Path(f"hour={hour}.csv").write_text("id,click,time,site\n" + text)
    for order, options in ((10, 2, 1), ()), ((1, 10, 2), ("--ignore", "time")):
        result = fit(cli, *(f"hour={hour}.csv" for hour in order), "--holdout-last", 600, *options)
        assert "time order" in result.err and learned()[::600] == [b"1-0", b"2-0", b"10-0"]
        Path("m").unlink()


def test_files_that_cover_the_same_times_stay_in_the_order_given(cli):
    Path("train.csv").write_bytes(HEADER + b"".join(ROWS[1::2]))
    Path("test.csv").write_bytes(HEADER + b"".join(ROWS[::2]))
    fit(cli, "train.csv", "test.csv", "--holdout-last", 4000)
    assert learned()[0] == ids((1, 2))[0]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("how", [("--resume",), ("--follow", "--idle-exit", 0)], ids=str)
def test_a_shorter_file_that_only_begins_like_a_known_one_is_learned(cli, how, pack):
    Path("days").mkdir()
    shared = [f"{n % 2},archived keyword number {n}\n" for n in range(6000)]
    for day, count in (1, 3000), (2, 2500), (1, 2000):  # the last is a part of the first
        lines = ["click,keyword\n", *shared, *(f"{n % 2},day {day} keyword {n}\n" for n in range(count))]
        Path(f"days/{day}-{count}.csv").write_bytes(pack("".join(lines).encode()))
        cli("fit", "days", "--model", "m", "--learner", "ftrl", "--bits", 10, *(how if Path("m").exists() else ()))
    assert cli("inspect", "--model", "m", "--json").json["progressive"]["rows"] == 9000 + 8500


def test_files_that_share_their_first_row_are_not_all_compared():
    starts, heads = StartIndex(), [b"click,user\n0,heartbeat\n" + b"0,u%d\n" % n * (3 + n % 90) for n in range(500)]
    for number, head in enumerate(heads):
        starts.add(Start.of(head, 2).extended(head), number)
    assert [number for number, _ in starts.within(heads[70] + b"1,more\n")] == [70]
    assert [files for files, _ in starts.longer_than(heads[70][:-5])] == [[70]]
