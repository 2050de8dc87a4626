import pytest

from onlinectr.errors import DataError, UsageError
from tests.logs.reading import as_csv, one_column, read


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
