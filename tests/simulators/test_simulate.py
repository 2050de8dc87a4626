import csv
import io

import numpy as np
import pytest

from tests.simulators.simulation import FORMS, Simulation


def text(simulation, form="log", start=0):
    return b"".join(map(bytes, simulation.text(form, start))).decode()


def test_rows_depend_on_the_seed_and_not_on_chunks(monkeypatch):
    whole = text(Simulation(500))
    monkeypatch.setattr("tests.simulators.simulation.CHUNK", 37)
    assert text(Simulation(500)) == whole != text(Simulation(500, seed=1))
    assert text(Simulation(500), start=490).splitlines()[1:] == whole.splitlines()[-10:]


@pytest.mark.parametrize("rate", [0.17, 0.001])
def test_labels_follow_the_true_probabilities(rate):
    probabilities, labels = Simulation(400_000, rate=rate).truth()
    assert probabilities.mean() == pytest.approx(rate, rel=0.03)
    for half in (probabilities < rate, probabilities >= rate):
        assert abs(labels[half].sum() - probabilities[half].sum()) < 4 * np.sqrt(probabilities[half].sum())


def test_avazu_has_ten_days_and_an_id_for_each_row():
    simulation = Simulation(1000)
    rows = list(csv.DictReader(io.StringIO(text(simulation))))
    assert [row["click"] == "1" for row in rows] == simulation.truth()[1].tolist()
    assert len({row["id"] for row in rows}) == 1000
    assert len({row["hour"][:6] for row in rows}) == 10


@pytest.mark.parametrize(
    ("shape", "gap", "columns", "category"), [("avazu", ",", 24, 3), ("criteo", "\t", 40, 14), ("wide", ",", 100, 6)]
)
def test_every_form_holds_the_same_rows(shape, gap, columns, category):
    simulation = Simulation(200, shape)
    log, unlabelled, wabbit = (text(simulation, form).splitlines()[-200:] for form in FORMS)
    for line, bare, twin in zip(log, unlabelled, wabbit, strict=True):
        cells, words = line.split(gap), twin.split(" ")
        assert len(cells) == columns
        assert words[category - columns].endswith(cells[category])
        assert words[0] == {"0": "-1", "1": "1"}[cells.pop(shape != "criteo")]
        assert bare.split(gap) == cells
        assert len(set(words[2:])) == columns - 1 - (shape != "criteo")
