import io
from pathlib import Path

import numpy as np
import pytest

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


def test_every_earlier_format_has_its_models():
    assert all(list(HERE.glob(f"{number}/*.safetensors")) for number in range(1, FORMAT))
