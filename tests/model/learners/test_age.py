"""What depends on a model's age: the clock, the passing parts, level shifts, and the fields' priors."""

import math
from dataclasses import replace

import numpy as np
import pytest

from onlinectr.model.features.clock import Clock
from onlinectr.model.learners.head.field_priors import centre_terms
from onlinectr.model.learners.head.passing import TICKS, PassingPart
from onlinectr.model.learners.head.schedule import LONG_LOG
from onlinectr.model.learners.linear.counting import INPUTS
from onlinectr.model.learners.members import Members
from onlinectr.native.replay import call
from onlinectr.schema import Schema
from tests.model.learners.made import PLAIN, Model, log_loss, plain

START, HOUR, DAY = 1.7e9, 3600.0, 86_400.0
TIMED = Schema("click", time="t", categorical=("a", "b", "c"))  # the fourth column of `plain` stands in for the hour


def timed(rows, days, seed=0, **more):
    return replace(plain(rows, seed, **more), times=START + np.arange(rows) * days * DAY / rows)


def later(batch, model, seconds):
    return replace(batch, times=np.full(len(batch), model.features.clock.now + seconds))


def calibration(model, batch):
    return model.predict(batch).probabilities.mean() / batch.labels.mean()


@pytest.mark.parametrize("wrong", [0.0, 4e9, START * 1000])
@pytest.mark.parametrize("rows", [slice(None, None, 7), slice(-200, None), slice(2000, 2300)])
def test_wrong_times_do_not_move_the_clock(wrong, rows):
    times, clock = START + np.arange(5000.0), Clock(True, None)
    times[rows] = wrong
    clock.timing(times, np.ones(5000, np.float32))
    assert clock.now == pytest.approx(START + 5000, abs=230)
    assert clock.elapsed == pytest.approx(5000, abs=250)


def test_the_clock_follows_a_real_gap():
    clock = Clock(True, None)
    clock.timing(START + np.arange(2000) + 30 * DAY * (np.arange(2000) >= 1000), np.ones(2000, np.float32))
    assert clock.now == pytest.approx(START + 30 * DAY + 2000, abs=30)


def test_passing_parts_agree_with_a_plain_kalman_filter():
    model, batch = Model(TIMED), timed(2000, days=1)
    parts = [PassingPart(0, 0.05, 1 / HOUR), PassingPart(2, 0.3, 1 / DAY)]
    model.ensemble.head.passing.replace(parts)
    examples, logits = model.features.learn(batch), np.full(2000, -1.5, np.float32)
    model.ensemble.head.passing.add_to(logits, examples, batch.weights, call)

    curve, states, expected = math.tanh(-1.5 / 2) / 2, {}, []
    for start, label, _, scored_at, learned_at in zip(examples.starts, batch.labels, *examples.timing, strict=True):
        own = [(part, states.setdefault((part, examples.slots[start + part.field]), [0, 0, 0])) for part in parts]
        kept = [math.exp(-part.rate * max(scored_at - time, 0)) for part, (_, _, time) in own]
        expected.append(-1.5 + sum(k * b + k * k * e * curve for k, (_, (b, e, _)) in zip(kept, own, strict=True)))
        for part, state in own:
            now = max(round(float(learned_at) * part.rate * TICKS) / (part.rate * TICKS), state[2])
            k = math.exp(-part.rate * (now - state[2]))
            state[:] = k * state[0], k * k * state[1], now
        p = 1 / (1 + math.exp(1.5 - sum(b + e * curve for _, (b, e, _) in own)))
        damping = 1 + p * (1 - p) * sum(part.variance - e for part, (_, e, _) in own)
        for part, state in own:
            v = part.variance - state[1]
            state[0] += v * (label - p) / damping
            state[1] += v * v * p * (1 - p) / damping
    np.testing.assert_allclose(logits, expected, atol=3e-3)


def test_the_default_s_update_agrees_with_plain_assumed_density_filtering():
    """With a prior mean for each field. Over so few rows, what AdPredictor forgets is within the tolerance."""
    model, batch = Model(bits=20), plain(300)
    members = Members(model.options, model.features)
    members.core.drift["prior_mean"][1:] = 0.1, -0.2, 0.05, 0
    examples = model.features.learn(batch)
    logits = members.score(examples, call, call, learn=True).logits[:, members.columns["adpredictor"]].ravel()

    def cdf(t):
        return math.erfc(-t / math.sqrt(2)) / 2

    weights, expected = {}, []
    priors = list(zip(members.core.drift["prior_mean"].tolist(), (1 / members.core.precisions).tolist(), strict=True))
    for start, label, prior in zip(examples.starts, batch.labels, examples.prior_logits.tolist(), strict=True):
        own = [weights.setdefault(examples.slots[start + at], list(one)) for at, one in enumerate(priors)]
        spread = math.sqrt(1 + sum(r for _, r in own))
        t = (prior / (6.48 + 0.385 * prior**2) ** 0.25 + sum(m for m, _ in own)) / spread
        expected.append(math.log(cdf(t) / cdf(-t)))
        sign = 2 * label - 1
        v = math.exp(-t * t / 2) / math.sqrt(2 * math.pi) / cdf(sign * t)
        for weight in own:
            m, r = weight
            weight[:] = m + r * sign * v / spread, r * (1 - r * v * (v + sign * t) / spread**2)
    np.testing.assert_allclose(logits, expected, atol=0.01)


def test_each_field_gets_the_variance_of_its_weights():
    model = Model(auto_crosses=0)
    model.learn(plain(60_000, effects=(0, 1.2, 0.3, 0), sizes=(100, 100, 100, 100)))
    _, none, wide, narrow, _ = 1 / model.ensemble.members.core.precisions
    assert wide > 5 * narrow > 10 * none


def test_weights_that_drift_against_each_other_leave_the_head_s_inputs_centred():
    model, batch = Model(auto_crosses=0), plain(20_000)
    model.learn(batch)
    core, examples = model.ensemble.members.core, model.features.apply(batch)
    for field, change in (1, 0.5), (2, -0.5):
        slots = np.unique(examples.of_field(field).slots)
        core.table[slots, 0] += change * (core.table[slots, 1] + core.precisions[field])
    centre_terms(core, model.ensemble.trainer.sample)
    inputs = model.ensemble.members.score(examples, call, call, learn=False, inputs=True).inputs
    assert abs(inputs[:, ::INPUTS].mean(0)).max() < 0.03


def test_a_value_s_passing_part_is_used_while_fresh_and_fades():
    """Each of twelve values has a new effect every twelve hours."""
    random, batch = np.random.default_rng(0), timed(120_000, days=30)
    values = np.unique(batch.hashes[:, 1], return_inverse=True)[1]
    effects = random.normal(0, 0.8, (60, 12))[np.arange(120_000) // 2000, values]
    batch = replace(batch, labels=np.float32(random.random(120_000) < 1 / (1 + np.exp(1.5 - effects))))
    model, test = Model(TIMED, auto_crosses=0), batch[119_000:]
    model.learn(batch[:119_000])
    assert 2 in [part.field for part in model.ensemble.head.passing.parts.values()]
    fresh, old = (model.predict(later(test, model, age)).probabilities for age in (60, 30 * DAY))
    assert log_loss(fresh, test.labels) < 0.97 * log_loss(old, test.labels)
    assert old.std() < fresh.std() / 2


@pytest.mark.parametrize("burst", [slice(-300, None), slice(40_000, 44_000)])
def test_a_burst_of_clicks_does_not_last(burst):
    batch, test = plain(100_000, bias=-3), plain(30_000, seed=1, bias=-3)
    clean, burst_in = Model(), Model()
    clean.learn(batch)
    batch.labels[burst] = 1
    burst_in.learn(batch)
    assert burst_in.loss(test) < 1.005 * clean.loss(test)


def test_a_holiday_is_followed_within_hours_and_gone_the_next_day():
    model, usual, doubled = Model(TIMED), plain(40_000, seed=2, bias=-3), plain(20_000, seed=1, bias=-2.2)
    model.learn(timed(140_000, days=7, bias=-3))
    model.learn(replace(doubled, times=START + (7 + np.arange(20_000) / 20_000) * DAY))
    assert calibration(model, later(doubled, model, HOUR / 2)) == pytest.approx(1, abs=0.12)
    assert calibration(model, later(usual, model, DAY)) == pytest.approx(1, abs=0.2)


def test_a_long_log_without_interactions_keeps_no_cross():
    model = Model()
    model.learn(plain(3 * LONG_LOG))
    assert not model.features.found


@pytest.mark.parametrize("learner", [None, "ftrl"])
@pytest.mark.parametrize("weight", [1000, 1e-9])
def test_only_the_ratios_of_very_large_or_small_weights_count(learner, weight):
    batch = plain(3000)
    scaled, plainly = (Model(replace(PLAIN, weight="w"), learner=learner) for _ in range(2))
    scaled.learn(replace(batch, weights=batch.weights * np.float32(weight)))
    plainly.learn(batch)
    assert (scaled.predict(batch).probabilities == plainly.predict(batch).probabilities).all()
