"""Requests, single dicts and rows on a pipe give what a batch gives, to the bit."""

import copy
import csv
import threading
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinectr
from onlinectr.api.data import dicts_log
from onlinectr.model import store
from onlinectr.serving.scoring.batches import PreparedBatch
from onlinectr.serving.scoring.prepared import PreparedModel
from onlinectr.serving.scoring.request_form import check_form
from tests.conftest import ROOT

ROLES = {"bits": 14, "text": "agent", "numeric": "price,user.age", "time": "time", "time_format": "%Y-%m-%d %Hh"}
MODELS = {
    "default": {"serve_as": "position=1"},
    "all": {"learner": "all"},
    "features": {"cross": "user.site:ad,tags:ad", "count": "ad", "weekday": True, "numeric_as": "scaled"},
    "ftrl": {"learner": "ftrl", "half_life": "2d"},
    "others": {"learner": "sgd,constant,knn,fm,deepfm", "horizon": "0"},
    "adpredictor": {"learner": "adpredictor", "positive": "1"},
}
CONTEXT = "user", "agent", "tags", "time"


@pytest.fixture(scope="module", params=MODELS)
def model(request, requests):
    return onlinectr.fit(requests[:2000], **ROLES, **MODELS[request.param])


@pytest.fixture(scope="module")
def default(requests):
    return onlinectr.fit(requests[:2000], **ROLES)


def split(rows):
    """A context, and candidates of which some override it and some lack a key."""
    context = {key: rows[0][key] for key in (*CONTEXT, "price")}
    drop = [CONTEXT, (*CONTEXT, "position", "price"), ("user", "slots"), (), (*CONTEXT, "ad")]
    candidates = [{key: value for key, value in row.items() if key not in drop[n % 5]} for n, row in enumerate(rows)]
    return context, [one | {"agent": None, "position": ""} if n % 7 == 6 else one for n, one in enumerate(candidates)]


def test_rank_and_predict_one_give_what_predict_gives(model, requests):
    for count in 200, 1, 0, 9, 50, 1:
        context, candidates = split(requests[2000 + count : 2001 + 2 * count])
        rows = [context | one for one in candidates[:count]]
        expected = model.predict(rows).tolist()
        assert model.rank(context, candidates[:count]).tolist() == list(map(model.predict_one, rows)) == expected
        assert model.explore(context, candidates[:count]).variances.tolist() == model.sample(rows).variances.tolist()


def test_learn_one_gives_the_model_that_learn_gives(model, requests, monkeypatch):
    one, batch = (copy.deepcopy(model) for _ in range(2))
    expected, opened = batch.learn(requests[2000:]).tolist(), []
    monkeypatch.setattr("onlinectr.api.online_model.dicts_log", lambda rows: opened.append(rows) or dicts_log(rows))
    assert [one.learn_one(row) for row in requests[2000:]] == expected
    assert len(opened) <= 2 and store.dumps(one._online.model) == store.dumps(batch._online.model)


def test_a_row_on_a_pipe(model, requests):
    online = model._online
    (rows,) = online.reader.over([dicts_log(requests[:30])], False)
    prepared = PreparedBatch.like(online.model, rows[:1])
    singly = [prepared.predict_copy(rows[n : n + 1]).probabilities.item() for n in range(30)]
    assert singly == model.predict(requests[:30]).tolist()


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/formats/*/*.safetensors")), ids=lambda path: path.stem)
def test_released_models(path):
    model = onlinectr.load(path)
    with path.with_name("rows.csv").open() as file:
        rows = list(csv.DictReader(file))[:100]
    expected = model.predict(path.with_name("rows.csv"))[:100].tolist()
    assert model.explore(rows[0], rows).probabilities.tolist() == list(map(model.predict_one, rows)) == expected


def test_sparse_models(tmp_path):
    (path := tmp_path / "a.vw").write_text(
        "".join(f"{n % 3 % 2} |u u{n % 7} |a a{n % 3}:0.5 b{n % 5}\n" for n in range(300))
    )
    model = onlinectr.fit(path, bits=12, cross="u:a")
    candidates = [{"a": f"a{n % 3}:0.5 b{n % 5}"} for n in range(0, 70, 7)]
    assert model.rank({"u": "u0"}, candidates).tolist() == model.predict(path)[:70:7].tolist()
    with pytest.raises(onlinectr.DataError, match="candidate 2: a feature's value"):
        model.rank({}, [{}, {"a": "x:1e30"}])


def test_a_namespace_as_text_fills_its_numeric_columns(tmp_path, caplog):
    texts = [f"b{n % 5} " + f"I1:{n % 40 * 9} " * (n % 4 > 0) + f"I2:{n % 7 * 3}" for n in range(300)]
    (path := tmp_path / "a.vw").write_text("".join(f"{int(n % 40 > 25)} |i {text}\n" for n, text in enumerate(texts)))
    model, rows = onlinectr.fit(path, bits=12), [{"i": text} for text in texts]
    assert model.columns["numeric"] == ["i.I1", "i.I2"]
    expected = model.predict(path).tolist()
    assert model.predict(rows).tolist() == expected and "WARNING" not in caplog.text
    assert list(map(model.predict_one, rows)) == expected
    assert model.rank(rows[39], [*rows, {}]).tolist() == [*expected, expected[39]]


def test_prediction_follows_learning_and_a_leak_is_masked_and_dropped_as_in_a_batch(requests, caplog):
    rows = [row | {"paid": f"p{n % 5}" if n < 1200 else "yes" * row["click"]} for n, row in enumerate(requests * 2)]
    one, batch = (onlinectr.fit(rows[:1200], **ROLES) for _ in range(2))
    expected, masked = batch.learn(rows[1200:]).tolist(), 0
    for row, probability in zip(rows[1200:], expected, strict=True):
        if one._online.model.schema.masked and (masked := masked + 1) % 50 == 1:
            assert one.rank(row, [{}]).item() == probability
        assert one.predict_one(row) == one.learn_one(row) == probability
    assert masked and "paid" in one.columns["ignored"] and caplog.text.count("gives the label away") == 2


def test_long_lists(default, requests):
    for items in 600, 5000:
        rows = [requests[0], requests[1] | {"tags": [f"t{n}" for n in range(items)]}]
        assert default.rank(rows[1], [rows[0], {}]).tolist() == default.predict(rows).tolist()
    one, batch = (copy.deepcopy(default) for _ in range(2))
    rows.append(huge := requests[2] | {"tags": list(range(100_000))})
    assert default.predict_one(huge) == default.predict([huge]).item()
    assert list(map(one.learn_one, rows)) == batch.learn(rows).tolist()
    with pytest.raises(onlinectr.DataError, match="lists are past the limit"):
        default.rank(huge, [{}])
    with pytest.raises(onlinectr.DataError, match="times the candidates"):
        default.rank({"tags": ["a"] * 20_000}, [{}] * 1000)


def test_unusual_rows(default, requests):
    row = requests[0]
    for odd in [row | {"agent": 'é"\n' * 9000}, row | {"ad": 2**80, 3: 4}, types.MappingProxyType(row), {}, row]:
        expected = default.predict([odd]).item()
        assert default.predict_one(odd) == default.predict_one(odd) == default.rank(odd, [odd, {}])[1] == expected
    for wrong in (None, "text", [row], 3, row | {"price": "much"}, {"nonsense": 1}):
        for call in default.predict_one, lambda row: default.rank({}, [row]):
            with pytest.raises(onlinectr.DataError):
                call(wrong)
    learner = copy.deepcopy(default)
    for wrong, message in ({"click": 7}, "click: '7' is not a label"), ({"click": -1}, "click has '-1'"):
        learner.learn_one(row)
        with pytest.raises(onlinectr.DataError, match=f"<dicts>, line 1: {message}"):
            learner.learn_one(row | wrong)
    assert learner.progressive["rows"] == 2002


def test_rank_takes_frames_and_any_number_and_warns_of_a_misspelling(requests, caplog):
    model, ads = onlinectr.fit(requests[:500], **ROLES), [{"ad": n % 50, "price": n} for n in range(11_000)]
    expected = model.predict([requests[0] | ad for ad in ads])
    assert np.array_equal(model.rank(pd.Series(requests[0]), pd.DataFrame(ads)), expected)
    with pytest.raises(onlinectr.DataError, match="candidate 11001: price: 'x'"):
        model.rank(requests[0], [*ads, {"price": "x"}])
    assert "WARNING" not in caplog.text
    model.rank(requests[0], [{"ad_id": 1}])
    assert "'ad_id'" in caplog.text


def test_threads_share_a_model(default, requests):
    expected, found = default.predict(requests[:300]).tolist(), []

    def work():
        found.append([default.predict_one(row) for row in requests[:300]])
        found.append([default.rank(row, [{}] * 9)[8] for row in requests[:300]])

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert found == [expected] * 6


@pytest.fixture(scope="module")
def prepared(default):
    return PreparedModel(default._online.model, "")


REQUEST = '{"context": {"tags": ["a"], "user": {"site": "s\\n"}}, "candidates": [{"ad": 1}, {}], "seed": 1}'


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, len(REQUEST)), st.integers(0, 9), st.text('{}[],:"\\ \n1', max_size=2)), max_size=2
    )
)
def test_a_request_is_answered_just_if_it_is_well_formed(default, prepared, edits):
    text = REQUEST
    for at, removed, added in edits:
        text = text[:at] + added + text[at + removed :]
    try:
        request = check_form(text.encode())
    except onlinectr.DataError:
        with pytest.raises(onlinectr.DataError):
            prepared.answer(text.encode()), prepared.request.option("seed")
    else:
        candidates = request.get("candidates", [{}])
        assert len(prepared.answer(text.encode()).probabilities) == len(candidates)
