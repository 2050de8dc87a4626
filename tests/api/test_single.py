"""The fast path for one dict gives what a batch gives, to the bit."""

import types

import pandas as pd
import pytest

import onlinectr
from onlinectr.api.data import dicts_log
from onlinectr.api.online import OnlineModel
from onlinectr.api.single import LONGEST


@pytest.mark.parametrize("options", [{}, {"learner": "ftrl"}])
def test_the_usual_models_take_the_fast_path(frame, monkeypatch, options):
    general, calls = OnlineModel.predict_one, []
    monkeypatch.setattr(OnlineModel, "predict_one", lambda self, row: calls.append(row) or general(self, row))
    model, rows = onlinectr.fit(frame, bits=16, **options), frame.assign(extra=1).to_dict("records")
    assert list(map(model.predict_one, rows)) == model.predict(frame).tolist()
    assert calls == rows[:1]


def test_numbers_and_missing_values(samples):
    names = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    frame = pd.read_csv(samples / "criteo_like.tsv", sep="\t", names=names)
    model = onlinectr.fit(frame, bits=16, half_life=500)
    sparse = [{key: value for key, value in row.items() if value == value} for row in frame.to_dict("records")]
    assert list(map(model.predict_one, sparse * 2)) == model.predict(frame).tolist() * 2


def test_it_follows_learning_and_changes_nothing(frame):
    model, twin = onlinectr.fit(frame[:50], bits=16), onlinectr.fit(frame[:50], bits=16)
    for row in frame[50:300].to_dict("records"):
        assert model.predict_one(row) == model.learn_one(row) == twin.learn_one(row)


def test_unusual_rows(fitted, frame):
    row = frame[:1].to_dict("records")[0]
    long = [row | {"site_id": "x" * size} for size in range(LONGEST - 600, LONGEST, 7)]
    for odd in [*long, row | {"site_id": 'é"\n'}, row | {"C1": 2**80, 3: 4}, types.MappingProxyType(row), {}, row]:
        assert fitted.predict_one(odd) == fitted.predict_one(odd) == fitted.predict([odd])[0]
    for wrong in (None, "text", [row], 3, row | {"hour": "soon"}):
        with pytest.raises(onlinectr.DataError):
            fitted.predict_one(wrong)


@pytest.mark.parametrize(
    "options",
    [{}, {"learner": "ftrl", "cross": "site_id:app_id", "multi": "tags", "time_format": "%y%m%d%H", "half_life": "1d"}],
)
def test_any_model_takes_rows_singly_without_opening_a_log(options, frame, monkeypatch):
    frame = frame[:400].assign(tags=[["a", "b", "c"][: n % 4] for n in range(400)])
    frame = frame if options else frame.drop(columns="tags")
    model, twin = (onlinectr.fit(frame[:100], bits=16, **options) for _ in range(2))
    expected, rows, opened = twin.learn(frame[100:]).tolist(), frame[100:].to_dict("records"), []
    monkeypatch.setattr("onlinectr.api.online.dicts_log", lambda rows: opened.append(rows) or dicts_log(rows))
    assert [(model.predict_one(row), model.learn_one(row)) for row in rows] == list(
        zip(expected, expected, strict=True)
    )
    assert len(opened) == 2
    for wrong, message in ({"click": 7}, "click: '7' is not a label"), ({"hour": "soon"}, "hour: 'soon'"):
        with pytest.raises(onlinectr.DataError, match=f"<dicts>, line 1: {message}"):
            model.learn_one(rows[0] | wrong)
    assert model.progressive == twin.progressive
