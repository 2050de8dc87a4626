import pytest

from onlinectr.errors import DataError
from tests.logs.reading import read


@pytest.mark.parametrize(
    "rows", ["1,Y,a\n0,N,b\n", "no,Y,a\nyes,N,b\n", "0,view,a\n1,click,b\n0,view,c\n", "no,click,a\nno,view,b\n"]
)
def test_a_value_that_could_name_the_label_makes_no_header(rows):
    with pytest.raises(DataError, match=r"--label\. There are 'bought', 'kind', 'site'"):
        read("bought,kind,site\n" + rows)


def test_a_flag_in_a_log_without_a_header_is_no_label():
    content = "a,Y,s,0\nb,N,t,1\n"
    with pytest.raises(DataError, match="has no header"):
        read(content)
    assert read(content, columns="ad,member,site,click").labels == [0, 1]


@pytest.mark.parametrize("header", ["a,b,y", "0,1,y", "a,2024,click", "Target,US\n\na,b,c,d,click"])
def test_a_true_header_is_still_found(header):
    cells = "x," * header.splitlines()[-1].count(",")
    assert read(f"{header}\n{cells}1\n{cells}0\n").labels == [1, 0]


def test_a_title_that_could_name_the_label_is_no_header():
    with pytest.raises(DataError, match="There are 'id', 'bought', 'site', 'ad'"):
        read("Target,US\nid,bought,site,ad\n1,1,a,b\n2,0,c,d\n")


def test_a_column_without_a_name_is_reported_unless_it_is_an_index(caplog):
    read(",click,a,\n0,1,x,\n")
    assert not caplog.text
    read("click,,a\n1,x,y\n")
    assert "column 2 has no name" in caplog.text


@pytest.mark.parametrize(
    "content, message",
    [
        (b"ARROW1\0\0\xff", "Feather"),
        (b"Obj\x01\x04\x14avro", "Avro"),
        ('{"click":{"0":1,"1":0},"a":{"0":"x","1":"y"}}', "whole table.*lines=True"),
        ('{"columns":["click","a"],"data":[[1,"x"]]}', "whole table"),
    ],
)
def test_another_format_is_named(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_column_may_be_named_as_parquet_begins():
    assert read("PAR1,click\nx,1\n").fields == ["par1"]


def test_a_repeated_column_is_reported_and_left_out(caplog):
    assert read("a,b,A,click\nx,y,z,1\n") == read("a,b,click\nx,y,1\n")
    assert "more than one column called 'A'" in caplog.text


@pytest.mark.parametrize("mark", " \t")
def test_the_w3c_extended_log_format(mark):
    directives, rows = "#Version: 1.0\n#Fields: site ad click\n#Date: 2024-01-01 10:00:00\n", "s x 1\nt y 0\n"
    result = read((directives + rows.replace(" ", mark)) * 2)
    assert (result, result.faults) == (read("site,ad,click\n" + "s,x,1\nt,y,0\n" * 2), [])
    with pytest.raises(DataError, match="line 6: this is a second header"):
        read(directives + rows + "#Fields: ad site click\n")


def test_recbole_names_columns_with_their_types():
    schema = read("age:token\ttags:token_seq\ttimestamp:float\tlabel:float\n21\ta b\t1700000000\t1\n").schema
    assert (schema.label, schema.time) == ("label:float", "timestamp:float")
    assert (schema.categorical, schema.numeric, schema.multi) == (("age:token",), (), ("tags:token_seq",))


@pytest.mark.parametrize("ignore", ["distance, km,site", 'site, "distance, km"'])
def test_a_name_may_have_a_comma(ignore):
    assert read('site,"Distance, km",km,click\na,1,x,1\n', ignore=ignore).fields == ["km"]


def test_rows_above_the_one_that_shows_the_layout_are_read():
    row = "\t".join(["0", "{}", *["5"] * 12, *["a0000001"] * 26]) + "\n"
    assert read("Exported today\n" + row.format("1,167") * 2 + row.format(7)).lines == [2, 3, 4]
    assert read("1,b\n0,c\nclicked,site\n0,a\n", label="clicked").labels == [1, 0, 0]


def test_the_first_of_two_label_columns_is_read():
    assert read("ad,clicks,clicks\na,1,0\nb,0,0\n").labels == [1, 0]


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_the_date_and_the_time_of_a_w3c_log_are_one_time(separator):
    lines = ["2024-03-01 13:05:09 /a 1", "2024-03-02 07:00:00 /b 0", "2024-03-02 - /b 0"]
    log = read("#Version: 1.0\n#Fields: date time cs-uri-stem click\n" + "\n".join(lines).replace(" ", separator))
    assert log == read("date,cs-uri-stem,click\n2024-03-01 13:05:09,/a,1\n2024-03-02 07:00,/b,0\n2024-03-02,/b,0\n")
