import functools
import http.server
import json
import shutil
import struct
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.typedef import Record
from pyroaring import BitMap64

import onlinectr
from onlinectr.errors import DataError
from onlinectr.logs.formats import blocks
from onlinectr.logs.lake.backlog import ALL_ROWS, Backlog, TablePosition
from onlinectr.logs.lake.table_folders import table_at
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.options.reading import Layout, Roles
from onlinectr.support.notes import from_json, to_json
from tests.simulators.lakes import START, WRITERS, DeltaWriter, IcebergWriter, changes, impressions

each_format = pytest.mark.parametrize("kind", WRITERS)


def cells(logs, *names):
    """The rows in the order in which they are read."""
    batches = Reader(logs, Layout(), Roles(), keep_cells=True) if logs else ()
    return [row for batch in batches for row in zip(*map(batch.cells.column, names), strict=True)]


def ids(logs):
    return [int(cell) for (cell,) in cells(logs, "id")]


def assert_read_as_by_the_library(writer, path=None):
    rows = writer.rows().drop_columns("ts")
    expected = [tuple(b"" if cell is None else str(cell).encode() for cell in row.values()) for row in rows.to_pylist()]
    assert sorted(cells(logs_at([path or writer.path]), *rows.column_names)) == sorted(expected)


def learn_all(backlog):
    backlog.table.refresh()
    files = backlog.new_files()
    for file in files:
        backlog.advance(file, ALL_ROWS)
    return ids(files)


@pytest.mark.lowest
@each_format
@pytest.mark.parametrize("partitioned", [False, True])
def test_each_version_is_read_as_by_the_library_and_each_appended_row_is_new_once(tmp_path, kind, partitioned, caplog):
    writer = WRITERS[kind](tmp_path, partitioned)
    prompt, late = (Backlog(table_at(writer.path), None, None) for _ in range(2))
    learned = []
    for appended in changes(writer, 40):
        assert_read_as_by_the_library(writer)
        prompt = Backlog(table_at(writer.path), prompt.position, None)
        learned += learn_all(prompt)
        assert sorted(learned) == list(range(appended))
        assert ("changed or deleted" in caplog.text) == (len(writer.rows()) < appended)
    assert sorted(learn_all(late)) == list(range(200))
    assert late.position == prompt.position and not late.position.rows


@each_format
def test_files_are_read_in_time_order_and_from_the_saved_row(tmp_path, kind):
    writer = WRITERS[kind](tmp_path)
    for start in 20, 0, 30, 10:
        writer.append(impressions(start, start + 10))
    assert ids(logs_at([writer.path])) == list(range(40))
    backlog = Backlog(table_at(writer.path), None, None)
    first, second, *_ = backlog.new_files()
    backlog.advance(first, ALL_ROWS)
    backlog.advance(second, 3)
    writer.compact()
    writer.append(impressions(40, 50))
    assert learn_all(Backlog(table_at(writer.path), backlog.position, None)) == list(range(13, 50))


@each_format
def test_partitions_of_one_period_are_merged_by_time_and_go_on_from_the_saved_row(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_LINES", 7)
    writer = WRITERS[kind](tmp_path, partitioned=True)
    for start in 40, 0:
        writer.append(impressions(start, start + 40))
    assert ids(logs_at([writer.path])) == list(range(80))
    backlog = Backlog(table_at(writer.path), None, None)
    backlog.advance(backlog.new_files()[0], 25)
    writer.add_column()
    writer.append(impressions(0, 10))
    saved = from_json(TablePosition, to_json(backlog.position))
    backlog = Backlog(table_at(writer.path), saved, None)
    assert sorted(learn_all(backlog)) == [*range(10), *range(25, 80)]
    assert not backlog.position.rows and not backlog.position.merges


@pytest.mark.parametrize("spelling", [pa.int64(), pa.timestamp("s"), pa.string()])
def test_the_order_of_merged_files_does_not_depend_on_the_buffers(tmp_path, spelling, monkeypatch):
    """With equal, missing and stray times, since a restart finds its place by counting rows."""
    draw, rows = np.random.default_rng(0), np.arange(300)
    seconds = pa.array(START + rows // 20 + 5 * (draw.random(300) < 0.02), mask=draw.random(300) < 0.1)
    times = seconds if spelling == pa.int64() else seconds.cast(pa.timestamp("s")).cast(spelling)
    table = pa.table({"id": rows, "ts": times, "site": draw.integers(4, size=300), "click": rows % 2})
    write_deltalake(tmp_path, table, partition_by=["site"])
    orders = []
    for buffered in 1, 8, 1000:
        monkeypatch.setattr(blocks, "BLOCK_LINES", buffered)
        orders.append(ids(logs_at([str(tmp_path)])))
    assert orders[0] == orders[1] == orders[2] and sorted(orders[0]) == list(rows)
    assert np.corrcoef(orders[0], rows)[0, 1] > 0.8


def test_merged_files_may_store_their_columns_differently(tmp_path):
    writer = DeltaWriter(tmp_path)
    rows = impressions(0, 30)
    rows = rows.append_column("user", pa.array([{"age": row, "tags": ["a"]} for row in range(30)]))
    for first in range(3):
        write_deltalake(writer.path, rows.take(np.arange(first, 30, 3)), mode="append", schema_mode="merge")
    first, second, _ = Path(writer.path).glob("*.parquet")
    stored = pq.read_table(first)
    pq.write_table(stored.set_column(3, "ad", stored["ad"].cast(pa.string()).dictionary_encode()), first)
    pq.write_table(pq.read_table(second), second, use_deprecated_int96_timestamps=True, store_schema=False)
    expected = [(b"%d" % row, b"a%d" % (row * 7919 % 13)) for row in range(30)]
    assert cells(logs_at([writer.path]), "user.age", "ad") == expected


@each_format
def test_expired_history_is_refused_only_if_it_hides_rows(tmp_path, kind):
    writer = WRITERS[kind](tmp_path)
    writer.append(impressions(0, 10))
    behind, current = (Backlog(table_at(writer.path), None, None) for _ in range(2))
    learn_all(behind)
    writer.append(impressions(10, 20))
    writer.append(impressions(20, 30))
    writer.expire()
    with pytest.raises(DataError, match=r"no longer has .*Train a new model"):
        learn_all(behind)
    current = Backlog(table_at(writer.path), None, None)
    learn_all(current)
    writer.append(impressions(30, 40))
    if kind == "iceberg":
        writer.expire()
    assert learn_all(current) == list(range(30, 40))


@each_format
def test_an_append_after_a_delete_is_learned_and_a_rollback_brings_no_rows(tmp_path, kind):
    writer = WRITERS[kind](tmp_path)
    writer.append(impressions(0, 10))
    backlog = Backlog(table_at(writer.path), None, None)
    learn_all(backlog)
    writer.delete("id < 10")
    writer.append(impressions(10, 20))
    assert learn_all(backlog) == list(range(10, 20))
    if kind == "delta":
        DeltaTable(writer.path).restore(1)
    else:
        writer.table.manage_snapshots().rollback_to_snapshot(writer.table.snapshots()[0].snapshot_id).commit()
    assert learn_all(backlog) == []
    writer.append(impressions(20, 30))
    assert learn_all(backlog) == list(range(20, 30))


@pytest.mark.lowest
@pytest.mark.parametrize("folder", ["plain", "a b%20"])
def test_delta_deletion_vectors(tmp_path, folder):
    """deltalake reads them but doesn't write them, so the commit is written as Spark would."""
    writer = DeltaWriter(tmp_path / folder, True, {"delta.enableDeletionVectors": "true"})
    writer.append(impressions(0, 100))
    backlog = Backlog(table_at(writer.path), None, None)
    learn_all(backlog)
    commits = Path(writer.path, "_delta_log")
    add = next(line["add"] for line in map(json.loads, (commits / f"{1:020}.json").open()) if "add" in line)
    bitmap = struct.pack("<I", 1681511377) + BitMap64([0, 7, 20]).serialize()
    file = tmp_path / "vector.bin"
    file.write_bytes(b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 3}
    actions = {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}
    (commits / f"{2:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert len(writer.rows()) == 97
    assert_read_as_by_the_library(writer)
    assert learn_all(backlog) == []


def test_delta_column_mapping(tmp_path):
    rows = impressions(0, 20).append_column("user", pa.array([{"os": "ios", "tags": [{"name": "x"}]}] * 20))
    write_deltalake(tmp_path, rows, partition_by=["site"], configuration={"delta.columnMapping.mode": "name"})
    found = cells(logs_at([tmp_path]), "id", "site", "user.os", "user.tags.name")
    assert sorted(found) == sorted((b"%d" % row, b"s %d/%%" % (row % 2), b"ios", b"x") for row in range(20))


def test_iceberg_columns_that_were_renamed_or_dropped_and_added_again(tmp_path):
    writer = IcebergWriter(tmp_path)
    writer.add_column()
    writer.append(impressions(0, 20))
    writer.table.update_schema().rename_column("ad", "creative").delete_column("extra").commit()
    writer.add_column()
    assert_read_as_by_the_library(writer)
    assert set(cells(logs_at([writer.path]), "extra")) == {(b"",)}


def add_delete_file(writer, content, rows, monkeypatch):
    """pyiceberg reads delete files but doesn't write them, so one is passed to it as a data file."""
    pq.write_table(rows, path := f"{writer.path}/data/deletes.parquet")
    file = manifest.DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=Path(path).stat().st_size,
    )
    file.spec_id = 0
    monkeypatch.setattr(manifest.ManifestWriterV2, "content", lambda _: manifest.ManifestContent.DELETES)
    with writer.table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


@pytest.mark.lowest
def test_iceberg_position_deletes(tmp_path, monkeypatch):
    writer = IcebergWriter(tmp_path)
    writer.append(impressions(0, 20))
    (task,) = writer.table.scan().plan_files()
    deletes = pa.table({"file_path": [task.file.file_path] * 2, "pos": [0, 5]})
    add_delete_file(writer, manifest.DataFileContent.POSITION_DELETES, deletes, monkeypatch)
    assert len(writer.rows()) == 18
    assert_read_as_by_the_library(writer)
    backlog = Backlog(table_at(writer.path), None, None)
    backlog.advance(*backlog.new_files(), 6)
    assert learn_all(Backlog(backlog.table, backlog.position, None)) == list(range(8, 20))


def test_features_that_cannot_be_read_are_refused(tmp_path, monkeypatch):
    iceberg, delta = IcebergWriter(tmp_path / "i"), DeltaWriter(tmp_path / "d")
    iceberg.append(impressions(0, 20))
    add_delete_file(iceberg, manifest.DataFileContent.EQUALITY_DELETES, pa.table({"id": [1]}), monkeypatch)
    with pytest.raises(DataError, match="equality deletes"):
        logs_at([iceberg.path])
    delta.append(impressions(0, 20))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["later"], "writerFeatures": ["later"]}
    Path(delta.path, "_delta_log", f"{2:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(DataError, match="later"):
        logs_at([delta.path])
    (tmp_path / "h/.hoodie").mkdir(parents=True)
    (tmp_path / "h/.hoodie/hoodie.properties").touch()
    with pytest.raises(DataError, match="Hudi table"):
        logs_at([tmp_path / "h"])


def test_the_latest_iceberg_metadata_is_found_without_a_catalog(tmp_path, caplog):
    old = IcebergWriter(tmp_path)
    for start in 0, 10, 20:
        old.append(impressions(start, start + 10))
    again = IcebergWriter(tmp_path)  # in the folder of a table that was dropped
    again.append(impressions(50, 60))
    assert ids(logs_at([again.path])) == list(range(50, 60))
    again.append(impressions(60, 70))
    latest = again.table.metadata_location.removeprefix("file://")
    shutil.copy(latest, latest.replace("00002-", "00002-lost-"))
    assert ids(logs_at([again.path])) == list(range(50, 60)) and "two latest" in caplog.text
    assert ids(logs_at([latest])) == list(range(50, 70))


@each_format
def test_a_table_is_never_read_as_a_folder_of_files(tmp_path, kind, monkeypatch, caplog):
    writer = WRITERS[kind](tmp_path, partitioned=True)
    writer.append(impressions(0, 10))
    file = next(tmp_path.rglob("*.parquet"))
    for path in tmp_path, tmp_path.as_uri(), file.parent, f"file://{writer.path}/*/*.parquet":
        with pytest.raises(DataError, match="Name the table itself"):
            logs_at([path])
    assert logs_at([file]) and "name the table itself" in caplog.text
    monkeypatch.setitem(sys.modules, f"onlinectr.logs.lake.{kind}", None)
    with pytest.raises(DataError, match=rf"pip install 'onlinectr\[{kind}\]'"):
        logs_at([writer.path])


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@each_format
def test_by_url_and_after_a_move(tmp_path, kind):
    writer = WRITERS[kind](tmp_path / "a", partitioned=True)
    writer.append(impressions(0, 10))
    writer.delete("id = 3")
    assert_read_as_by_the_library(writer, f"file://{writer.path}")
    expected = cells(logs_at([writer.path]), "id", "site")
    shutil.move(writer.path, tmp_path / "moved")
    assert cells(logs_at([f"{tmp_path}/moved/"]), "id", "site") == expected
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert cells(logs_at([f"http://127.0.0.1:{server.server_port}/moved/"]), "id", "site") == expected
        finally:
            server.shutdown()


@each_format
def test_every_command_takes_a_table(cli, tmp_path, kind):
    writer = WRITERS[kind](tmp_path)
    list(changes(writer, 100))
    rows = writer.rows()
    assert cli("fit", writer.path, "--bits", 12, "--model", "m", "--json").json["rows"]["trained"] == len(rows)
    assert len(cli("predict", "--model", "m", writer.path).out.splitlines()) == len(rows) + 1
    assert cli("eval", "--model", "m", writer.path, "--json").json["rows"]["read"] == len(rows)
    assert onlinectr.fit(Path(writer.path), bits=12).progressive == onlinectr.load("m").progressive
