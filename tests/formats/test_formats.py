import io
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import onlinectr
from onlinectr.model.migrations.learners_of_format_2 import state_origin
from onlinectr.model.store import FORMAT
from tests.formats.make import run
from tests.formats.make_pickles import predictions, simulated
from tests.model.learners.made import log_loss

HERE = Path(__file__).parent
SIMULATORS = HERE.parent / "tests" / "simulators"


def numbers(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, usecols=(1, 2))


@pytest.mark.parametrize("model", sorted(HERE.glob("*/*.safetensors")), ids=lambda path: str(path.relative_to(HERE)))
def test_a_released_model_predicts_as_it_did_and_learns_on(model, cli):
    """Learning may differ from what it was, but must go on from what the model knew."""
    frozen, resumed = map(numbers, run(lambda *words: cli(*words).out, model))
    assert frozen == pytest.approx(numbers(model.with_suffix(".frozen").read_text()), rel=1e-5)
    labels = np.loadtxt(model.with_name("rows.csv"), delimiter=",", skiprows=1, usecols=1)
    assert log_loss(resumed[:, 0], labels) < log_loss(frozen[:, 0], labels)
    assert np.corrcoef(resumed[:, 0], numbers(model.with_suffix(".resumed").read_text())[:, 0])[0, 1] > 0.97


def test_a_released_pickle_loads():
    """It is `pickle.dumps(onlinectr.load("linear.safetensors"))`."""
    pickled, saved = (
        pickle.loads((HERE / "1/linear.pickle").read_bytes()),
        onlinectr.load(HERE / "1/linear.safetensors"),
    )
    assert np.array_equal(pickled.predict(HERE / "1/rows.csv"), saved.predict(HERE / "1/rows.csv"))


@pytest.mark.parametrize("path", sorted(HERE.glob("*/pickles/*.pickle")), ids=lambda path: str(path.relative_to(HERE)))
def test_a_released_pickle_predicts_as_it_did_and_learns_on(path):
    model = pickle.loads(path.read_bytes())
    assert predictions(model) == pytest.approx(np.loadtxt(path.with_suffix(".frozen")), rel=1e-5)
    assert predictions(pickle.loads(pickle.dumps(model))) == pytest.approx(predictions(model), rel=1e-6)
    rows = simulated(900, seed=2)
    if path.stem.startswith("partial_fit"):
        model = model.partial_fit(rows.drop(columns="click"), rows["click"]).model_
    else:
        model.learn(rows)
    before = 0 if path.stem == "empty" else 200 if "warm_up" in path.stem else 1200
    assert type(model) is onlinectr.ClickModel and model.progressive["rows"] == before + len(rows)
    assert model.inspect()["options"]["bits"] == 8


def test_every_earlier_format_has_its_models():
    assert all(list(HERE.glob(f"{number}/*.safetensors")) for number in range(1, FORMAT))


def test_the_beta_that_format_2_marked_by_its_last_bit_is_again_as_it_was_typed():
    description, tensors = {"options": {"beta": math.nextafter(0.7, 2)}}, {}
    state_origin(description, tensors)
    assert description["options"]["beta"] == 0.7 and tensors["origin"][1] == 0
