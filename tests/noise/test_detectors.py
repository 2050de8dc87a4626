import numpy as np
import pytest

from onlinectr.batch import Batch
from onlinectr.learners.ensemble import Scores
from onlinectr.noise import sample
from onlinectr.noise.rows import RowFlags
from onlinectr.noise.stretches import Stretches
from onlinectr.schema import Schema


def stretches(truth, predicted, size=10_000):
    labels = (np.random.default_rng(0).random(len(truth)) < truth).astype("f4")
    columns = predicted.astype("f4"), labels, np.ones_like(labels), np.arange(len(truth), dtype=float)
    search = Stretches()
    for start in range(0, len(truth), size):
        search.add(*(column[start : start + size] for column in columns))
    return search.found()


def rates(*runs):
    return np.concatenate([np.full(rows, rate) for rows, rate in runs])


@pytest.mark.parametrize("rate", [0, 0.05, 0.2])
def test_a_stretch_is_found_whatever_the_batches(rate):
    truth, usual = rates((30_000, 0.1), (5000, rate), (5000, 0.1)), rates((40_000, 0.1))
    (found,) = stretches(truth, usual)
    assert abs(found.start - 30_000) < 300 and abs(found.stop - 35_000) < 300
    assert found.expected == pytest.approx(500, rel=0.1)
    assert stretches(truth, usual, size=37) == [found]


def test_a_stretch_may_last_to_the_end():
    (found,) = stretches(rates((30_000, 0.1), (3000, 0)), rates((33_000, 0.1)))
    assert found.stop > 32_980


def test_steady_foreseen_and_lasting_rates_are_no_stretch():
    steady, falls = rates((200_000, 0.1)), rates((20_000, 0.1), (180_000, 0.03))
    assert stretches(steady, steady) == stretches(falls, falls) == stretches(falls, steady) == []


def flags(probabilities, labels, doubt, threshold=None):
    p, y = np.float32(probabilities), np.float32(labels)
    batch = Batch("", np.arange(len(p)), np.empty((len(p), 0)), np.empty((len(p), 0)), y, np.ones_like(y), p)
    rule = RowFlags(Schema("click"), threshold)
    return rule.flag(batch, Scores(p, p[None], np.float32(doubt))), rule.expected_by_chance


def test_a_stated_threshold_flags_every_label_under_it():
    found, by_chance = flags([0.1, 0.1, 0.9, 0.9, 0.3], [1, 0, 1, 0, 1], [9] * 5, threshold=0.2)
    assert found.tolist() == [True, False, False, True, False] and by_chance == pytest.approx(0.4)


@pytest.mark.parametrize("rate", [0.2, 0.005])
def test_the_default_follows_the_click_rate_and_needs_a_sure_learner(rate):
    usual = np.arange(20_000) % round(1 / rate) == 0
    found, _ = flags([rate] * 20_000 + [rate / 200, rate / 200, rate / 10], [*usual, 1, 1, 1], [0] * 20_001 + [9, 0])
    assert np.flatnonzero(found).tolist() == [20_000]


def test_the_sample_is_bounded_and_ignores_batches(monkeypatch):
    monkeypatch.setattr(sample, "MOST_CELLS", 16_000)
    whole, pieces, values = sample.Sample(16), sample.Sample(16), np.arange(50_000)
    whole.add(values)
    for part in np.array_split(values, 77):
        pieces.add(part)
    assert whole.columns()[1].tolist() == pieces.columns()[1].tolist()
    assert 500 <= whole.kept <= 1000
