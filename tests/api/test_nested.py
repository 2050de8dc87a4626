"""Nested columns give the same model from every kind of DataFrame as from dicts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinectr
from tests.logs.test_nested import REQUESTS


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_lists_of_objects(frame):
    rows = list(REQUESTS)
    model = onlinectr.fit(rows, learner="ftrl")
    expected = model.predict(rows)
    assert np.array_equal(onlinectr.fit(frame(rows), learner="ftrl").predict(rows), expected)
    assert np.array_equal(model.predict(frame(rows)), expected)
    assert [model.predict_one(row) for row in rows] == pytest.approx(expected)


def test_a_pandas_key_may_have_values_of_several_types():
    rows = [{"click": n % 2, "imp": [{"slot": [7, "x", None][n % 3]}]} for n in range(9)]
    model = onlinectr.fit(pd.DataFrame(rows), learner="ftrl")
    assert np.array_equal(model.predict(pd.DataFrame(rows)), onlinectr.fit(rows, learner="ftrl").predict(rows))


def test_a_polars_list_of_categories_is_a_list():
    plain = pl.DataFrame({"click": [1, 0, 0], "tags": [["a", "b"], None, ["b", None]]})
    coded = plain.cast({"tags": pl.List(pl.Categorical)})
    assert np.array_equal(*(onlinectr.fit(frame, learner="ftrl").predict(frame) for frame in (plain, coded)))
