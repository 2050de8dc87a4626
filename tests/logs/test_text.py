"""Lists and text: finding them, and splitting text into tokens."""

import random
import uuid
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinectr
from onlinectr.logs.encoding.tokens import MAX_TOKENS, tokens_of
from tests.logs import naive
from tests.logs.reading import one_column, read

WORDS = ["red", "blue", "cheap", "best", "shoes", "hat", "near", "me", "sale", "kids", "wool", "socks"]
SYSTEMS = "Windows NT 10.0; Win64; x64", "Linux; Android 14; K", "iPhone; CPU iPhone OS 17_4 like Mac OS X"


def ids(draw, separator, size, first=1000, last=1040):
    return separator.join(map(str, draw.sample(range(first, last), size)))


LISTS = {
    "carets": lambda d: ids(d, "^", 4),
    "commas": lambda d: ids(d, ",", 4),
    "spaces": lambda d: ids(d, " ", d.randint(1, 6)),
    "three digits": lambda d: ids(d, ",", d.randint(1, 4), 100, 140),
    "two digits": lambda d: ids(d, ",", d.randint(1, 4), 1, 40),
    "ids that never recur": lambda d: ids(d, ";", d.randint(1, 9), 10**8, 10**9),
    "words": lambda d: "|".join(sorted(d.sample(WORDS, d.randint(1, 3)))),
}
TEXTS = {
    "user agents": lambda d: f"Mozilla/5.0 ({d.choice(SYSTEMS)}) (KHTML, like Gecko) Chrome/{d.randint(90, 99)}.0",
    "URLs": lambda d: f"https://news.example/{d.choice(WORDS)}/{d.randint(1, 10**6)}?a=1,2",
    "queries": lambda d: " ".join(d.sample(WORDS, d.randint(1, 3))),
}
NEITHER = {
    "UUIDs": lambda d: uuid.UUID(int=d.getrandbits(128)),
    "addresses": lambda d: f"10.{d.randint(0, 9)}.{d.randint(0, 255)}.0/24",
    "dates": lambda d: f"{datetime(2024, 1, 1) + timedelta(hours=d.randint(0, 9999)):%a, %d %b %Y %H:%M}",
    "sizes": lambda d: f"{d.randint(1, 9) * 50}x{d.randint(1, 9) * 50}",
    "places": lambda d: f"{d.uniform(40, 41):.4f},{d.uniform(-74, -73):.4f}",
    "amounts": lambda d: f"{d.lognormvariate(10, 4):,.0f}",
    "numbered names": lambda d: f"term {d.randint(1, 99)}",
}


@pytest.mark.parametrize("name", LISTS | TEXTS | NEITHER)
def test_lists_and_text_are_found(name):
    draw = random.Random(0)
    schema = one_column("x", [(LISTS | TEXTS | NEITHER)[name](draw) for _ in range(300)]).schema
    assert (bool(schema.multi), bool(schema.text)) == (name in LISTS, name in TEXTS)


def test_a_list_is_the_same_with_any_separator():
    results = [one_column("x", [ids(random.Random(n), mark, 4) for n in range(50)]) for mark in ",^ "]
    assert results[0] == results[1] == results[2]
    assert len(results[0].lists[0]) == 4


def test_decimal_commas_make_no_list():
    rows = "".join(f"0;{n % 9 + 1}\u00a0{100 + n},{n}\n0;{n},{n + 1}\n" for n in range(10, 60))
    assert read("click;price\n" + rows).fields == ["price#bin"]


def test_ipinyou(public_data):
    schema = read((public_data / "real" / "ipinyou_train.csv").read_bytes()).schema
    assert (schema.multi, schema.text) == (("usertag",), ())


def test_tokens():
    cell = "Chrome/120.0.6099 https://x.example/São%20Paulo?q=a_b".encode()
    assert b" ".join(tokens_of(cell)).decode() == "chrome https x example são paulo q a b"


PIECES = st.sampled_from(
    [
        "a",
        "Z",
        "1",
        "2",
        "7",
        "f",
        ".",
        "_",
        "%",
        "%20",
        "1.",
        "0",
        " ",
        "é",
        "/",
        "x" * 63,
        "b " * 20,
        "-" * 200,
        "NULL",
    ]
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.lists(PIECES, max_size=25).map("".join), min_size=1, max_size=9))
def test_the_kernel_gives_the_tokens_of_the_regular_expression(cells):
    cells = cells * 2  # the second half is cached
    expected = [tokens_of(cell.encode().strip() * (cell.strip() != "NULL"))[:MAX_TOKENS] for cell in cells]
    result = one_column("x", cells, text="x")
    assert result.lists == [[(0, naive.hashed("x#token", token)) for token in tokens] for tokens in expected]
    assert result.fields == ["x"]


def test_tokens_follow_list_items_and_leave_out_what_every_cell_has():
    result = read("click,url,tags\n" + "".join(f"0,https://s{n}/a,b|c\n" for n in range(20)), text="url", multi="tags")
    items = [(0, naive.hashed("tags", item)) for item in (b"b", b"c")]
    assert result.lists[3] == [*items, (1, naive.hashed("url#token", b"s3"))]


def test_a_learner_on_its_own_gets_only_the_tokens_that_are_asked_for():
    draw = random.Random(0)
    rows = [{"click": n % 2, "ua": TEXTS["user agents"](draw), "q": TEXTS["queries"](draw)} for n in range(100)]
    assert onlinectr.fit(rows, bits=10).columns["text"] == ["q", "ua"]
    assert onlinectr.fit(rows, bits=10, learner="ftrl", text="q").columns["text"] == ["q"]
