import numpy as np
import pytest

from onlinectr.batch import Batch
from onlinectr.training.conversions.delays import CheckAges, DelayModel
from onlinectr.training.conversions.late_learner import Checked, check_rows

FIELDS = "campaign", "site"


def taught(slowness):
    """A model that has seen the conversions of two campaigns, whose delays are exponential with these means."""
    random, model = np.random.default_rng(0), DelayModel(CheckAges.of(7 * 86400))
    ages = model.schedule.seconds
    for _ in range(20):
        hashes = (random.integers(0, 2, (300, 2)) + np.array([1, 11])).astype(np.uint32)
        delays = random.exponential(np.array(slowness)[hashes[:, 0] - 1])
        for check in range(1, len(ages)):
            converted = delays <= ages[check]
            model.learn(FIELDS, check, hashes[converted], delays[converted] > ages[check - 1])
    return model


def test_the_delay_is_learned_by_the_field_that_explains_it():
    model = taught([3600, 86400])
    hashes, zeros = np.array([[1, 11], [2, 11], [3, 11]], np.uint32), np.zeros(3)
    rows = Batch("", zeros, hashes, zeros, zeros, zeros, zeros)
    assert model.field == "campaign"
    for check, age in enumerate(model.schedule.seconds):
        true = 1 - np.exp(-age / np.array([3600, 86400]))
        assert model.shares(rows, FIELDS, check) == pytest.approx([*true, true.mean()], abs=0.03)


def test_no_field_is_used_where_the_delay_is_the_same():
    assert taught([86400, 86400]).field is None


@pytest.mark.parametrize("wait", [60, 3600, 86400, 7 * 86400, 30 * 86400 + 1])
def test_the_first_check_is_within_the_hour_and_the_last_covers_the_wait(wait):
    schedule = CheckAges.of(wait)
    assert (schedule.ages[0] + 1) * schedule.tick <= 3600
    assert schedule.seconds[-1] == wait
    assert np.all(np.diff(schedule.seconds) > 0)


@pytest.mark.parametrize("p", [0.02, 0.6])
def test_each_check_teaches_the_true_rate(p):
    random, rows = np.random.default_rng(0), 400_000
    arrives = np.where(random.random(rows) < p, random.random(rows), np.inf)  # the share by which it has
    flags, scored = np.zeros(rows, np.uint8), np.full((rows, 3), p, np.float32)
    for check, (before, share) in enumerate([(0.0, 0.2), (0.2, 0.5), (0.5, 1.0)]):
        out = Checked(arrives <= share, np.empty(rows, np.float32))
        check_rows(flags, 0, check, (np.full(rows, before), np.full(rows, share)), scored, out)
        assert np.average(out.converted, weights=out.weights) == pytest.approx(p, rel=0.05)
    assert np.array_equal(flags, arrives <= 1)
