"""Vowpal Wabbit's text format, libsvm and libffm."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onlinectr.errors import DataError
from onlinectr.logs.hashing import hash_of
from onlinectr.logs.reading.reader import Reader
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema
from onlinectr.support.sampling import concatenated
from tests.logs.reading import log_of, read

PLAIN = "".join(f"{1 if n % 3 else -1} |s s{n % 5} |u u{n % 7}\n" for n in range(1000))


def features(content, schema=None, **options):
    """For each valid row, its features' values by hash. A missing categorical value is left out."""
    reader = Reader([log_of(content)], Layout(), schema or Roles.pick(options))
    missing, rows = {hash_of(name, b"") for name in reader.schema.categorical}, []
    for batch in reader:
        for row in batch.valid().nonzero()[0]:
            one = batch[row : row + 1]
            items = dict(zip(one.lists.hashes.tolist(), one.lists.values.tolist(), strict=True))
            rows.append({hashed: 1 for hashed in one.hashes[0].tolist() if hashed not in missing} | items)
    return rows


def named(**namespaces):
    return {hash_of(space, name.encode()): value for space, own in namespaces.items() for name, value in own.items()}


@pytest.mark.parametrize("step", [None, 5])
@pytest.mark.parametrize("form", ["{y} |0 {a} |1 {b}", "{y} 1 |1 {b}:1.0\t|0  {a} ", "{y} 0:{a}:1 1:{b}:1"])
def test_one_plain_feature_a_row_is_a_categorical_column(form, step):
    rows = [{"y": n % 2, "a": n % 5, "b": 10 + n % 7} for n in range(30)]
    result = read("".join(form.format(**row) + "\r\n" for row in rows), step=step)
    table = read("label,0,1\n" + "".join("{y},{a},{b}\n".format(**row) for row in rows), categorical="0,1")
    assert (result.fields, result.hashes, result.labels) == (table.fields, table.hashes, table.labels)
    assert (result.weights, result.lists) == ([1] * 30, [[]] * 30)


@pytest.mark.parametrize(
    "head, label, weight, tag",
    [
        ("1 ", 1, 1, b""),
        ("-1 2.5 ", 0, 2.5, b""),
        ("1 2", 1, 1, b"2"),
        ("1 2 t", 1, 2, b"t"),
        ("-1 't:1,2 ", 0, 1, b"t:1,2"),
        ("1.0 3 0 't", 1, 3, b"t"),
    ],
)
def test_the_head_of_a_line(head, label, weight, tag):
    result = read(f"1 'first|a x\n{head}|a x\n")
    assert (result.labels[1], result.weights[1], result.cells[1]["tag"]) == (label, weight, tag)


def test_values_scales_and_repeats():
    line = "1 |a:2 x y:1.5 x |b c:paris z:0 n:nan w:-1e-2 | d |a v |features e\n"
    b = {"c:paris": 1, "w": pytest.approx(-0.01)}
    assert features(line) == [named(a={"x": 4, "y": 3, "v": 1}, b=b, features={"d": 1, "e": 1})]
    assert list(features("1 |a :3 :4\n")[0].values()) == [3, 4]


def test_what_the_first_rows_did_not_show_is_still_learned(caplog):
    late = "1 7 |s s1 s2:3 |u:2 u1 |Late x:0.5 | y\n"
    expected = named(s={"s1": 1, "s2": 3}, u={"u1": 2}, late={"x": 0.5}, features={"y": 1})
    assert features(PLAIN + late)[-1] == expected
    assert read(PLAIN + late).weights[-2:] == [1, 7]
    assert not caplog.records


def test_a_namespace_may_have_any_name():
    result = read("1 't|a x |A x |label x |tag x |id x |hour 14102100\n")
    assert result.schema.categorical == ("a", "hour", "id", "|a", "|label", "|tag")
    assert len(set(result.hashes[0])) == 6


def test_options_give_namespaces_other_roles():
    result = read("1 |t 14102113 |n 5 |x a b |s a\n", time="t", numeric="n", ignore="x", multi="s")
    assert (result.fields, result.numbers, result.schema.sparse) == (["n#bin", "t#hour"], [[5]], ("features", "s"))


@pytest.mark.parametrize("form", ["{y} |f 1:{count} w 2:{small}", "{y} |f 1:{count} |f:1 2:{small} w"])
def test_a_common_unscaled_feature_is_a_numeric_column(form):
    rows = [{"y": n % 2, "count": n * n % 37, "small": n % 7 / 8 + 0.125} for n in range(50)]
    content = "".join("{y} |f 1:{count} w 2:{small}\n".format(**row) for row in rows * 20)
    content += "".join(form.format(**row) + "\n" for row in rows)
    result, table = (
        read(content),
        read("y,f.1\n" + "".join("{y},{count}\n".format(**row) for row in rows * 21), numeric="f.1"),
    )
    assert (result.hashes, result.numbers) == (table.hashes, table.numbers)
    assert features(content)[-1].items() > named(f={"w": 1, "2": 0.125}).items()
    assert set(map(len, result.lists)) == {2}
    assert read(content, numeric="f.2", ignore="f.1").fields == ["f.2#bin"]


def test_libsvm():
    content = "# made by a tool\n0\n1 qid:7 3:0.5 10:2 # a comment\n0 3:x\n0 3:1 4\n"
    assert features(content) == [{}, named(features={"3": 0.5, "10": 2})]
    result = read(content)
    assert (result.cells[1]["qid"], [fault.line for fault in result.faults]) == (b"7", [4, 5])


def test_libffm():
    rows = features("1 0:1:1 1:7:0.5 2:8:1 1:9:2 2:5:1\n")
    assert rows == [named(**{"0": {"1": 1}, "1": {"7": 0.5, "9": 2}, "2": {"8": 1, "5": 1}})]


def test_models_of_other_formats_read_it_and_the_reverse(caplog):
    table = "id,click,s,u\nr1,1,s1,u2\n"
    for_table, for_lines = read(table).schema, read(PLAIN).schema
    result = read("1 3 'r1|s s1 |u u2 |new x\n1 |s s1 s2\n", schema=for_table)
    assert (result.hashes, result.weights, result.cells[0]["id"]) == (read(table).hashes, [3], b"r1")
    assert "several features" in result.faults[0].reason
    assert "the key 'new'" in caplog.text
    for content in "s,u\ns1,u2\n", '{"s":"s1","u":"u2"}\n', "|s s1 |u u2\n", "'r1 |s s1 |u u2\n":
        assert read(content, schema=for_lines, labelled=False).hashes == result.hashes
    schema = Schema("label", multi=("t",), sparse=("t",))
    assert features('{"label":1,"t":["a"]}\n{"label":1,"t":"a b:2"}', schema) == [
        named(t={"a": 1}),
        named(t={"a": 1, "b": 2}),
    ]


@pytest.mark.parametrize(
    "line, reason",
    [
        ("1 s1 u1", r"no \|"),
        ("1 1 0.3 |s a", "base"),
        ("1 1 0 2 |s a", "at most"),
        ("1 t |s a", "importance weight: 't'"),
        ("1 |s:x a", "scale"),
        ("1 |s a:1e13", "limit"),
        ("2 |s a", "not a label"),
        ("1:0.5:0.2 |s a", "contextual bandit"),
    ],
)
def test_a_bad_line_is_one_bad_row(line, reason):
    result = read(f"{PLAIN}{line}\n1 |s s1\n")
    (fault,) = result.faults
    assert (fault.line, fault.text, len(result.labels)) == (1001, line.encode(), 1001)
    with pytest.raises(DataError, match=reason):
        raise DataError(fault.reason)


@pytest.mark.parametrize(
    "content, message",
    [
        ("1 |a x\n2 |a y\n3 |a z\n", "line 2: .*multi-class"),
        ("1 1:1\n3 2:1\n", "line 2: .*multi-class"),
        ("0.37 |a x\n0.2 |a y\n", "line 1: .*regression"),
        ("1:2:0.4 |a x\n3:0.5:0.2 |a y\n", "line 1: contextual bandit"),
        ("shared |u x\n0:1:0.5 |a y\n", "line 1: contextual bandit"),
        ("ccb shared |u x\nccb action |a y\n", "conditional"),
        ("1:0.5 2:1 |a x\n", "cost-sensitive"),
        ("1,3 |a x\n", "multi-label"),
        ("1,3 1:1\n", "multi-label"),
        ("1|a x\n-1|a y\n", "needs a space"),
    ],
)
def test_other_kinds_of_label_are_refused_by_name(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content, options",
    [
        ("id|ad name|click\n1|a b|1\n", {}),
        ("|ad name|click\n1|a b|1\n", {}),
        ("2024 report | Acme Inc\nad name|click\na b|1\n", {}),
        ("1 | a b\n", {"columns": "click,ad name"}),
    ],
)
def test_cells_separated_by_bars_are_not_taken_for_it(content, options):
    assert read(content, **options).schema.features == ("ad name",)


WORDS = st.sampled_from(["a", "b7", "é", "x" * 9, "y" * 70, "1", "-"])
SEGMENTS = st.tuples(
    st.sampled_from(["", "s", "u", "long" * 5]),
    st.sampled_from([1, 1, 0.5]),
    st.lists(st.tuples(WORDS, st.sampled_from([1, 1, 2, 0.25])), max_size=4),
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.lists(SEGMENTS, min_size=1, max_size=4), min_size=1, max_size=12))
def test_each_feature_counts_whatever_column_it_lands_in(rows):
    def written(name, value):
        return f"{name}:{value}" if value != 1 else name

    lines, expected = [], []
    for segments in rows:
        parts = (" ".join(written(*pair) for pair in ((space, scale), *own)) for space, scale, own in segments)
        lines.append("1 |" + "|".join(parts) + "\n")
        pairs = [
            (hash_of(space or "features", name.encode()), scale * x)
            for space, scale, own in segments
            for name, x in own
        ]
        expected.append(sum(hashed * x for hashed, x in pairs))
    schema = Schema("label", categorical=("s",), multi=("features", "u"), sparse=("features", "u"))
    batch = concatenated(list(Reader([log_of("".join(lines))], Layout(), schema)))
    for row, total in enumerate(expected):
        one, plain = batch[row : row + 1].lists, int(batch.hashes[row, 0])
        assert one.hashes.astype(float) @ one.values + plain * (plain != hash_of("s", b"")) == total


def test_a_quantity_is_a_column_even_if_rows_repeat_another_namespace():
    content = "".join(f"{n % 2} |t a |ad x price:{n}.5 |t b |u:2 count:{n}\n" for n in range(30))
    assert read(content).schema.numeric == ("ad.price",)


@pytest.mark.parametrize("tag", ["req:1", "'req:1:2 "])
def test_a_tag_may_hold_a_colon(tag):
    assert read(f"1 {tag}|u g1\n-1 |u g2\n").labels == [1, 0]


def test_a_namespace_that_holds_only_a_quantity_gives_no_warning(caplog):
    assert "c.k" in read("".join(f"{n % 2} |a x{n % 4} |c k:{n % 5}.5\n" for n in range(30))).schema.numeric
    assert not caplog.text
