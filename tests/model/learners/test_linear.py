"""The linear learners against their float64 twins, and Vowpal Wabbit."""

import math

import numpy as np
import pytest
import vowpalwabbit

from onlinectr.model.learners.linear.ftrl import Ftrl, Setting
from onlinectr.native.replay import call
from tests.model.learners import naive
from tests.model.learners.made import PLAIN, RICH, Model, log_loss, plain, rich

ROWS = 3000


@pytest.fixture(params=["plain", "rich and crowded"])
def run(request):
    """Learn some rows, and give them as the references take them. Six bits make features of one row share slots."""
    schema, batch, more = PLAIN, plain(ROWS), {}
    if request.param != "plain":
        schema, batch, more = RICH, rich(ROWS), {"bits": 6, "numeric_as": "scaled", "cross": "all"}

    def learn(**options):
        model = Model(schema, **more, **options)
        examples = model.features.learn(batch)
        pairs = list(zip(examples.slots.tolist(), examples.expanded()[1].tolist(), strict=True))
        runs = [pairs[start : start + size] for start, size in zip(examples.starts, examples.sizes, strict=True)]
        return (
            model,
            examples,
            model.ensemble.learn(batch, examples, call, call),
            list(zip(runs, batch.labels.tolist(), strict=True)),
        )

    return learn


def halving(rows):
    """A half-life passes in 16 equal steps."""
    return lambda at: 2 ** (-((at + 1) * 16 // rows - at * 16 // rows) / 16)


@pytest.mark.parametrize("setting", [(0.1, 1, 0, 1), (0.3, 0.5, 1.5, 0), (0.02, 0.01, 0.1, 10)])
def test_ftrl(run, setting):
    *_, scores, rows = run(learner="ftrl", **dict(zip(Setting._fields, setting, strict=False)))
    np.testing.assert_allclose(scores.probabilities, list(naive.ftrl(rows, *setting)), rtol=3e-4)


def test_ftrl_with_a_half_life_through_a_sweep(run):
    *_, scores, rows = run(learner="ftrl", l1=0.2, half_life="112")
    np.testing.assert_allclose(scores.probabilities, list(naive.ftrl(rows, 0.1, 1, 0.2, 1, halving(112))), rtol=3e-4)


@pytest.mark.parametrize("half_life", [None, 112])
def test_adpredictor(run, half_life):
    model, _, scores, rows = run(learner="adpredictor", half_life=half_life)
    bias, fields = model.features.slots - 2, len(model.features.names) - 1
    fade = halving(half_life) if half_life else lambda at: 1
    p, variance = np.transpose(list(naive.adpredictor(rows, lambda slot: 4 if slot == bias else 0.5 / fields, fade)))
    np.testing.assert_allclose(scores.probabilities, p, rtol=1e-3)
    slope = np.array([naive.NORMAL.pdf(naive.NORMAL.inv_cdf(each)) for each in p]) / (p * (1 - p))
    np.testing.assert_allclose(scores.variance, variance / (1 + variance) * slope**2, rtol=0.15)


def test_sgd(run):
    _, examples, scores, rows = run(learner="sgd", alpha=0.2, beta=0.5, l2=0.01)
    expected = naive.sgd(rows, examples.prior_logits.tolist(), 0.2, 0.5, 0.01)
    np.testing.assert_allclose(scores.probabilities, list(expected), rtol=3e-4)


def test_constant(run):
    *_, scores, rows = run(learner="constant")
    np.testing.assert_allclose(scores.probabilities, list(naive.constant(rows)), rtol=1e-5)


@pytest.mark.parametrize("count", [2, 8])
def test_settings_side_by_side_are_each_as_alone(count):
    features = Model(RICH).features
    examples = features.learn(rich(1000))
    settings = [Setting(0.02 * (at + 1), 1, at % 3, at % 2, at > 0) for at in range(count)]
    alone = [Ftrl([setting], features).learn(examples).logits for setting in settings]
    np.testing.assert_allclose(Ftrl(settings, features).learn(examples).logits, np.hstack(alone), atol=1e-4)


def test_ftrl_matches_vowpal_wabbit():
    batch, theirs = plain(ROWS), []
    peer = vowpalwabbit.Workspace(
        "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l1 0.5 --l2 1 --loss_function logistic -b 22 --quiet"
    )
    for hashes, label in zip(batch.hashes, batch.labels, strict=True):
        features = " |f " + " ".join(f"v{each}" for each in hashes)
        theirs.append(1 / (1 + math.exp(-peer.predict(features))))
        peer.learn(f"{2 * label - 1:.0f}{features}")
    ours = Model(learner="ftrl", l1=0.5, bits=22).learn(batch).probabilities
    assert log_loss(ours, batch.labels) == pytest.approx(log_loss(theirs, batch.labels), abs=1e-4)
