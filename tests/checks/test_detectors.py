import numpy as np
import pytest

from onlinectr.batch import Batch
from onlinectr.checks.noise.flags import NoiseDetector
from onlinectr.checks.noise.unlikely_rows import RowFlags
from onlinectr.model.scores import Scores
from onlinectr.schema import Schema


def batch_of(hashes, labels):
    rows, labels = len(labels), np.float32(labels)
    return Batch(
        "", np.arange(rows), hashes, np.empty((rows, 0)), labels, np.ones_like(labels), np.arange(rows, dtype=float)
    )


def conclude(truth, values, size=10_000):
    """For a log with one column, and a learner that adapts at once."""
    p = np.float32(truth)
    batch = batch_of(np.uint32(values)[:, None] * np.uint32(2654435761), np.random.default_rng(0).random(len(p)) < p)
    search = NoiseDetector(Schema("click", categorical=("a",)), None, thorough=True)
    for start in range(0, len(p), size):
        rows = slice(start, start + size)
        search.add(batch[rows], Scores(p[rows].clip(1e-4), p[None, rows], p[rows]))
    return search.sources_and_stretches()


def stretches(truth, values=None, size=10_000):
    return conclude(truth, np.ones(len(truth)) if values is None else values, size)[1]


def rates(*runs):
    return np.concatenate([np.full(rows, rate) for rows, rate in runs])


@pytest.mark.parametrize("rate", [0, 0.05, 0.2])
def test_a_stretch_is_found_whatever_the_batches(rate):
    truth = rates((30_000, 0.1), (5000, rate), (5000, 0.1))
    (found,) = stretches(truth)
    assert abs(found.start - 30_000) < 300 and abs(found.stop - 35_000) < 300
    assert found.expected == pytest.approx(500, rel=0.2)
    assert stretches(truth, size=37) == [found]


def test_a_stretch_is_measured_against_the_level_just_before_it():
    (found,) = stretches(rates((100_000, 0.13), (60_000, 0.1), (20_000, 0.2), (5000, 0.1)))
    assert found.clicks / found.expected == pytest.approx(2, rel=0.1)


def test_a_stretch_may_last_to_the_end():
    (found,) = stretches(rates((30_000, 0.1), (3000, 0)))
    assert found.stop > 32_980


def test_steady_lasting_and_swinging_rates_are_no_stretch():
    assert stretches(rates((200_000, 0.1))) == []
    assert stretches(rates((20_000, 0.1), (180_000, 0.05))) == []
    assert stretches(rates(*[(8000, 0.1), (2000, 0.25)] * 10)) == []


def test_a_change_of_traffic_is_no_stretch():
    poor = np.random.default_rng(1).random(60_000) < rates((40_000, 0.2), (10_000, 0.95), (10_000, 0.2))
    assert stretches(np.where(poor, 0.02, 0.2), 1 + poor) == []


@pytest.mark.parametrize("factor", [0.2, 5])
def test_a_change_in_one_campaign_is_no_stretch(factor):
    """It also takes most of the traffic, as it would if its bid had changed."""
    random = np.random.default_rng(1)
    changed = rates((150_000, 0), (40_000, 1), (10_000, 0)) > 0
    campaigns = np.where(random.random(200_000) < np.where(changed, 0.7, 0.1), 0, random.integers(1, 10, 200_000))
    assert stretches(np.where(changed & (campaigns == 0), 0.02 * factor, 0.02), campaigns) == []
    assert len(stretches(np.where(changed, 0.02 * factor, 0.02), campaigns)) == 1


def test_a_fault_within_one_date_is_a_stretch():
    truth = rates((168_000, 0.02), (12_000, 0.005), (20_000, 0.02))
    assert len(stretches(truth, np.arange(200_000) // 20_000)) == 1


def test_a_burst_of_bots_is_their_doing_and_no_stretch():
    random = np.random.default_rng(1)
    bots = random.random(100_000) < rates((60_000, 0), (20_000, 0.2), (20_000, 0))
    values = np.where(bots, random.integers(1, 11, 100_000), random.integers(11, 300, 100_000))
    sources, found = conclude(np.where(bots, 0.2, 0.005), values)
    assert {source.hash for source in sources} == {value * 2654435761 % 2**32 for value in range(1, 11)}
    assert found == []


def flags(probabilities, labels, variance, threshold=None):
    p, batch = np.float32(probabilities), batch_of(np.empty((len(labels), 0)), labels)
    rule = RowFlags(Schema("click"), threshold)
    return rule.flag(batch, Scores(p, p[None], np.float32(variance))), rule.expected_by_chance


def test_a_stated_threshold_flags_every_label_under_it():
    found, by_chance = flags([0.1, 0.1, 0.9, 0.9, 0.3], [1, 0, 1, 0, 1], [9] * 5, threshold=0.2)
    assert found.tolist() == [True, False, False, True, False] and by_chance == pytest.approx(0.4)


@pytest.mark.parametrize("rate", [0.2, 0.005])
def test_the_default_follows_the_click_rate_and_needs_a_sure_learner(rate):
    usual = np.arange(20_000) % round(1 / rate) == 0
    found, _ = flags([rate] * 20_000 + [rate / 200, rate / 200, rate / 10], [*usual, 1, 1, 1], [0] * 20_001 + [9, 0])
    assert np.flatnonzero(found).tolist() == [20_000]
