"""JSON Lines and Parquet."""

import io
import json
import uuid
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onlinectr.batch import Place
from onlinectr.errors import DataError
from onlinectr.logs.reading.reader import Reader
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema
from tests.logs.reading import as_csv, log_of, read

CSV = """id,click,time,geo.city,geo.at.lat,new,n,tags
10000174058809263569,1,2024-03-01 10:00:00,"São ""P"" 😀",1.5,true,260,"a b,é"
2,0,2024-03-01 11:00:00,,,False,,
3,0,,Oslo,-2e-7,,7,c
"""
RECORDS = [
    {"id": 10000174058809263569, "click": True, "time": datetime(2024, 3, 1, 10, tzinfo=UTC),
     "geo": {"city": 'São "P" 😀', "at": {"lat": 1.5}}, "new": True, "n": 260.0, "tags": ["a b", "é"]},
    {"click": False, "id": 2, "time": datetime(2024, 3, 1, 11, tzinfo=UTC), "geo": None, "new": False, "tags": []},
    {"id": 3, "click": False, "geo": {"city": "Oslo", "at": {"lat": -2e-7}}, "n": 7, "tags": ["c", None]},
]  # fmt: skip


def as_lines(records, **style):
    return "".join(json.dumps(record, default=str, **style) + "\n" for record in records)


def as_parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


@pytest.mark.parametrize("step", [None, 3])
@pytest.mark.parametrize("style", [{}, {"ensure_ascii": False, "separators": (",", ":")}, {"sort_keys": True}])
def test_json_lines_read_as_csv_does(style, step):
    result = read(as_lines(RECORDS, **style), step=step)
    assert result == read(CSV, multi="tags")
    assert [row["id"] for row in result.cells] == [b"10000174058809263569", b"2", b"3"]


@pytest.mark.parametrize("step", [None, 100])
def test_parquet_reads_as_csv_does(step):
    table = pa.Table.from_pylist([{**record, "id": str(record["id"])} for record in RECORDS])
    assert read(as_parquet(table, row_group_size=2), step=step) == read(CSV, multi="tags")


def test_parquet_types():
    numbers = [-128, 0, None, 127]
    columns = {
        "click": pa.array([1, 0, 0, 1], pa.uint8()),
        "a": pa.array(numbers, pa.int8()),
        "b": pa.array([-(2**63), 2**63 - 1, 10, None]),
        "c": pa.array([2**64 - 1, 0, 9, 10**8], pa.uint64()),
        "d": pa.array(["x", None, "y", "x"]).dictionary_encode(),
        "e": pa.array([0.1, 2, None, float("nan")], pa.float32()),
        "f": pa.nulls(4),
        "g": pa.array([[("k", 1)], None, None, None], pa.map_(pa.string(), pa.int8())),
    }
    cells = read(as_parquet(pa.table(columns))).cells
    for name in "abcd":
        assert [row[name].decode() for row in cells] == [str(v).replace("None", "") for v in columns[name].to_pylist()]
    assert [row["e"] for row in cells] == [b"0.1", b"2", b"", b"nan"]


def test_parquet_uuids_and_json_read_as_their_text():
    ids, texts = [uuid.UUID(int=7**40), None, uuid.UUID(int=3)], ['{"a": 1}', "7", None]
    table = pa.table({"click": [1, 0, 1], "u": pa.array([u and u.bytes for u in ids], pa.uuid()), "j": texts})
    table = table.set_column(2, "j", table["j"].cast(pa.json_()))
    expected = read(as_csv([["click", "u", "j"], *zip([1, 0, 1], ids, texts, strict=True)]))
    assert read(as_parquet(table, store_schema=False)) == expected


def test_a_parquet_map_becomes_dotted_columns(caplog):
    maps = [{"os": "ios", "W": "3"}, None, {"w": "5.5"}] * 400 + [{"late": "x"}]
    table = pa.table({"click": [0] * len(maps), "m": pa.array(maps, pa.map_(pa.string(), pa.string()))})
    result = read(as_parquet(table))
    assert "line 1201: the key 'm.late'" in caplog.text
    assert result == read(as_lines({"click": 0, "m": one} for one in maps))
    assert result.schema.features == ("m.os", "m.w")
    assert read(as_parquet(table), schema=Schema("click", multi=("m",))).cells[0]["m"] == b'[["os","ios"],["W","3"]]'


def test_a_long_parquet_file_reads_the_same_with_its_dictionaries_and_without_unused_columns():
    rows = range(70_000)
    columns = {"id": list(map(str, rows)), "click": [n % 2 for n in rows], "n": [n % 9 - 3 or None for n in rows]}
    columns["geo"] = [{"city": f"c{n % 7}" if n % 5 else None} for n in rows]
    lines = as_lines(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    logs = (log_of(content) for content in (as_parquet(pa.table(columns), row_group_size=20_000), lines))
    parquet, text = (np.concatenate([batch.hashes for batch in Reader([log], Layout(), Roles())]) for log in logs)
    assert np.array_equal(parquet, text)


def test_parquet_goes_on_from_a_place_and_names_rows():
    content = as_parquet(pa.table({"click": [0, 1, 2, 1], "a": list("wxyz")}))
    result = read(content, start=Place(1, 1))
    assert (result.lines, result.faults[0].line, result.ends[-1]) == ([2, 4], 3, Place(4, 4))
    with pytest.raises(DataError, match="can't read log"):
        read(content[:-20])


def test_dotted_and_nested_keys_are_one_column():
    lines = '{"click":1,"a":{"b":{"c":"x"}}}\n{"click":1,"a.b":{"C ":"x"}}\n{"click":1,"A.b.c":"x"}\n'
    result = read(lines)
    assert result.fields == ["a.b.c"]
    assert result.hashes == result.hashes[:1] * 3


def test_a_late_key_is_reported_with_the_option_that_includes_it(caplog):
    lines = as_lines([{"click": 0, "a": "x"}] * 1000 + [{"click": 0, "a": "x", "Late": {"key": "y"}}] * 2)
    assert read(lines).fields == ["a"]
    (record,) = caplog.records
    assert "line 1001: the key 'Late.key'" in record.message
    assert "--categorical" in record.message
    assert len(set(read(lines, categorical="late.key").column("late.key"))) == 2


def test_a_feature_that_no_row_has_is_reported(caplog):
    read('{"click":1,"a":null}\n', schema=Schema("click", categorical=("a", "b")))
    assert "no row has the key 'b'" in caplog.text


def test_pythons_nan_is_missing():
    assert read('{"click":1,"x":NaN}\n{"click":1,"x":-Infinity}\n{"click":1,"x":0.5}').numbers == [
        [None],
        [None],
        [0.5],
    ]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=70),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=9), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text(max_size=90), VALUES, st.integers(0, 200), st.sampled_from(["", *'",:{}[]\\ 0-e.']))
def test_a_line_is_taken_just_when_it_is_json(text, value, at, mark):
    line = json.dumps({"a": text, "b": value})
    damaged = line[: at % len(line)] + mark + line[at % len(line) + 1 :]
    result = read(f"{line}\n{damaged}\n", schema=Schema("click", categorical=("a",)), labelled=False)
    assert result.cells[0]["a"].decode() == text
    try:
        sound = isinstance(json.loads(damaged), dict)
    except ValueError:
        sound = False
    assert [fault.line for fault in result.faults] == ([] if sound else [2])


@pytest.mark.parametrize(
    "content, message",
    [
        (json.dumps(RECORDS, default=str), "JSON array.*jq -c"),
        (json.dumps(RECORDS, default=str, indent=1), "JSON array"),
        (json.dumps(RECORDS[0], default=str, indent=1), "multi-line JSON"),
        ('{"click":1,"a":' + "[" * 40 + "]" * 40 + "}", "line 1: .* deeper than the limit"),
        (json.dumps(dict.fromkeys(range(5000), 1)), "4,096"),
    ],
    ids=range(5),
)
def test_a_refusal_names_its_cause(content, message):
    with pytest.raises(DataError, match=message):
        read(content)
