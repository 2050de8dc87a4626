import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import onlinectr
from onlinectr.store import FORMAT
from tests.formats.make import run

HERE = Path(__file__).parent


def numbers(text):
    return np.loadtxt(io.BytesIO(text), delimiter=",", skiprows=1, usecols=(1, 2))


@pytest.mark.parametrize("model", sorted(HERE.glob("*/*.safetensors")), ids=lambda path: str(path.relative_to(HERE)))
def test_a_released_model_predicts_and_learns_as_it_did(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for suffix, text in zip((".frozen", ".resumed"), run(model), strict=True):
        assert numbers(text) == pytest.approx(numbers(model.with_suffix(suffix).read_bytes()), rel=1e-3)


def test_a_released_pickle_loads():
    """It is `pickle.dumps(onlinectr.load("linear.safetensors"))`."""
    pickled, saved = (
        pickle.loads((HERE / "1/linear.pickle").read_bytes()),
        onlinectr.load(HERE / "1/linear.safetensors"),
    )
    assert np.array_equal(pickled.predict(HERE / "1/rows.csv"), saved.predict(HERE / "1/rows.csv"))


def test_every_earlier_format_has_its_models():
    assert all(list(HERE.glob(f"{number}/*.safetensors")) for number in range(1, FORMAT))
