import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onlinectr.errors import DataError
from onlinectr.schema import Schema
from tests.logs.reading import as_csv, read

ROWS = [["id", "click", "site", "price"], *([n, n % 2, f"s{n % 3}", n + 0.5] for n in range(1, 9))]
PLAIN = as_csv(ROWS, lineterminator="\n")
HEADER, BODY = PLAIN.split("\n", 1)


def indexed(name):
    return name + HEADER + "\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.splitlines()))


VARIANTS = {
    "BOM and quotes": "\ufeff" + as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "CR": PLAIN.replace("\n", "\r"),
    "doubled CR": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN[:-1],
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "spaces": PLAIN.replace(",", " , "),
    "spaces before quotes": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "blank rows": "\n" + PLAIN.replace("\n", '\n\n  \n,,,\n"","","",""\n'),
    "NULs": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace("\n", "\n" + "\0" * 100),
    "title": "Clicks, by day\nExported:,today\n\n" + PLAIN,
    "title with a quote": '"Best of March\n' + PLAIN,
    "group names": "Row,Clicks,Where,\n" + PLAIN,
    "sep line": "sep=~\n" + PLAIN.replace(",", "~"),
    "header case": "ID, Click ,SITE,Price\n" + BODY,
    "header again": HEADER + "\n" + BODY.replace("\n", "\n\ufeff" + HEADER.upper() + "\n", 2),
    "index with an empty name": indexed(","),
    "index with no name": indexed(""),
    "index saved twice": indexed("Unnamed: 0,"),
    "last separator": PLAIN.replace("\n", ",\n"),
    "last separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "last separator on the header": HEADER + ",\n" + BODY,
    "other order": as_csv(row[::-1] for row in ROWS),
}


@pytest.mark.parametrize("step", [None, 1, 7])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_plain_file(name, step):
    plain, result = read(PLAIN), read(VARIANTS[name], step=step)
    assert result == plain
    assert not result.faults
    assert read(VARIANTS[name], step=step, schema=plain.schema) == plain


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.lists(st.text('ab ,;\t"\r\né', max_size=70) | st.text("xy", max_size=70), min_size=3, max_size=3)),
    st.sampled_from(",\t;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([None, 1, 2, 3, 7, 100]),
)
def test_cells_are_those_that_the_csv_module_wrote(rows, delimiter, quoting, step):
    text = as_csv([["a", "b", "click", "c"], *([a, b, 1, c] for a, b, c in rows)], delimiter=delimiter, quoting=quoting)
    result = read(text, step=step, schema=Schema("click", categorical=("a", "b", "c")))
    assert [[row[name].decode() for name in "abc"] for row in result.cells] == rows
    reader = csv.reader(text.splitlines(keepends=True), delimiter=delimiter)
    assert result.lines == [reader.line_num + 1 for _ in reader][:-1]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("odd", ["", ",", "1,a,b", "1", '1,"a""b"', '1,"', "\0\0" + "1,a"])
def test_an_unusual_row_anywhere_leaves_the_rows_around_it(odd, end):
    rows = [f'1,"{n}"' if n % 7 else f"0,{n}" for n in range(1200)]
    places = {n * (n + 1) // 2 for n in range(2, 49)}
    lines = ["click,x", *(line for n, row in enumerate(rows) for line in [odd] * (n in places) + [row])]
    result = read(end.join(lines), schema=Schema("click", categorical=("x",)))
    found = {
        row["x"]: line
        for row, line in zip(result.cells, sorted(result.lines + [f.line for f in result.faults]), strict=True)
    }
    assert [lines[found[b"%d" % n] - 1] for n in range(1200)] == rows


def test_csv_spectrum(public_data):
    for path in (public_data / "csv-spectrum" / "csvs").iterdir():
        expected = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_text())
        schema = Schema("click", categorical=tuple(expected[0]))
        cells = read(path.read_bytes(), schema=schema, labelled=False).cells
        assert [{name: cell.decode() for name, cell in row.items()} for row in cells] == expected


@pytest.mark.parametrize("cell", ['5" phone', 'a""b', '"Best" offer', 'x"', '"a"b"c'])
def test_a_stray_quote_reads_as_the_csv_module_reads_it(cell):
    result = read(f"click,a,b\n1,{cell},z\n0,{cell},z\n")
    assert [row["a"].decode() for row in result.cells] == next(csv.reader([cell])) * 2


@pytest.mark.parametrize("step", [None, 999])
@pytest.mark.parametrize("later", ["0,x,y\n", '0,"x",y\n', '0,x,5" y\n'])
def test_a_quote_that_never_closes_costs_one_row(later, step):
    result = read('click,a,b\n1,x,y\n1,"oops,y\n' + later * 10_000, step=step)
    assert [(fault.line, fault.text) for fault in result.faults] == [(3, b'1,"oops,y')]
    assert "quote" in result.faults[0].reason
    assert result.lines == [2, *range(4, 10_004)]


def test_two_stray_quotes_in_a_column_swallow_no_rows():
    result = read('click,a,b\n1,"open,y\n' + "0,x,y\n" * 50 + '1,5",y\n')
    assert result.labels == [0] * 50 + [1]
    assert [fault.line for fault in result.faults] == [2]


def test_ragged_rows_are_named_and_keep_their_place():
    result = read("id,click,a\n1,0,x,y,z\n\n2,1\n3,1,x\n4,0,x\n5,0,x")
    assert [(fault.line, fault.reason) for fault in result.faults] == [
        (2, "the row has 5 cells, not 3"),
        (4, "the row has 2 cells, not 3"),
    ]
    assert [row["id"] for row in result.cells] == [b"1", b"2", b"3", b"4", b"5"]


def test_one_long_first_row_is_not_taken_for_an_index():
    assert [fault.line for fault in read(HEADER + "\n7,7,1,s,2.5\n" + BODY).faults] == [2]


def test_files_are_matched_by_name():
    assert read(PLAIN, "", VARIANTS["other order"], HEADER, VARIANTS["tabs"]) == read(PLAIN + BODY + BODY)


def test_a_stated_delimiter_yields_to_a_later_header():
    assert read(PLAIN.replace(",", " "), PLAIN, delimiter=" ") == read(PLAIN + BODY)


def test_named_columns_yield_to_a_later_header():
    assert read(BODY, VARIANTS["other order"], columns=HEADER) == read(PLAIN + BODY)


def test_criteo_needs_no_option_and_its_test_file_no_label():
    cells = "\t".join(["5", "", *["1"] * 11, *["68fd1e64"] * 25, ""])
    train = read(f"1\t{cells}\n0\t{cells}\n")
    assert (len(train.schema.numeric), len(train.schema.categorical), train.labels) == (13, 26, [1, 0])
    test = read(cells, schema=train.schema, labelled=False, columns=train.layout.columns)
    assert test.hashes == train.hashes[:1]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "empty"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (PLAIN.encode("utf-16-le"), "UTF-16"),
        (b"PK\x03\x04abc", "zip"),
        (BODY, "no header.*--columns"),
        (PLAIN.replace(",", "~"), "--delimiter"),
        (PLAIN.replace("click", "bought"), "--label.*'bought'"),
        (PLAIN + VARIANTS["other order"], "line 10: this is a second header"),
        ("click,a\n1,x\n1," + "x" * 2**20 + "\n", "line 3: .* 1 MiB"),
        (PLAIN + "x" * 2**23, "line 10: .* 1 MiB"),
        ("click," + ",".join(f"c{n}" for n in range(5000)) + "\n", "4,096"),
    ],
    ids=range(11),
)
def test_a_refusal_names_its_cause(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_predicting_needs_every_feature_and_nothing_else():
    plain = read(PLAIN)
    assert read(as_csv(row[:1:-1] for row in ROWS), schema=plain.schema, labelled=False).hashes == plain.hashes
    with pytest.raises(DataError, match="no column 'price'"):
        read(as_csv(row[:3] for row in ROWS), schema=plain.schema, labelled=False)


def test_quotes_escaped_with_backslashes_are_named_as_the_cause():
    (fault,) = read('click,ad\n0,plain\n1,"say \\"yes, please\\" now"\n0,plain\n').faults
    assert fault.line == 3 and "Spark" in fault.reason
