"""Uses each dependency once. CI also runs the tests marked `lowest` on the lowest versions that are allowed."""

import importlib
import pickle
import pkgutil
import re
import tomllib
from collections import Counter
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from xopen import xopen

import onlinectr
from tests.conftest import ROOT

pytestmark = pytest.mark.lowest


def test_each_dependency_has_a_lower_bound_and_numba_an_upper_one():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (
        needs for name, needs in project["optional-dependencies"].items() if name not in ("bench", "test", "lint")
    )
    needs = [need for group in (project["dependencies"], *extras) for need in group]
    assert all(">=" in need or need.startswith("onlinectr[") for need in needs)
    assert any(re.match(r"numba\b.*<", need) for need in needs)


def test_every_module_can_be_imported():
    names = [module.name for module in pkgutil.walk_packages(onlinectr.__path__, "onlinectr.")]
    assert all(importlib.import_module(name) for name in names if name != "onlinectr.__main__")


def test_every_kind_of_input_gives_one_model_and_a_report(cli, sample):
    table = pl.read_csv(sample, infer_schema=False)
    table.write_parquet("a.parquet")
    table.write_ndjson("a.json")
    for name in "a.gz", "a.zst":
        with xopen(name, "wb", threads=0) as file:
            file.write(sample.read_bytes())
    result = cli("fit", sample, "--bits", 16, "--model", "m", "--report", "r.html", "--by", "C1")
    assert result.status == 0 and "Progressive" in result.out and "<svg" in Path("r.html").read_text(), result.err
    expected = pickle.loads(pickle.dumps(onlinectr.load("m"))).progressive
    for data in (
        "a.parquet",
        "a.json",
        "a.gz",
        f"file://{Path('a.zst').resolve()}",
        table,
        pd.read_csv(sample, dtype=str),
    ):
        assert onlinectr.fit(data, bits=16).progressive == expected


def test_the_estimator_and_the_vector_intrinsics(sample):
    frame = pd.read_csv(sample, nrows=500)
    X, y = frame.drop(columns="click"), frame["click"]
    assert onlinectr.ClickClassifier(learner="ffm", bits=12).fit(X, y).predict_proba(X).shape == (500, 2)


def test_a_local_cluster(cli, sample):
    words = "fit", sample, "--bits", 16, "--json"
    assert cli(*words, "--cluster", "local").metrics == cli(*words).metrics


def test_no_two_files_or_classes_share_a_name():
    released_pickles = ROOT / "onlinectr/api/model.py"  # they name this module, and its class
    paths = [path for path in (ROOT / "onlinectr").rglob("[!_]*.py") if path != released_pickles]
    names = Counter(path.name for path in paths)
    names.update(name for path in paths for name in re.findall(r"(?m)^class (\w+)", path.read_text()))
    assert [name for name, count in names.items() if count > 1] == []
