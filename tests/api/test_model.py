import copy
import csv
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinectr
from onlinectr import ClickModel, DataError, ModelError, UsageError
from onlinectr.model import store

FORMS = {
    "pandas": pd.read_csv,
    "text": lambda path: pd.read_csv(path, dtype=object),
    "categories": lambda path: pd.read_csv(path, dtype="category"),
    "nullable": lambda path: pd.read_csv(path, dtype_backend="numpy_nullable"),
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None),
    "arrow": lambda path: pa.table(pd.read_csv(path)),
    "dicts": lambda path: pd.read_csv(path).to_dict("records"),
    "reader": lambda path: csv.DictReader(path.read_text().splitlines()),
    "paths": lambda path: [path],
}


def printed(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out)).iloc[:, -1].to_numpy()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_rows_gives_the_command_lines_model(form, cli, sample):
    figures = cli("fit", sample, "--model", "m", "--bits", 16, "--holdout-day", 10, "--json").metrics
    model = onlinectr.fit(FORMS[form](sample), bits=16, holdout_day=10)
    assert {key: model.summary[key] for key in figures} == figures
    predictions = model.predict(FORMS[form](sample))
    assert np.array_equal(predictions, onlinectr.load("m").predict(sample))
    assert predictions == pytest.approx(printed(cli("predict", "--model", "m", sample)), abs=1e-6)


@pytest.mark.parametrize("form", ["pandas", "polars", "dicts"])
def test_counts_and_empty_cells(form, samples, tmp_path):
    frame = pd.read_csv(samples / "criteo_like.tsv", sep="\t", header=None, dtype=str)
    frame.columns = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    expected = onlinectr.fit(samples / "criteo_like.tsv", bits=16).predict(samples / "criteo_like.tsv")
    assert np.array_equal(onlinectr.fit(FORMS[form](path), bits=16).predict(FORMS[form](path)), expected)


@pytest.mark.parametrize(
    "options", [{}, {"learner": "ftrl"}, {"learner": "adpredictor"}, {"weekday": True, "cross": "site_id:app_id"}]
)
def test_one_row_scores_as_it_does_in_a_batch(options, frame):
    model = onlinectr.fit(frame, bits=16, **options)
    assert [model.predict_one(row) for row in frame[:200].to_dict("records")] == model.predict(frame[:200]).tolist()


def test_learning_online_ends_as_fit_does_however_the_rows_are_cut(fitted, frame):
    model, rows = ClickModel(bits=16), frame.to_dict("records")
    assert model.predict_one(rows[0]) == 0.5
    for row in rows[:40]:
        model.learn_one(row)
    model = copy.deepcopy(model)
    model.learn(frame[40:700])
    model.learn(rows[700:1500])
    assert model.predict_one(rows[1500]) == model.learn_one(rows[1500])
    model.learn(pl.from_pandas(frame[1501:]))
    assert np.array_equal(model.predict(frame), fitted.predict(frame))
    assert model.progressive == fitted.summary["progressive"]
    assert model.columns == fitted.summary["columns"]


def test_early_guesses_give_way():
    rows = [{"click": at % 3 == 0, "size": 0.5 if at < 5 else f"s{at % 3}"} for at in range(30)]
    rows[9]["late"] = "key"
    model = ClickModel(bits=10)
    for row in rows:
        model.learn_one(row)
    assert np.array_equal(model.predict(rows), onlinectr.fit(rows, bits=10).predict(rows))


def test_a_kept_frame_is_a_copy():
    model, buffer = ClickModel(bits=10), np.zeros((4, 2))
    rows = np.column_stack([np.arange(1000) % 2, np.where(np.arange(1000) < 8, 0.5, np.arange(1000) % 5)])
    rows[:8, 1] = np.arange(8) + 2
    rows[900, 1] = 0.25
    for start in range(0, 12, 4):
        buffer[:] = rows[start : start + 4]
        model.learn(pd.DataFrame(buffer, columns=["click", "x"], copy=False))
    whole = pd.DataFrame(rows, columns=["click", "x"])
    model.learn(whole[12:])
    assert np.array_equal(model.predict(whole), onlinectr.fit(whole, bits=10).predict(whole))


def test_learn_gives_progressive_predictions(cli, sample, frame):
    cli("fit", sample, "--bits", 16, "--predictions", "p.csv")
    assert ClickModel(bits=16).learn(frame) == pytest.approx(pd.read_csv("p.csv")["click"], abs=1e-6)


@pytest.mark.parametrize("form", [lambda frame: frame, lambda frame: frame.to_dict("records")])
def test_a_bad_row_is_an_error_and_nothing_is_learned(form, frame):
    model, bad = onlinectr.fit(frame[:1000], bits=16), pd.concat([frame] * 4, ignore_index=True)
    before = model.predict(frame)
    bad.loc[19_000, "click"] = 7
    for call in (model.learn, model.evaluate, onlinectr.fit):
        with pytest.raises(DataError, match="line 19001: click: '7' is not a label"):
            call(form(bad))
    assert np.array_equal(model.predict(frame), before)
    assert onlinectr.fit(form(bad), bits=12, strict=False).summary["rows"]["rejected"] == 1


def test_what_cant_be_scored_is_an_error(fitted, frame):
    row = frame[:1].to_dict("records")[0]
    for call, data, message in [
        (fitted.predict, frame.drop(columns="site_id"), "no column 'site_id'"),
        (fitted.predict, frame.assign(SITE_ID=1), "more than one column called 'site_id'"),
        (fitted.predict, frame.assign(hour="soon"), "line 1: hour: 'soon' is not a time"),
        (fitted.predict, frame.assign(site_id=object()), "'site_id' can't be read"),
        (fitted.predict, [row, 3], "line 2: expected a dict"),
        (fitted.predict, row, "predict_one"),
        (fitted.predict, 3, "not int"),
        (fitted.predict_one, row | {"hour": "soon"}, "hour: 'soon' is not a time"),
        (fitted.predict_one, row | {"site_id": object()}, "object has no text"),
        (fitted.predict_one, {"request": row}, "none of the keys"),
        (fitted.predict_one, [row], "expected a dict"),
        (fitted.learn, frame.drop(columns="click"), "no column 'click'"),
        (fitted.learn, "log.csv", "log.csv"),
        (onlinectr.fit, [], "empty"),
    ]:
        with pytest.raises((DataError, UsageError), match=message):
            call(data)


def test_no_rows(fitted, frame):
    for empty in ([], frame[:0], pl.from_pandas(frame[:0])):
        assert fitted.predict(empty).shape == fitted.learn(empty).shape == (0,)


def test_a_misspelled_key_is_reported_once(frame, caplog):
    model, row = onlinectr.fit(frame, bits=12), frame[:1].rename(columns={"site_id": "siteid"}).to_dict("records")[0]
    for _ in range(3):
        model.predict_one(row)
    assert caplog.text.count("'siteid'") == caplog.text.count("'site_id'") == 1


def test_options_are_checked(frame, sample):
    with pytest.raises(UsageError, match="did you mean 'bits'"):
        onlinectr.fit(frame, bitz=3)
    with pytest.raises(UsageError, match="no option 'holdout_day'"):
        ClickModel(holdout_day=3)
    with pytest.raises(UsageError, match="no 'frtl'"):
        ClickModel(learner="frtl")
    with pytest.raises(UsageError, match="is also an input"):
        onlinectr.fit(sample, model=sample)
    assert onlinectr.fit(frame, bits=np.int64(12), ignore=frame.columns[-2:]).columns["ignored"] == ["C20", "C21"]


def test_save_load_and_resume(cli, fitted, frame, sample, tmp_path):
    with pytest.raises(ModelError, match="no row yet"):
        ClickModel().save("m")
    model = onlinectr.fit(frame[:2000], bits=16)
    model.save(path := tmp_path / "m")
    with pytest.raises(UsageError, match="overwrite=True"):
        model.save(path)
    with store.writing(path), pytest.raises(ModelError, match="locked"):
        model.save(path, overwrite=True)
    model = onlinectr.load(path)
    model.learn(frame[2000:3000])
    model.save(path, overwrite=True)
    onlinectr.fit(frame[3000:], model=path, resume=True)
    assert np.array_equal(onlinectr.load(path).predict(frame), fitted.predict(frame))
    assert fitted.evaluate(frame)["holdout"] == cli("eval", "--model", path, sample, "--json").json["holdout"]


def test_threads_may_share_a_model(fitted, frame):
    rows, expected = frame.to_dict("records"), fitted.predict(frame).tolist()

    def score(start):
        return fitted.predict(frame[start:]).tolist(), list(map(fitted.predict_one, rows[start : start + 600]))

    with ThreadPoolExecutor(4) as pool:
        for start, (batch, singly) in zip(starts := range(0, 4000, 500), pool.map(score, starts), strict=True):
            assert batch == expected[start:] and singly == expected[start : start + 600]


def test_importing_is_light_and_changes_nothing():
    program = """
import gc, logging, os, signal, sys, threading, warnings
import onlinectr
assert not {"numpy", "numba", "click"} & set(sys.modules)
import numba, numpy
def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGPIPE)]
    loggers = [(logger.level, logger.handlers[:]) for logger in map(logging.getLogger, ("", "onlinectr"))]
    return dict(os.environ), handlers, loggers, gc.isenabled(), numpy.geterr(), threading.active_count()
before = state()
from onlinectr import *
assert state() == before and not {"pandas", "pyarrow", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_frames_in_chunks(sample, frame, fitted):
    with pd.read_csv(sample, chunksize=700) as chunks:
        model = onlinectr.fit(chunks, bits=16)
    assert np.array_equal(model.predict([frame[:9], frame[9:]]), fitted.predict(frame))


def test_what_is_no_batch_or_no_row_is_named(sample, frame, fitted):
    with open(sample) as file:
        for wrong, name in (file, "TextIOWrapper"), (frame.values, "ndarray"), ([sample, {}], "dict"):
            with pytest.raises(onlinectr.UsageError, match=name):
                fitted.predict(wrong)
    with pytest.raises(onlinectr.DataError, match="expected a dict, not DataFrame"):
        fitted.predict_one(frame[:1].drop(columns="hour"))
