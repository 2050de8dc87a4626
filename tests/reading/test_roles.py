import random

import pytest

from onlinectr.errors import DataError, Restart, UsageError
from tests.reading.reading import as_csv, one_column, read


@pytest.mark.parametrize(
    "name, cells, fields",
    [
        ("C14", [15707, 20366], ["c14"]),
        ("device_type", [1, 4], ["device_type"]),
        ("os_version", ["10.1", "10.10"], ["os_version"]),
        ("clicks_per_user", [1, 30], ["clicks_per_user#bin", "clicks_per_user"]),
        ("view_count", [1, 30], ["view_count#bin"]),
        ("I5", [1, 3157, ""], ["i5#bin"]),
        ("price", [0.5, 3, "NA"], ["price#bin"]),
        ("age", [21, 48], ["age#bin", "age"]),
        ("age", [21.0, 48.0], ["age#bin", "age"]),
        ("x", ["007", "7", "12e45678"], ["x"]),
        ("x", ["12e45678", "50e21900"], ["x"]),
        ("x", [*range(20), "other"], ["x#bin", "x"]),
        ("x", ['["a"]', "[]"], []),
    ],
)
def test_guesses(name, cells, fields):
    assert one_column(name, cells).fields == fields


def test_stated_roles_win():
    result = read(
        "y,id,when,C1,price,x\n1,7,2024-01-01,3,0.5,a\n", time="When", numeric="c1", categorical="price,id", ignore="X"
    )
    assert result.fields == ["c1#bin", "id", "price", "when#hour"]
    assert (result.schema.label, result.schema.id, result.schema.ignored) == ("y", None, ("x",))


@pytest.mark.parametrize("step", [None, 50])
def test_only_the_first_thousand_rows_count_however_they_come(step):
    first, second = as_csv([["click", "x"], *[[0, 5]] * 600]), as_csv([["click", "x"], *[[0, 5]] * 399])
    assert read(first, second + "0,0.5\n", step=step).fields == ["x#bin"]
    assert read(first, second + "0,5\n0,0.5\n", step=step).fields == ["x#bin", "x"]


@pytest.mark.parametrize("cell", ["12,5", "1.234,5", "0,125", "1.5 kg"])
def test_a_number_that_could_be_misread_is_asked_about(cell):
    with pytest.raises(DataError, match=r"line 3: price has .* not a plain number"):
        one_column("price", [1.5, cell])


def test_a_few_amounts_with_units_are_categories(caplog):
    assert one_column("pack", ["1.5 kg", "2.5 kg"]).fields == ["pack"]
    assert "'1.5 kg'" in caplog.text


def test_a_row_of_units_has_no_say():
    assert read("click,price\n-,$\n1,0.5\n") == read("click,price\n1,0.5\n")


def test_a_thousands_point_beside_decimal_commas_is_asked_about():
    with pytest.raises(DataError, match=r"'1\.234'.*thousands"):
        read("click;price;views\n1;0,5;1.234\n0;1,5;12\n")


def test_three_labels_are_asked_about():
    with pytest.raises(DataError, match="line 3: click has '-1', and other rows have 0"):
        read("click,a\n0,x\n-1,x\n1,x\n")
    assert read("click,a\n0,x\n", "click,a\n-1,x\n").labels == [0, 0]


@pytest.mark.parametrize("name, cells", [("dwell_time", [41000, 52000]), ("time", [41000, 52000, 900])])
def test_a_duration_is_no_time(name, cells):
    assert one_column(name, cells).schema.time is None


def test_a_date_of_birth_and_a_clock_alone_are_not_the_time():
    assert read("click,birth_date,time\n1,03/04/1990,10:15:00.250\n").fields == ["birth_date", "time"]


def test_eight_digits_that_end_in_a_year_are_asked_about():
    with pytest.raises(DataError, match="'21102014', which can be read as more than one date"):
        one_column("date", [21102014, 22102014])
    assert one_column("date", [21102014], time_format="%d%m%Y").times == [1413849600]
    assert one_column("hour", [14102013]).times == [1413810000]


def test_aggregated_rows_are_not_taken_for_single_ones():
    content = "clicks,Impressions,ad\n1,50,x\n0,20,y\n"
    with pytest.raises(DataError, match=r"line 2: Impressions has '50'.*--impressions"):
        read(content)
    assert read(content, impressions="impressions").weights == [50, 20]
    assert read(content, numeric="impressions").weights == [1, 1]
    with pytest.raises(DataError, match="--impressions"):
        read("Link " + content, label="link clicks")


@pytest.mark.parametrize(
    "name, cell, words", [("weight", 10, "--weight"), ("imp", '[{"w": 300}]', "a list of objects")]
)
def test_a_column_that_may_be_meant_otherwise_is_reported(name, cell, words, caplog):
    one_column(name, [cell])
    assert words in caplog.text


def test_a_sample_weight_is_found_by_its_name():
    result = read("click,sample_weight,a\n1,1,x\n0,10,y\n")
    assert (result.weights, result.fields) == ([1, 10], ["a"])


def test_a_misspelled_column_is_named():
    with pytest.raises(DataError, match=r"no column 'sight' for --ignore.*'site'"):
        one_column("site", ["a"], ignore="sight")


def test_a_column_has_one_role():
    with pytest.raises(UsageError, match="both --label and --ignore"):
        one_column("site", ["a"], label="click", ignore="Click")


def log_with(cell, rows=40_000, rate=0.02):
    """`cell` makes a column of the row's number, its label and a random number."""
    draw = random.Random(0).random
    labels = [int(draw() < rate) for _ in range(rows)]
    return as_csv([["click", "a", "b", "Tell_at"], *([y, "x", "x", cell(n, y, draw())] for n, y in enumerate(labels))])


LEAKS = {
    "filled for clicks": lambda n, y, r: f"t{n}" if y else "",
    "empty for clicks": lambda n, y, r: "NULL" if y else f"t{n}",
    "zero for the others": lambda n, y, r: r + 1 if y else 0,
    "a copy": lambda n, y, r: bool(y),
    "for some clicks": lambda n, y, r: "sale" if y and r < 0.4 else "",
    "the only time": lambda n, y, r: "2024-03-01 10:00" if y else "",
    "a list": lambda n, y, r: '["sale"]' if y else "[]",
    "a count of sales": lambda n, y, r: int(y and r < 0.4),
    "a copy in words": lambda n, y, r: "yes" if y else "no",
    "a copy turned round": lambda n, y, r: 1 - y,
    "the kind of event": lambda n, y, r: "click" if y else "impression",
    "-1 for the others": lambda n, y, r: r if y else -1,
    "a zero date for the others": lambda n, y, r: "2024-03-01 10:00:00" if y else "0000-00-00 00:00:00",
    "only later": lambda n, y, r: "t" if y and n > 20_000 else "",
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_gives_the_label_away(name):
    content = log_with(LEAKS[name])
    with pytest.raises(Restart, match=r"'Tell_at' gives the label away.*--ignore") as whole:
        read(content, ignore="b")
    assert whole.value.options == {"ignore": ("b", "Tell_at")}
    with pytest.raises(Restart) as piped:
        read(content, ignore="b", step=9999)
    assert str(piped.value) == str(whole.value)


def test_a_leak_in_a_small_log_and_keeping_it():
    content = log_with(LEAKS["filled for clicks"], rows=300, rate=0.1)
    with pytest.raises(Restart):
        read(content)
    assert "tell_at" in read(content, categorical="tell_at").fields


@pytest.mark.parametrize(
    "cell", [lambda n, y, r: "x" if y or r < 0.001 else "", lambda n, y, r: "x" if y and r < 0.03 else ""]
)
def test_a_strong_feature_is_no_leak(cell):
    assert "tell_at" in read(log_with(cell)).fields


@pytest.mark.parametrize("by_time", [False, True])
def test_talkingdata(public_data, by_time):
    header, *rows = (public_data / "real" / "talkingdata.csv").read_text().splitlines()
    with pytest.raises(Restart, match="attributed_time"):
        read("\n".join([header, *(sorted(rows, key=lambda row: row.split(",")[5]) if by_time else rows)]))


def test_busy_aggregated_rows_all_have_clicks_without_any_leak():
    rows = [[9, 900, "brand"], [1, 5, ""], [0, 5, ""]] * 2000
    assert read(as_csv([["clicks", "views", "deal"], *rows]), impressions="views").fields == ["deal"]
