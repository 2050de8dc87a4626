"""Every Python type is the same feature as its text in the CSV that pandas writes."""

import datetime as dt
import decimal
import uuid
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import onlinectr
from onlinectr.logs.formats.arrowcells import locate_cells

DAYS = pd.Series(pd.to_datetime(["2014-10-21", "2014-10-22", None]))
TIMES = DAYS + pd.Timedelta("90min")
COLUMNS = {
    "floats": pd.Series([1005.0, 0.1, None, -2.5, 123456789012345.0]),
    "float32": pd.Series([1005, 0.25, None], dtype="float32"),
    "nullable": pd.Series([1005, -(2**62) - 1, None], dtype="Int64"),
    "unsigned": pd.Series([1, 2**64 - 1], dtype="uint64"),
    "huge": pd.Series([1, 2**70, None]),
    "bool": pd.Series([True, False]),
    "boolean": pd.Series([True, False, None], dtype="boolean"),
    "text": pd.Series(['a "b"', "é\\,", None, " c "]),
    "mixed": pd.Series([1005, "a", 2.5, True, None, pd.NA, pd.NaT, np.nan, np.int8(3), np.float32(0.5), np.True_]),
    "category": pd.Series(["a", "b", None], dtype="category"),
    "number category": pd.Series([1005, 7, None], dtype="category"),
    "cut": pd.cut(pd.Series([1, 5]), [0, 2, 9]),
    "sparse": pd.Series([0.0, 2.0, None], dtype="Sparse[float]"),
    "days": DAYS,
    "dates": DAYS.dt.date,
    "periods": DAYS.dt.to_period("D"),
    "times": TIMES,
    "zoned": TIMES.dt.tz_localize("Europe/Paris"),
    "utc": DAYS.dt.tz_localize("UTC"),
    "clock": pd.Series([dt.time(1, 2), dt.time(3, 4), None]),
    "durations": TIMES - DAYS[0],
    "decimal": pd.Series([decimal.Decimal("1.25"), decimal.Decimal("2.75"), None]),
    "uuid": pd.Series([uuid.UUID(int=1), uuid.UUID(int=2)]),
    "lists": pd.Series([["a", "b c"], [], None, ["a"]]),
    "number lists": pd.Series([[1, 2], [3], None]),
}
NOT_IN_POLARS = {"huge", "mixed", "cut", "sparse", "periods", "uuid"}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_type_reads_as_its_csv(name, tmp_path):
    frame = pd.DataFrame({"x": COLUMNS[name], "click": np.arange(len(COLUMNS[name])) % 2})
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    model = onlinectr.fit(path, bits=16, **{"multi" if "lists" in name else "categorical": "x"})
    expected = model.predict(path).tolist()
    assert model.predict_one({"x": "unseen"}) not in expected or "lists" in name
    assert model.predict(frame).tolist() == expected
    assert model.predict(frame.to_dict("records")).tolist() == expected
    assert [model.predict_one({"x": value}) for value in frame["x"].array] == expected
    if name not in NOT_IN_POLARS:
        assert model.predict(pl.from_pandas(frame)).tolist() == expected
        assert model.predict(pl.from_pandas(frame).to_dicts()).tolist() == expected


def test_one_value_however_it_is_typed():
    model = onlinectr.fit([{"x": 1005, "y": 1, "click": 1}, {"y": 1, "click": 0}], bits=16, categorical="x,y")
    same = {model.predict_one({"x": x, "y": 1}) for x in (1005, 1005.0, "1005", b"1005", np.int16(1005))}
    nothing = None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.float32("nan"), ""
    missing = {model.predict_one({"x": x, "y": 1}) for x in nothing} | {model.predict_one({"y": 1})}
    assert len(same) == len(missing) == 1
    assert len({*same, *missing, model.predict_one({"x": 1006, "y": 1})}) == 3


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kolkata"])
def test_datetimes_as_the_time_column(zone, fitted, frame):
    times = pd.to_datetime(frame["hour"].astype(str), format="%y%m%d%H")
    timed = frame.assign(hour=times.dt.tz_localize("UTC").dt.tz_convert(zone))
    assert np.array_equal(onlinectr.fit(timed, bits=16).predict(timed), fitted.predict(frame))

    finer = timed.assign(hour=timed["hour"] + pd.to_timedelta(frame.index % 2, "ms"))
    for rows in (finer, pl.from_pandas(finer), finer.to_dict("records")):
        assert np.array_equal(fitted.predict(rows), fitted.predict(frame))
    learned = onlinectr.fit(finer, bits=16).predict(finer)
    as_text = finer.assign(hour=[time.isoformat(timespec="milliseconds") for time in finer["hour"]])
    assert np.array_equal(learned, onlinectr.fit(as_text, bits=16).predict(as_text))
    # A millisecond changes the rows' ages, and so can change the last bit of what is learned.
    assert learned == pytest.approx(fitted.predict(frame), abs=1e-6)


def test_nested_values_have_dotted_names():
    rows = [{"click": at % 2, "user": {"os": f"os{at % 3}", "tags": ["a", f"t{at % 4}"]}} for at in range(24)]
    model = onlinectr.fit(rows, bits=16)
    assert (model.columns["categorical"], model.columns["multi"]) == (["user.os"], ["user.tags"])
    for frame in (pd.DataFrame(rows), pd.json_normalize(rows), pl.DataFrame(rows)):
        assert np.array_equal(model.predict(frame), model.predict(rows))
        assert np.array_equal(onlinectr.fit(frame, bits=16).predict(rows), model.predict(rows))


def test_single_precision_keeps_its_short_spelling():
    model = onlinectr.fit([{"x": 0.1, "click": 1}, {"x": 0.2, "click": 0}], bits=16, categorical="x")
    values, expected = np.float32([0.1]), model.predict_one({"x": "0.1"})
    assert model.predict_one({"x": values[0]}) == expected
    for frame in (
        pd.DataFrame({"x": values}),
        pl.DataFrame({"x": values}),
        pl.DataFrame({"x": [0.1]}, {"x": pl.Object}),
    ):
        assert model.predict(frame) == expected


def test_whole_numbers_are_written_as_python_writes_them():
    edges = [10**power + step for power in range(15) for step in (-1, 0, 1)] + [10**15 - 1]
    numbers = [*edges, *(-edge for edge in edges), *(7**power % 10 ** (power % 11) for power in range(2000))]
    for kind, most in product((pa.int64(), pa.float64()), (10**7, 10**8, 10**15)):
        own = [number for number in numbers if abs(number) < most]
        assert cells_of(pa.array(own, kind)) == list(map(str, own))


def cells_of(column):
    text, starts, ends = locate_cells([column], len(column))
    return [text[start:end].tobytes().decode() for start, end in zip(starts[:, 0], ends[:, 0], strict=True)]


@pytest.mark.parametrize("first", [0, 3, 299])
@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "int32", "uint64", "large_binary", "string_view"])
def test_a_slice_of_any_arrow_type_gives_its_values(kind, first):
    textual, low = "string" in kind or "binary" in kind, 0 if kind.startswith("u") else -100
    values = [None if n % 7 == 3 else "é" * (n % 11) if textual else low + n % 200 for n in range(900)]
    column = pa.array(values, pa.type_for_alias(kind))
    expected = ["" if value is None else str(value) for value in values][first:-1]
    assert cells_of(column[first:-1]) == expected
    assert cells_of(pa.DictionaryArray.from_arrays(np.arange(900, dtype=np.int16), column)[first:-1]) == expected


def test_a_frame_its_parquet_file_and_its_dicts_give_one_model(tmp_path):
    random = np.random.default_rng(0)
    waits = random.integers(-100, 200_000, 600)
    frame = pd.DataFrame(
        {
            "click": (waits < 50_000) ^ (random.random(600) < 0.3),
            "dwell_time": pd.to_timedelta(waits, unit="s"),
            "clock": [dt.time(wait % 24, 30) for wait in waits],
            "signup_date": pd.to_datetime(waits % 5, unit="D"),
            "lat": np.float32(40 + waits % 30 / 10),
            "ad_id": np.float32(123456789 + waits % 30 * 1000),
        }
    )
    frame.to_parquet(path := tmp_path / "log.parquet")
    model = onlinectr.fit(frame, learner="ftrl", bits=12)
    assert model.columns["numeric"] == ["dwell_time", "lat"]
    for rows in (path, frame.to_dict("records"), pl.from_pandas(frame)):
        assert np.array_equal(model.predict(rows), model.predict(frame))
        assert np.array_equal(onlinectr.fit(rows, learner="ftrl", bits=12).predict(frame), model.predict(frame))


@pytest.mark.skipif(not hasattr(pl, "Map"), reason="this polars has no maps")
def test_a_polars_map_has_dotted_names():
    rows = [{"click": at % 2, "user": {"os": f"os{at % 3}"}} for at in range(24)]
    model = onlinectr.fit(pl.DataFrame(rows, {"click": pl.Int8, "user": pl.Map(pl.String, pl.String)}), bits=16)
    assert np.array_equal(model.predict(rows), onlinectr.fit(rows, bits=16).predict(rows))
