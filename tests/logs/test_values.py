import dataclasses
import math
import re
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.logs import naive
from tests.logs.reading import as_csv, one_column, read

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
CELLS = st.one_of(
    st.text(max_size=40),
    st.text("0123456789.-+eE ", max_size=10),
    st.from_regex(r" ?-?[0-9]{1,9}(\.0{1,3}|\.[0-9]{1,3}[eE][-+]0?[0-9]|e\+0[0-9]) ?", fullmatch=True),
    st.from_regex(r"-?[0019]{1,4}(\.[0015]{0,4})?e[-+][0-9]{1,3}", fullmatch=True),
    st.from_regex(r"-?[0129]{1,2}\.[0159]{0,9}[eE][0-9]{1,3}", fullmatch=True),
    st.sampled_from([*map(bytes.decode, naive.MISSING), "True", "TRUE", "true", "False", "FALSE", "Falsey", "none"]),
)


@SEEDED
@given(st.lists(CELLS, min_size=1, max_size=150))
def test_a_category_hashes_as_mmh3_does_its_tidied_text(cells):
    assert one_column("Site", cells, categorical="site").column("site") == [
        naive.value_hash("site", cell.encode()) for cell in cells
    ]


def test_every_short_cell_with_one_odd_byte():
    cells = [
        ("1234567890"[:at] + chr(byte) + "0" * (size - at - 1))
        for size in range(1, 11)
        for at in range(size)
        for byte in range(1, 128)
    ]
    assert one_column("x", cells, categorical="x").column("x") == [naive.value_hash("x", c.encode()) for c in cells]


@SEEDED
@given(st.lists(st.tuples(CELLS, st.sampled_from([0, 0, 8, 9, 16, 23, 33, 900]), CELLS), min_size=30, max_size=150))
def test_a_column_of_long_cells_hashes_as_each_would_alone(parts):
    cells = [head + "7" * size + tail for head, size, tail in parts]
    assert one_column("x", cells, categorical="x").column("x") == [naive.value_hash("x", c.encode()) for c in cells]


def test_digits_alone_are_not_a_number():
    hashes = one_column("x", ["007", "7", "12e45678", "12e45679", "1.10", "1.1"], categorical="x").column("x")
    assert len(set(hashes)) == 6


@pytest.mark.parametrize(
    "plain, other", [("260", "260.0"), ("100000", "1e+05"), ("-1", "-1.0"), ("0.000015", "1.50E-5"), ("", "NULL")]
)
def test_a_respelled_value_is_the_same_feature(plain, other):
    first, second = one_column("x", [plain, other, "5"]).hashes[:2]
    assert first == second


def test_one_value_in_two_columns_is_two_features():
    assert len(set(read("click,a,b\n1,x,x\n").hashes[0])) == 2


@SEEDED
@given(st.lists(st.integers(-(10**9), 10**9) | st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_read_as_python_does(numbers):
    result = one_column("x", numbers, numeric="x")
    assert [row[0] for row in result.numbers] == pytest.approx(numbers, rel=1e-15, abs=1e-320)
    assert result.column("x#bin") == [naive.bin_hash("x", row[0]) for row in result.numbers]


def test_extreme_numbers_are_binned_or_missing():
    cells = ["5e19", "1e308", "1e999", "1e-30", "-3", "-0", "2.500000000000000000e-01", "inf", "-Inf", "nan", "NA", ""]
    result = one_column("x", cells, numeric="x")
    numbers = [row[0] for row in result.numbers]
    assert numbers[:2] + numbers[4:] == [5e19, 1e308, -3, 0, 0.25] + [None] * 5
    assert math.isfinite(numbers[2])
    assert result.column("x#bin") == [naive.bin_hash("x", number) for number in numbers]


@pytest.mark.parametrize("cell", ["abc", "1e", "1e+", "$", "1-2", "1,2345", ".", "1.2.3", "12 kg", "#DIV/0!", "1,5"])
def test_text_in_a_numeric_column_is_a_bad_row(cell):
    (fault,) = one_column("x", [1, cell], numeric="x").faults
    assert fault.line == 3
    assert f"x: {cell!r} is not a number" in fault.reason


@pytest.mark.parametrize("no, yes", [(-1, 1), (0.0, 1.0), ("false", "TRUE"), ("No", "yes"), ("f", "t"), (" 0", "+1 ")])
def test_labels_in_any_spelling(no, yes):
    assert read(as_csv([["click", "a"], [no, "x"], [yes, "y"]])).labels == [0, 1]


@pytest.mark.parametrize("label", ["2", "", "nan", "0.5", "10", "maybe"])
def test_other_labels_are_never_non_clicks(label):
    result = read(f"click,a\n1,x\n{label},y\n")
    assert result.labels == [1]
    assert [(fault.line, fault.text) for fault in result.faults] == [(3, f"{label},y".encode())]


def test_weights():
    result = read("click,w,a\n1,-1,x\n1,0,x\n1,nan,x\n0,1e9,x\n1,,x\n1,inf,x\n0,2.5,x\n", weight="w")
    assert result.weights == [0, 1e9, 2.5]
    assert [fault.line for fault in result.faults] == [2, 4, 6, 7]


def test_aggregated_rows():
    result = read("clicks,n,a\n1,4,x\n5,4,x\n0,0,x\n-1,4,x\n2,2,x\n", impressions="n")
    assert (result.labels, result.weights) == ([0.25, 1, 0, 1], [4, 4, 0, 2])
    assert [fault.line for fault in result.faults] == [5]


def test_sampling_is_undone_for_non_clicks_alone():
    assert read("click,a\n1,x\n0,x\n", negative_rate=0.1).weights == [1, 10]
    result = read("clicks,n,w,a\n2,5,3,x\n", impressions="n", weight="w", negative_rate=0.5)
    assert (result.labels, result.weights) == ([0.25], [24])


@pytest.mark.parametrize(
    "cell", ["a b,7", "a b|7.0", " a b ; 7;", '["a b", 7]', "['a b', '7']", '{"a b",7,NULL}', "a b,,7"]
)
def test_lists_in_any_spelling(cell):
    items = [(0, naive.value_hash("tags", item)) for item in (b"a b", b"7")]
    assert one_column("tags", [cell, "", "null", "[]"], multi="tags").lists == [items, [], [], []]


def test_spaces_part_items_where_nothing_else_does():
    assert one_column("t", ["a b", "c"], multi="t") == one_column("t", ["a,b", "c"], multi="t")


def test_the_documented_vectors():
    page = (Path(__file__).parents[2] / "docs" / "hashing.md").read_text()
    vectors = re.findall(r"^\| `(\w+)(#\w+)?` \| `(.*)` \|.*\| (\d+) \|$", page, re.MULTILINE)
    assert len(vectors) > 5
    for column, kind, cell, expected in vectors:
        role = {"": "categorical", "#bin": "numeric", "#hour": "time"}[kind]
        assert one_column(column, [cell], **{role: column}).hashes == [[int(expected)]]


@pytest.mark.parametrize(
    "plain, other",
    [("1234.5", "1,234.5"), ("1234567", "1 234 567"), ("3.5", "$3.50"), ("3", "3\u00a0€"), ("0.0455", "4.55%"),
     ("-3", "(3)"), ("-3", "3-"), ("-3.5", "\u22123.5"), ("-3", "-$3.00"), ("1", "true"), ("40.8790", "4.08790E+01"),
     ("-73.9", "-73.90000000")],
)  # fmt: skip
def test_a_formatted_number_is_the_same_as_a_plain_one(plain, other):
    for name in ("amount", "lat"):
        assert one_column(name, [other, "20", "0.5"]) == one_column(name, [plain, "20", "0.5"])
    assert one_column("amount", [other, "20"]) == one_column("amount", [plain, "20"])


def test_dashes_are_a_missing_number():
    assert one_column("price", ["1.5", "2", "-", " --"]) == one_column("price", ["1.5", "2", "", ""])


def test_true_and_false_are_one_and_zero():
    assert one_column("is_app", ["True", "false", "FALSE"]) == one_column("is_app", [1, 0, 0])


@pytest.mark.parametrize("first", ["0", "0.5", ""])
def test_a_column_that_shows_nothing_at_first_may_hold_codes_or_quantities(first):
    result = one_column("segment", [first] * 1000 + ["a1f3", "77bc", "100001", "100002", "0.25"])
    assert len(set(result.column("segment"))) == 6
    assert result.numbers[-1] == [0.25]


def test_a_model_of_format_1_hashes_as_it_did():
    content = "click,x,time\n0,True,2014-10-21_13-05-09\n0,1.50,\n0,$3,\n"
    schema = read(content, categorical="x", numeric="x").schema
    result = read(content, schema=dataclasses.replace(schema, normalisation=1))
    assert result.column("x") == [naive.hashed("x", text) for text in (b"true", b"1.50", b"$3")]
    assert result.numbers == [[None], [1.5], [None]]
    assert result.column("time#hour")[0] == naive.hour_hash("time", 22)


@pytest.mark.parametrize("role", ["categorical", "multi"])
def test_an_id_as_java_writes_a_double_is_that_id_except_in_an_older_model(role):
    plain, java = ["23456785", "-120000000000"] * 40, ["2.3456785E7", "-1.2E11"] * 40
    expected = one_column("x", plain, **{role: "x"})
    assert one_column("x", java, **{role: "x"}) == expected
    older = one_column("x", java, schema=dataclasses.replace(expected.schema, normalisation=2))
    found = older.lists[0][0][1] if role == "multi" else older.column("x")[0]
    assert found == naive.hashed("x", b"2.3456785E7")


def test_durations_are_seconds():
    cells = ["0 days 00:01:30.5", "-1 days +23:59:10", "1 day, 0:00:01", "3 days"]
    assert one_column("wait", cells).numbers == [[90.5], [-50], [86401], [259200]]


def test_a_fraction_in_a_numeric_column_is_a_category_by_its_single_precision_bits():
    hashes = one_column("lat", ["40.1", "40.099998474121094", "$40.10", "40.2", "40"]).column("lat")
    assert hashes == [
        naive.hashed("lat", cell) for cell in (*map(struct.Struct("<f").pack, [40.1] * 3 + [40.2]), b"40")
    ]
    assert one_column("lat", ["40.1"] + ["1234567890"] * 40).column("lat")[0] == hashes[0]
