"""Lists of objects, and keys that repeat."""

import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onlinectr.schema import Schema
from tests.logs.reading import as_csv, read
from tests.logs.test_keyed import as_lines, as_parquet


def request(n):
    """A bid request, and the same row as CSV."""
    groups = [[f"s{n % 5}", f"é/{n % 3}"], [], ["a,b"]][: n % 4]
    floor, blocked = [0.5, None, 1.25][n % 3], [1, 3][: n % 3]
    record = {
        "click": n % 2,
        "imp": [{"banner": {"w": 300 + n % 2, "btype": blocked}, "bidfloor": floor, "tagid": f"t{n % 7}"}],
        "user": {"data": [{"segment": [{"id": name} for name in group]} for group in groups]},
    }
    segments = json.dumps([name for group in groups for name in group], ensure_ascii=False)
    return record, [n % 2, 300 + n % 2, blocked, floor, f"t{n % 7}", segments]


REQUESTS, ROWS = zip(*map(request, range(40)), strict=True)
HEADER = ["click", "imp.banner.w", "imp.banner.btype", "imp.bidfloor", "imp.tagid", "user.data.segment.id"]
FORMS = {"json": as_lines, "parquet": lambda records: as_parquet(pa.Table.from_pylist(list(records)))}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@forms
@pytest.mark.parametrize("step", [None, 50])
def test_lists_of_objects_become_dotted_columns(form, step, caplog):
    result = read(form(REQUESTS), step=step)
    assert result == read(as_csv([HEADER, *ROWS]))
    assert result.schema.multi == ("imp.banner.btype", "user.data.segment.id")
    assert result.schema.numeric == ("imp.banner.w", "imp.bidfloor")
    assert not caplog.records


@forms
def test_a_rare_second_object_leaves_the_columns_single_and_is_reported(form, caplog):
    records = [*REQUESTS[:-1], {**REQUESTS[-1], "imp": [*REQUESTS[-1]["imp"], {"tagid": "other"}]}]
    assert read(form(records)) == read(form(REQUESTS))
    (record,) = caplog.records
    assert "line 40: the row has more than one value for 'imp.tagid'" in record.message
    assert len(read(form(records), multi="imp.tagid").lists[-1]) == len(read(form(REQUESTS)).lists[-1]) + 2


@forms
def test_a_list_that_is_a_models_column_stays_one_cell(form, caplog):
    records = [{"click": 1, "imp": [{"w": 300, "id": "a/b"}]}]
    result = read(form(records), schema=Schema("click", multi=("imp",)))
    assert json.loads(result.cells[0]["imp"]) == records[0]["imp"]
    assert read(form(REQUESTS), ignore="imp").schema.features == ("user.data.segment.id",)
    assert not caplog.records


def test_of_keys_that_differ_only_in_case_the_first_is_read(caplog):
    result = read('{"click":1,"Site":"a","site":"x"}\n{"click":0,"Site":null,"site":"y"}\n')
    assert result == read("click,site\n1,a\n0,\n")
    assert "line 1: the row has more than one value for 'site'" in caplog.text


@pytest.mark.parametrize("step", [None, 7])
@pytest.mark.parametrize("gap", ["", " "])
def test_objects_need_no_line_ends(gap, step):
    records = [{"click": n % 2, "site": f"s{n}" + '}{"x}{', "geo": {}} for n in range(20)]
    result = read(gap.join(map(json.dumps, records)), step=step)
    assert result == read(as_lines(records))
    assert result.lines == list(range(1, 21))


def test_a_damaged_object_among_joined_ones_costs_one_row():
    result = read('{"click":1,"a":"x"}{"click":0,"a":"y}{"click":1,"a":"z"}' * 20_000)
    assert (len(result.labels), [fault.line for fault in result.faults[:2]]) == (40_000, [2, 5])


KEYS = st.sampled_from(["a", "b", "A.b", "long" * 20])
OBJECTS = st.recursive(
    st.sampled_from([None, 1, -2.5e-7, "", "x", "é\n", True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.dictionaries(KEYS, OBJECTS), min_size=2, max_size=8))
def test_a_line_reads_the_same_whatever_came_before_it(records):
    schema = Schema("click", categorical=("a.a", "a.b", "b.a.b"), multi=("a.b.a", "b.b"))
    alone = [read(as_lines([record]), schema=schema, labelled=False).cells[0] for record in records]
    assert read(as_lines(records * 2), schema=schema, labelled=False).cells == alone * 2
