"""onnxruntime gives what `predict` gives."""

import csv
import io
import json
import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinectr
from onlinectr.logs.encoding.values import MISSING_WORDS
from onlinectr.logs.hashing import hash_of
from onlinectr.model import store
from onlinectr.model.export.onnx_export import as_onnx
from onlinectr.model.learners.head.passing import PassingPart
from onlinectr.model.source_rates import SourceRates
from tests.conftest import ROOT
from tests.model.export.onnx_scoring import columns_of, session_of, worst_gap

ROLES = {"time": "time", "categorical": "Site,ad,views", "numeric": "price,views", "multi": "tags,seen", "text": "url"}
FEATURES = {"weekday": True, "count": "ad", "numeric_as": "scaled"}
CROSSES = "site:ad,site:price:time:ad,tags:ad,tags:seen:site,url#token:ad"


@pytest.fixture(scope="module")
def rows():
    draw = random.Random(0)
    rows = []
    for n in range(700):
        tags = draw.sample("abcdefg", draw.randint(0, 3))
        rows.append(
            {
                "click": int(draw.random() < 0.1 + 0.4 * ("a" in tags)),
                "time": None if n % 10 == 9 else 1_709_251_200 + 1111 * n,
                "Site": draw.choice(["x", "y", "260.0", "260", "NULL"]),
                "ad": f"a{draw.randint(1, 90)}",
                "price": draw.choice([round(draw.uniform(40.5, 41), 4)] * 15 + [None, -3, 0]),
                "views": draw.choice(["1,234", "1234", "$5.00", "5", "(7)", "--"]),
                "tags": "|".join(tags),
                "seen": " ".join(map(str, draw.sample(range(20), 3))),
                "url": f"https://Site{draw.randint(1, 5)}.example/v1.2/{draw.choice(['a%20b', 'été'])}",
            }
        )
    return rows


def gap(session, model, rows):
    columns = {
        one.name: np.array([row[one.name] for row in rows], float if "double" in one.type else object)
        for one in session.get_inputs()
    }
    return abs(session.run(None, columns)[0] - model.predict(rows)).max()


@pytest.mark.lowest
@pytest.mark.parametrize(
    "options",
    [
        FEATURES | {"cross": CROSSES, "serve_as": "price=3,site=y,tags=b"},
        {"bits": 6, "half_life": "2d"},
        {"learner": "ftrl", "l1": 1},
        {"learner": "adpredictor", "cross": "tags:ad"},
        {"learner": "sgd,constant"},
        {"learner": "constant"},
    ],
    ids=lambda options: ",".join(options),
)
def test_it_agrees_with_predict(rows, options, tmp_path):
    model = onlinectr.fit(rows[:600], **ROLES, **{"bits": 14} | options)
    model.export(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx")
    session = session_of(tmp_path / "m.onnx")
    assert gap(session, model, rows) < 1e-5
    assert gap(session, model, [rows[0] | {"Site": "x", "views": "5", "time": 1_709_951_200_000}]) < 1e-5


def test_the_parts_that_fade_with_age_and_the_rates_of_sources(rows, tmp_path):
    onlinectr.fit(rows, **ROLES, bits=14).save(tmp_path / "m")
    model = store.load(tmp_path / "m")
    head, core, draw = model.ensemble.head, model.ensemble.members.core, np.random.default_rng(0)
    head.passing.replace([PassingPart(0, 0.3, 1e-5), PassingPart(1, 0.5, 1e-4), PassingPart(3, 0.2, 1e-6)])
    head.passing.table[:] = draw.random(head.passing.table.shape) * [1, 1, model.features.clock.elapsed]
    for name in "prior_mean", "fresh_term", "fresh_novelty":
        core.drift[name][1:] = draw.normal(0, 0.1, len(core.drift) - 1)
    for name, value in {"level": 0.8, "lasting": 0.2, "half_life": 9000}.items():
        core.shifts.state[name] = value
    model.source_rates = SourceRates.of(model.schema, [(0, hash_of("ad", rows[1]["ad"].encode()))])
    store.save(model, tmp_path / "m")
    model = onlinectr.load(tmp_path / "m")
    model.export(tmp_path / "m.onnx")
    later = [row | {"time": row["time"] and row["time"] + 700_000} for row in rows]
    assert gap(session_of(tmp_path / "m.onnx"), model, rows + later) < 1e-5 and model.predict_one(rows[1]) == 0.5


def test_a_conversion_model(cli):
    lines = (f"{1_709_251_200 + 600 * n},c{n % 7},{1_709_290_000 + 600 * n if n % 5 == 0 else ''}" for n in range(900))
    Path("log.csv").write_text("\n".join(["time,campaign,bought", *lines]))
    options = "--converted-at bought --wait 1d --bits 12 --model m --export m.onnx"
    assert cli("fit", "log.csv", *options.split()).status == 0
    assert worst_gap("m.onnx", "m", "log.csv") < 1e-5


def test_a_context_is_given_once(rows, tmp_path):
    model = onlinectr.fit(rows, **ROLES, **FEATURES, cross=CROSSES, bits=14)
    model.export(tmp_path / "m.onnx")
    session = session_of(tmp_path / "m.onnx")
    for own in ["ad"], ["tags", "price"], ["time", "url", "views"]:
        candidates = [{name: row[name] for name in own} for row in rows[:9]]
        columns = {
            one.name: np.array(
                [row[one.name] for row in rows[: 9 if one.name in own else 1]],
                float if "double" in one.type else object,
            )
            for one in session.get_inputs()
        }
        assert session.run(None, columns)[0] == pytest.approx(model.rank(rows[0], candidates), abs=1e-5)
    for empty in "ad", "price", "views":
        context = {name: values[: 0 if name == empty else 1] for name, values in columns.items()}
        assert session.run(None, context)[0].shape == (0,)
    with pytest.raises(Exception, match="Expand"):
        session.run(None, columns | {"ad": np.array(["a", "b"], object)})


NUMBERS = st.one_of(
    st.text("0019.-+eE ", max_size=9),
    st.from_regex(r" ?-?[0019]{1,20}(\.[005]{0,16})?([eE][-+]?[019]{1,3})? ?", fullmatch=True),
    st.from_regex(r"[-$(+€ ]{0,2}[019]{0,3}([,' \u00a0][05]{3}){0,2}(\.[050]{0,4})?[-)% \u2212]{0,2}", fullmatch=True),
    st.from_regex(r"-?[019] days?,?( \+?[012][03]:[06]0(:[06]1(\.5)?)?( ?[AP]M)?)?", fullmatch=True),
    st.sampled_from([*map(bytes.decode, MISSING_WORDS), " NA ", "True", "TRUE", "false", "fAlse", "inf", "-", "\t"]),
)
CELLS = NUMBERS | st.text(max_size=12)
LISTS = st.one_of(
    st.text("ab1.0,;| \t\"'[]{}", max_size=14),
    st.lists(CELLS, max_size=4).map(lambda items: json.dumps(items, ensure_ascii=False)),
    st.lists(CELLS, max_size=4).map(",".join),
)
TEXTS = CELLS | st.builds(str.__mul__, st.text("aB12._% /f", max_size=14), st.sampled_from([1, 1, 60]))
ODD_ROWS = st.fixed_dictionaries(
    {
        "Site": CELLS,
        "views": CELLS,
        "tags": LISTS,
        "seen": LISTS,
        "url": TEXTS,
        "price": st.none() | st.floats() | st.just(0.9999999999999999) | st.integers(-99, 99).map(lambda n: n / 8),
    }
)


@pytest.fixture(scope="module", params=[1, 2, 3])
def scrambled(request, rows, tmp_path_factory):
    """Every slot has its own weight, so that any other hash shows."""
    path = tmp_path_factory.mktemp("scrambled") / "m"
    onlinectr.fit(rows, **ROLES, cross="tags:seen", learner="sgd", bits=14).save(path)
    model = store.load(path)
    model.schema = model.features.schema = replace(model.schema, normalisation=request.param)
    table = model.ensemble.members.learners["sgd"].table
    table[:-2, 0] = np.random.default_rng(0).normal(0, 0.2, len(table) - 2)
    store.save(model, path)
    return onnxruntime.InferenceSession(as_onnx(store.load(path), "")), onlinectr.load(path)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(ODD_ROWS, min_size=8, max_size=8))
def test_odd_cells(scrambled, rows, odd_rows):
    assert gap(*scrambled, [rows[0] | row for row in odd_rows]) < 1e-5


def test_the_limits_of_lists_and_texts(scrambled, rows):
    items = [str(n) for n in range(70)]
    long = {"tags": ",NA,".join(items), "seen": " ".join(items), "url": "https " * 50 + "/".join(items * 3)}
    assert gap(*scrambled, [rows[0], rows[0] | long]) < 1e-5


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/formats/*/default.safetensors")), ids=lambda path: path.parent.name
)
def test_released_models(cli, path):
    assert cli("export", "--model", path, "--out", "m.onnx").status == 0
    assert worst_gap("m.onnx", path, path.with_name("rows.csv")) < 1e-5


def test_the_command_records_the_checkpoint_and_the_columns(cli, sample, samples):
    cli("fit", sample, "--model", "m", "--bits", 16)
    assert cli("export", "--model", "m", "--format", "onnx", "--out", "graph").status == 0
    session = session_of("graph")
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["checkpoint"] == store.load_checkpoint("m").id
    assert json.loads(metadata["columns"]) == {one.name: one.type[7:-1] for one in session.get_inputs()}
    log = samples / "avazu_like_unlabelled.csv"
    predicted = [float(row[-1]) for row in list(csv.reader(io.StringIO(cli("predict", "--model", "m", log).out)))[1:]]
    assert session.run(["probability"], columns_of("m", log))[0] == pytest.approx(predicted, abs=1e-5)


def test_what_it_cannot_express_is_refused_by_name(cli):
    Path("a.vw").write_text("".join(f"{n % 7 % 2} |user age:0.{n % 9} t{n % 5}\n" for n in range(50)))
    cli("fit", "a.vw", "--model", "m", "--bits", 12)
    done = cli("export", "--model", "m", "--out", "m.onnx")
    assert done.status == 2 and "'user'" in done.err and not Path("m.onnx").exists()


def checkpoint_in(path):
    return next(entry.value for entry in onnx.load(path).metadata_props if entry.key == "checkpoint")


def test_python_records_the_id_of_the_models_file(rows, tmp_path):
    model = onlinectr.fit(rows, learner="ftrl", bits=10, ignore="tags,seen,url,views")
    model.export(tmp_path / "a", format="onnx")
    model.save(tmp_path / "m")
    onlinectr.load(tmp_path / "m").export(tmp_path / "b.onnx")
    assert (
        checkpoint_in(tmp_path / "a") == checkpoint_in(tmp_path / "b.onnx") == store.load_checkpoint(tmp_path / "m").id
    )


def test_fit_exports_each_saved_model(cli, sample):
    words = "fit", sample, "--bits", 10, "--model", "m"
    assert "knn" in cli(*words, "--learner", "knn", "--export", "m.onnx").err and not Path("m").exists()
    assert "must end in" in cli(*words, "--export", "m.txt").err
    assert cli(*words, "--export", "m.json").status == 0
    assert Path("m.json").read_text() == cli("export", "--model", "m").out
    assert cli(*words, "--overwrite", "--follow", "--idle-exit", 0, "--export", "m.onnx").status == 0
    assert checkpoint_in("m.onnx") == store.load_checkpoint("m").id


def test_node_runs_it(cli, sample, samples):
    """With ONLINECTR_TEST_NODE_PATH set to a node_modules folder that has onnxruntime-node."""
    if not (modules := os.environ.get("ONLINECTR_TEST_NODE_PATH")):
        pytest.skip("ONLINECTR_TEST_NODE_PATH names no folder with onnxruntime-node")
    cli("fit", sample, "--bits", 16, "--model", "m", "--export", "m.onnx")
    log = samples / "avazu_like_unlabelled.csv"
    columns = json.dumps({name: values.tolist() for name, values in columns_of("m", log).items()})
    command = ["node", Path(__file__).with_name("score.cjs"), "m.onnx"]
    found = subprocess.check_output(command, input=columns, text=True, env=os.environ | {"NODE_PATH": modules})
    assert list(map(float, found.split())) == pytest.approx(onlinectr.load("m").predict(log), abs=1e-5)


@pytest.mark.parametrize("name", ["avazu_10_days.csv", "criteo_terabyte_1k.tsv.gz", "ipinyou_train.csv"])
def test_real_logs(cli, public_data, name):
    log = public_data / "real" / name
    assert cli("fit", log, "--bits", 18, "--model", "m", "--export", "m.onnx").status == 0
    assert worst_gap("m.onnx", "m", log) < 1e-5
