import math
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from onlinectr.batch import Lists
from onlinectr.errors import UsageError
from onlinectr.logs.hashing import hash_of
from onlinectr.model.features.decay import Decay
from onlinectr.model.features.pipeline import Features
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema
from tests.model.learners.made import PLAIN, RICH, plain, rich

MASK = 2**22 - 1


def make(schema=RICH, **options):
    return Features(schema, Learning.pick(options))


def field(features, examples, name):
    """The slots and values of one fixed field."""
    at = examples.starts + features.names.index(name)
    return examples.slots[at].tolist(), examples.expanded()[1][at]


@pytest.mark.parametrize("columns", [0, 1, 7, 8, 9, 15, 23])
def test_a_row_is_the_bias_its_slots_and_padding(columns):
    hashes = np.random.default_rng(0).integers(2**32, size=(5, columns), dtype=np.uint32)
    features = make(Schema("click", categorical=tuple(f"c{at:02}" for at in range(columns))))
    examples, padding = features.apply(replace(plain(5), hashes=hashes)), -(columns + 1) % 8
    assert examples.slots.reshape(5, -1).tolist() == [[MASK + 1, *row, *[MASK + 2] * padding] for row in hashes & MASK]
    assert examples.values.tolist() == [1] * (columns + 1) + [0] * padding


def test_crosses_have_the_documented_hash_in_any_spelling():
    features, batch = make(PLAIN, cross="B:a,a:b,d:a:c"), plain(50)
    assert features.names[5:] == ("a:b", "a:c:d")
    factors = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
    for name, parts in ("a:b", [0, 1]), ("a:c:d", [0, 2, 3]):
        sums = [sum(map(int.__mul__, row, factors)) for row in batch.hashes[:, parts].tolist()]
        assert field(features, features.apply(batch), name)[0] == [each >> 32 & MASK for each in sums]


def test_crosses_of_1_23_and_12_3_differ():
    hashes = np.uint32([[hash_of("a", a), hash_of("b", b), 0, 0] for a, b in [(b"1", b"23"), (b"12", b"3")]])
    features = make(PLAIN, cross="a:b")
    assert len(set(field(features, features.apply(replace(plain(2), hashes=hashes)), "a:b")[0])) == 2


def test_all_crosses_each_pair_of_columns_once():
    features = make(Schema("click", time="t", categorical=("a",), numeric=("a", "n")), cross="all,a:n")
    assert features.names[5:] == ("a:n#bin", "a:t#hour", "n#bin:t#hour")


def test_counts_look_only_back_and_freeze():
    features, batch, seen, expected = make(PLAIN, count="c", horizon="0"), plain(2000), Counter(), []
    for value in batch.hashes[:, 2]:
        expected.append(hash_of("c#count", int(math.log2(1 + seen[value]))) & MASK)
        seen[value] += 1
    assert field(features, features.learn(batch), "c#count")[0] == expected
    frozen = [hash_of("c#count", int(math.log2(1 + seen[value]))) & MASK for value in batch.hashes[:, 2]]
    assert field(features, features.apply(batch), "c#count")[0] == frozen
    features.rewind()
    assert field(features, features.learn(batch), "c#count")[0] == expected


def test_counts_are_those_from_the_start_of_the_epoch():
    features, batch = make(PLAIN, count="a"), plain(200)
    assert set(field(features, features.learn(batch), "a#count")[0]) == {hash_of("a#count", 0) & MASK}
    features.end_epoch(slice(None))
    expected = [hash_of("a#count", int(math.log2(1 + sum(batch.hashes[:, 0] == own)))) for own in batch.hashes[:, 0]]
    assert field(features, features.learn(batch), "a#count")[0] == [own & MASK for own in expected]


def test_weekday():
    times = [-86401.0, -1, 0, 86399, 86400, 1414627200]
    features = make(weekday=True, cross="t:t#weekday")
    slots, _ = field(features, features.apply(replace(rich(7), times=np.array([*times, np.nan]))), "t#weekday")
    days = [datetime.fromtimestamp(time, UTC).weekday() for time in times]
    assert slots == [hash_of("t#weekday", day) & MASK for day in [*days, b""]]


def test_numbers_are_scaled_by_the_rows_before():
    features, batch = make(numeric_as="scaled"), rich(300)
    logs = np.sign(batch.numbers[:, 0]) * np.log1p(abs(batch.numbers[:, 0]))
    expected = [np.clip((logs[at] - np.nanmean(logs[:at])) / np.nanstd(logs[:at]), -4, 4) for at in range(20, 300)]
    _, values = field(features, features.learn(batch), "n#scaled")
    np.testing.assert_allclose(values[20:], np.nan_to_num(expected), atol=1e-6)
    assert values[0] == 0


def test_each_list_has_unit_length_unless_it_is_sparse():
    features = make(replace(PLAIN, multi=("x", "y"), sparse=("y",)), learner="ftrl")
    columns, given = np.uint16([0, 0, 0, 0, 1, 1, 1]), np.float32([1, 1, 1, 1, 1, -2.5, 3])
    lists = Lists(np.array([0, 5, 5, 7]), np.arange(1, 8, dtype=np.uint32), columns, given)
    examples = features.apply(replace(plain(3), lists=lists))
    owners, values, fields = examples.expanded()
    items = np.transpose([owners, examples.slots, values, fields])[fields >= features.fixed]
    assert items.tolist() == [
        *([0, slot, 0.5, 5] for slot in (1, 2, 3, 4)),
        [0, 5, 1, 6],
        [2, 6, -2.5, 6],
        [2, 7, 3, 6],
    ]


@pytest.mark.parametrize("count", [3, 8, 21])
def test_large_sparse_values_are_compressed_under_a_head(count):
    given, slots = np.resize(np.float32([0.5, -1000, 1]), count), np.arange(count, dtype=np.uint32)
    lists = Lists(np.array([0, count]), slots, np.zeros(count, np.uint16), given)
    features = make(replace(PLAIN, multi=("x",), sparse=("x",)))
    examples = features.apply(replace(plain(1), lists=lists))
    items = examples.fields == features.fixed
    assert examples.slots[items].tolist() == slots.tolist()
    np.testing.assert_allclose(examples.values[items], np.resize([0.5, -1 - np.log(1000), 1], count), rtol=1e-6)


def test_the_prior_logit_follows_the_click_rate_then_stands_still():
    batch = plain(5000)
    prior_logits, still = make(PLAIN).learn(batch).prior_logits, np.flatnonzero(batch.labels)[255] + 1
    clicks = np.cumsum(batch.labels) - batch.labels
    expected = np.log((clicks + 0.5) / (np.arange(5000) - clicks + 0.5))
    np.testing.assert_allclose(prior_logits, expected[np.arange(5000).clip(max=still)], atol=1e-6)


@pytest.mark.parametrize("wrong", [0, 1e12, np.nan])
@pytest.mark.parametrize("at", [0, 40])
def test_one_wrong_time_neither_wipes_a_model_nor_stops_its_clock(wrong, at):
    times = 1.7e9 + np.arange(100) * 36.0
    times[at] = wrong
    assert Decay(1800, True).scales(times, np.ones(100, np.float32))[-1] == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (RICH, {"cross": "a:z"}, "'z' is not a feature that it can use; those are a, b"),
        (RICH, {"cross": "a"}, "two to four different columns"),
        (RICH, {"cross": "a:A"}, "two to four different columns"),
        (RICH, {"count": "tags"}, "not a feature that it can use"),
        (RICH, {"count": "click"}, "not a feature"),
        (PLAIN, {"weekday": True}, "needs a time column"),
        (PLAIN, {"numeric_as": "scaled"}, "needs a numeric column"),
        (Schema("click", categorical=tuple(map(str, range(4000)))), {"cross": "all"}, "over 8,128 crosses"),
    ],
)
def test_features_that_cannot_be_made_are_refused(schema, options, message):
    with pytest.raises(UsageError, match=message):
        make(schema, **options)
