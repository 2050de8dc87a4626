"""How well the default learns: restraint, weights and forgetting."""

from dataclasses import replace

import numpy as np
import pytest

from onlinectr.errors import UsageError
from onlinectr.model.learners.ensemble import to_probabilities
from tests.model.learners.made import PLAIN, Model, log_loss, plain

LINEAR = [None, "ftrl", "adpredictor", "sgd"]


def test_a_rare_click_with_nothing_to_learn_costs_little_more_than_the_constant():
    model, batch = Model(), plain(20_000, bias=-5.5, effects=(0, 0, 0, 0))
    assert log_loss(model.learn(batch).probabilities, batch.labels) < 1.02 * log_loss(batch.labels.mean(), batch.labels)


@pytest.mark.parametrize("size", [1, 3, 13])
def test_a_probability_does_not_depend_on_its_place_in_a_batch(size):
    together, apart = np.tile(np.linspace(-16, 16, 4000, dtype=np.float32), (2, 1))
    to_probabilities(together)
    for start in range(0, len(apart), size):
        to_probabilities(apart[start : start + size])
    np.testing.assert_array_equal(apart, together)


def test_the_variance_is_higher_for_unseen_values():
    model, batch = Model(), plain(3000)
    model.learn(batch)
    assert (
        model.predict(replace(batch, hashes=batch.hashes + 1)).variance.mean()
        > 2 * model.predict(batch).variance.mean()
    )


@pytest.mark.parametrize("learner", LINEAR)
def test_sampled_non_clicks_keep_the_calibration(learner):
    model, full, test = Model(learner=learner), plain(1_000_000, bias=-5), plain(50_000, seed=1, bias=-5)
    kept = full[(full.labels > 0) | (np.arange(len(full)) % 10 == 0)]
    model.learn(replace(kept, weights=10 - 9 * kept.labels))
    whole = Model(learner=learner)
    whole.learn(full)
    expected, by_chance = whole.predict(test).probabilities.mean(), 0.03 if learner else 0.06  # the head samples too
    assert model.predict(test).probabilities.mean() == pytest.approx(expected, rel=by_chance)


@pytest.mark.parametrize("learner", LINEAR)
@pytest.mark.parametrize("sizes", [(3, 4, 5, 2), (3, 12, 40, 4)])
def test_aggregated_rows_do_as_well_as_spelled_out_ones(learner, sizes):
    full, test = plain(200_000, sizes=sizes), plain(50_000, seed=1, sizes=sizes)
    keys = full.hashes.sum(axis=1, dtype=np.int64) * 10 + np.arange(len(full)) // 20_000  # a row a day, for ten days
    _, first, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    order = first.argsort()
    shares = np.float32(np.bincount(group, full.labels) / counts)
    spelled, summed = Model(learner=learner), Model(learner=learner)
    spelled.learn(full)
    summed.learn(replace(full[first[order]], labels=shares[order], weights=np.float32(counts[order])))
    assert summed.loss(test) < 1.005 * spelled.loss(test)


@pytest.mark.parametrize("learner", ["ftrl", "adpredictor"])
@pytest.mark.parametrize("weight", [30, 1e4, 1e9])
def test_heavy_rows_lead_to_their_click_rate_without_oscillating(learner, weight):
    model = Model(learner=learner)
    row = replace(plain(1), labels=np.float32([0.2]), weights=np.float32([weight]))
    path = [model.learn(row).probabilities[0] for _ in range(30)]
    assert path[-1] == pytest.approx(0.2, abs=0.01)
    assert min(path) > (0.199 if learner == "ftrl" else 0.175)  # AdPredictor also sharpens as its variance falls


@pytest.mark.parametrize("learner", [None, "ftrl", "adpredictor"])
@pytest.mark.parametrize("half_life", ["2000", "2d"])
def test_a_half_life_recovers_sooner_from_a_step_change(learner, half_life):
    before, after = plain(60_000), plain(8000, seed=1, effects=(-0.6, -0.6, -0.4, 0))
    losses, timed = [], replace(PLAIN, time="t", categorical=PLAIN.categorical[:3])
    for model in Model(learner=learner), Model(timed, learner=learner, half_life=half_life):
        model.learn(before)
        losses.append(log_loss(model.learn(replace(after, times=after.times + 3.6e6)).probabilities, after.labels))
    assert losses[1] < 0.99 * losses[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "ftlr"}, "there is no 'ftlr'"),
        ({"learner": "adpredictor", "alpha": 0.1}, "--alpha has no effect"),
        ({"learner": "sgd", "half_life": "1000"}, "--half-life has no effect"),
        ({"half_life": "soon"}, "duration such as"),
        ({"half_life": "5"}, "100 rows or more"),
        ({"half_life": "1h"}, "needs a time column"),
        ({"horizon": "soon"}, "neither a number of rows nor a duration"),
        ({"horizon": "1h"}, "needs a time column"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Model(**options)
