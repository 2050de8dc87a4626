import bz2
import gzip
import itertools
import lzma
import os
import pickle
import threading

import pytest
from xopen import xopen

from onlinectr.batch import Place
from onlinectr.errors import DataError
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.formats.header import Expected
from onlinectr.logs.formats.tables import open_table
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema
from tests.logs.reading import log_of, read
from tests.simulators.service import until

SCHEMA = Schema("click", categorical=("a",))
SMALL = b"click,a\n" + b"".join(b"%d,x%d\n" % (n % 2, n) for n in range(3000))


@pytest.fixture(params=["gz", "bz2", "xz", "zst"])
def packed(request, tmp_path):
    with xopen(tmp_path / f"log.{request.param}", "wb", threads=0) as file:
        file.write(SMALL)
    return (tmp_path / f"log.{request.param}").read_bytes()


def test_compressed_files_joined_end_to_end(packed):
    assert read(packed + packed, step=3) == read(SMALL, SMALL)


def test_half_a_compressed_file_is_an_error(packed):
    with pytest.raises(DataError, match="cut short"):
        read(packed[: len(packed) // 2])


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_damaged_compressed_file_is_an_error(compress):
    packed = compress(SMALL)
    with pytest.raises(DataError):
        read(packed[:-200] + bytes(50) + packed[-150:])


@pytest.mark.parametrize("threads", [2, 4])
def test_threads_change_nothing(threads):
    content = SMALL + b'2,"bad\nrow"\n' + SMALL
    one, several = read(content, step=999, threads=1), read(content, step=999, threads=threads)
    assert (several, several.faults, several.lines) == (one, one.faults, one.lines)


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfTitle\r\nclick,a\r\n1,x\r\n\r\n0,"y\r\nz"\r\n1,w\r\n0,v',
        b'{"click":1,"a":"x"}\n\n{"click":0,"a":"y"}\r\n{"click":1}\n{"click":0}',
    ],
)
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_reading_goes_on_from_the_end_of_any_batch(content, wrap):
    whole = read(content, step=1, schema=SCHEMA)
    assert whole.ends[-1] == Place(len(content), len(content.splitlines()))
    for end in whole.ends:
        for step in (None, 1):
            rest = read(wrap(content), step=step, schema=SCHEMA, start=end)
            assert rest.lines == [line for line in whole.lines if line > end.line]
            assert rest.hashes == whole.hashes[len(whole.hashes) - len(rest.hashes) :]


def test_a_large_file_goes_on_from_a_place(tmp_path):
    (tmp_path / "log").write_bytes(b"click,a\n" + b"0,some-site\n" * 400_000)
    (log,) = logs_at([tmp_path / "log"])
    log.start = Place(8 + 12 * 399_990, 399_991)
    (batch,) = Reader([log], Layout(), SCHEMA)
    assert (batch.lines[0], len(batch), batch.faults, log.consumed) == (399_992, 10, {}, log.size)


@pytest.mark.parametrize("roles", [SCHEMA, Roles(categorical=("a",))])
def test_a_row_on_an_open_pipe_comes_at_once(tmp_path, roles):
    os.mkfifo(tmp_path / "pipe")
    (log,) = logs_at([tmp_path / "pipe"])
    assert not log.rereadable
    with open(tmp_path / "pipe", "r+b", buffering=0) as pipe:
        pipe.write(b"click,a\n1,x\n0,")
        batches = iter(Reader([log], Layout(), roles))
        assert next(batches).labels.tolist() == [1]
        pipe.write(b"y\n")
        assert next(batches).lines.tolist() == [3]


def test_an_abandoned_reader_stops_even_on_endless_logs():
    before = set(threading.enumerate())
    batches = iter(Reader((log_of(SMALL) for _ in itertools.count()), Layout(), Roles(), threads=3))
    next(batches)
    started = set(threading.enumerate()) - before
    batches.close()
    assert started
    until(lambda: started.isdisjoint(threading.enumerate()))  # one that is still starting can't be joined


def test_an_error_comes_after_the_rows_before_it():
    batches = iter(Reader([log_of(SMALL), log_of("click,b\n1,x\n")], Layout(), SCHEMA))
    assert len(next(batches)) == 3000
    with pytest.raises(DataError, match="no column 'a'"):
        next(batches)


def test_a_later_files_extra_column_is_reported(caplog):
    read(SMALL, "click,a,b\n1,x,y\n")
    assert "log1: the model has no column 'b'" in caplog.text


def test_a_plan_and_a_block_can_be_sent_elsewhere():
    with open_table(log_of(SMALL), Layout(), Expected(None, frozenset(), frozenset())) as table:
        job = EncodingPlan.of(table.format, SCHEMA, TimeFormat(), True, False), table.next_block(2)
    plan, block = pickle.loads(pickle.dumps(job))
    assert plan.parse(block)[0].hashes.tolist() == read(SMALL).hashes


@pytest.mark.parametrize("name, message", [("absent.csv", "No such file"), (".", "no log in the folder")])
def test_a_path_is_checked_before_any_reading(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        logs_at([tmp_path / name])


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_log_can_be_sent_elsewhere_and_read_again(tmp_path, monkeypatch, prefix):
    (tmp_path / "log").write_bytes(gzip.compress(SMALL))
    monkeypatch.chdir(tmp_path)
    (log,) = pickle.loads(pickle.dumps(logs_at([f"{prefix}{tmp_path}/log" if prefix else "log"])))
    monkeypatch.chdir("/")
    assert log.rereadable
    assert [sum(map(len, Reader([log], Layout(), SCHEMA))) for _ in range(2)] == [3000, 3000]
    assert log.consumed == log.size


KDD = "clicks,views,url,ad,advertiser,depth,position,query_id,keyword_id,title_id,description_id,user"


@pytest.mark.parametrize(
    "name, options, rows, clicks",
    [
        ("real/avazu_10_days.csv", {}, 11_000, 1780),
        ("real/avazu_first_hour.csv", {}, 32_490, 5655),
        ("real/criteo_terabyte_1k.tsv.gz", {}, 1000, 21),
        ("real/open_bandit.csv.gz", {}, 10_000, 42),
        ("real/ipinyou_train.csv", {"multi": "UserTag"}, 2363, 83),
        ("real/kdd2012_counts.tsv", {"columns": KDD, "impressions": "views"}, 383, 14),
        ("real/social_network_ads.test.csv", {"label": "Purchased"}, 100, 32),
        ("as_found/avazu_iso_hour.csv", {}, 2804, 441),
        ("as_found/avazu_rows_one_longer_than_header.txt", {}, 2000, 322),
        ("as_found/avazu_shuffled", {}, 1000, 164),
        ("as_found/criteo_tabs_named_csv.csv", {}, 1000, 21),
    ],
)
def test_real_logs(public_data, name, options, rows, clicks):
    batches = list(Reader(logs_at([public_data / name]), Layout.pick(options), Roles.pick(options)))
    assert sum(batch.weights.sum() for batch in batches) == rows
    assert sum(batch.weights @ batch.labels for batch in batches) == pytest.approx(clicks)
