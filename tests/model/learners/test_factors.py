from dataclasses import replace

import numpy as np
import pytest

from onlinectr.batch import Batch, Lists
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.factorisation import deepfm
from onlinectr.model.learners.factorisation.factors import INITIAL_VECTORS, MAX_STEP, UNSAMPLED_ROWS
from onlinectr.model.learners.members import build
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema
from tests.model.learners import naive_factors as naive
from tests.model.learners.made import Model

NAMES = ["fm", "ffm", "deepfm"]


def setup(name, rows, columns=2, tagged=True, **options):
    """Clicks go with the parity of the first two columns. Each row has a list of up to two tags as well."""
    random = np.random.default_rng(0)
    cells = random.integers(4, size=(rows, columns))
    labels = random.random(rows) < 0.1 + 0.7 * (cells[:, :2].sum(axis=1) % 2)
    starts = np.cumsum([0, *random.integers(3, size=rows)])
    items = (np.arange(starts[-1]) % 5 * 37 + 9000).astype(np.uint32)
    tags = Lists(starts, items, np.zeros(len(items), np.uint16), np.ones(len(items), np.float32))
    hashes = ((cells + 4 * np.arange(columns)) * 37).astype(np.uint32)
    ones = np.ones(rows, np.float32)
    batch = Batch(
        "", np.arange(rows), hashes, np.zeros((rows, 0)), labels * ones, ones, np.zeros(rows), tags if tagged else None
    )
    schema = Schema("click", categorical=tuple(f"c{at:03}" for at in range(columns)), multi=("tags",) * tagged)
    learning = Learning(learner=(name,), bits=16, **options)
    features = Features(schema, learning)
    return build(name, learning, features), features, batch


def interactions(learner, examples, learn):
    """The logits without the linear part."""
    own = examples._replace(weights=examples.weights * np.float32(learn), prior_logits=0 * examples.prior_logits)
    return learner.learn(own).logits[:, 0]


def rows_of(examples):
    _, values, fields = examples.expanded()
    for start, size in zip(examples.starts, examples.sizes, strict=True):
        own = slice(start + 1, start + size)
        yield list(zip(fields[own] - 1, examples.slots[own], values[own], strict=True))


@pytest.mark.parametrize(
    ("name", "k", "tagged"),
    [("fm", 3, True), ("fm", 12, False), ("ffm", 4, False), ("ffm", 6, True), ("deepfm", 8, True)],
)
def test_agrees_with_the_naive_reference(name, k, tagged, monkeypatch):
    monkeypatch.setattr(deepfm, "UNITS", 3)
    learner, features, batch = setup(name, 160 if name == "ffm" else 60, 3 - tagged, tagged, factors=k)
    examples, vectors = features.learn(batch), learner.vectors
    shared = (
        learner.groups,
        lambda slot: vectors.initial[(int(slot) * len(vectors.table) >> 16) % INITIAL_VECTORS],
        vectors.first_rate,
    )
    if name == "deepfm":
        twin = naive.DeepFm(*shared, inner=learner.network.inner_initial, outer=learner.network.outer_initial)
    else:
        twin = (naive.Fm if name == "fm" else naive.Ffm)(*shared)
    expected = [twin.learn(row, 0, y) for row, y in zip(rows_of(examples), batch.labels.tolist(), strict=True)]
    assert np.abs(expected).max() > 0.1
    assert interactions(learner, examples, True) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "part"),
    [*((name, "table") for name in NAMES), ("deepfm", "inner"), ("deepfm", "outer"), ("deepfm", "biases")],
)
def test_a_step_follows_the_finite_differences_of_the_loss(name, part):
    learner, features, batch = setup(name, 300)
    interactions(learner, features.learn(batch), True)
    state = learner.arrays()
    for evidence in state["evidence"], state.get("unit_evidence", np.zeros(1)):
        evidence[evidence > 0] = 1e-30  # so that all of a part's numbers have one rate
    row = next(one for at in range(300) if (one := features.apply(batch[at : at + 1])).sizes[0] == 5)
    before = {key: array.copy() for key, array in state.items()}
    interactions(learner, row, True)
    step = (state[part] - before[part]).ravel()
    for key, array in state.items():
        array[...] = before[key]

    def loss(at, change):
        state[part].flat[at] += change
        logit = float(interactions(learner, row, False)[0])
        state[part].flat[at] = before[part].flat[at]
        return np.logaddexp(0, logit) - row.labels[0] * logit

    touched = np.arange(step.size).reshape(state[part].shape)
    touched = (touched[row.slots[1:5] * len(touched) >> 16] if part == "table" else touched).ravel()
    gradient = np.array([(loss(at, 1e-3) - loss(at, -1e-3)) / 2e-3 for at in touched])
    assert np.count_nonzero(step) == np.count_nonzero(step[touched]) > 0
    assert step[touched] / np.linalg.norm(step) == pytest.approx(-gradient / np.linalg.norm(gradient), abs=2e-3)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("columns", [2, 40])
def test_learns_what_no_linear_model_can(name, columns):
    learner, features, batch = setup(name, 8000, columns)
    logits = learner.learn(features.learn(batch)).logits[-2000:, 0]
    assert np.mean((logits > 0) == batch.labels[-2000:]) > 0.7  # 0.5 for a linear model, and 0.85 at best


@pytest.mark.parametrize("name", NAMES)
def test_pieces_and_batches_make_no_difference_once_rows_are_passed_over(name):
    def logits(size):
        learner, features, batch = setup(name, 5000)
        learner.vectors.counters[0] = UNSAMPLED_ROWS - 1000
        parts = (features.learn(batch[first : first + size]) for first in range(0, 5000, size))
        return np.concatenate([learner.learn(part).logits for part in parts])

    assert logits(5000).tobytes() == logits(333).tobytes()


def test_passing_rows_over_saves_steps_and_biases_nothing():
    learner, features, batch = setup("ffm", 20_000)
    learner.vectors.counters[0] = UNSAMPLED_ROWS
    logits = learner.learn(features.learn(batch)).logits[10_000:, 0]
    assert learner.gains.rows[0] < 0.6 * 20_000
    for side in logits < 0, logits > 0:
        assert np.mean(1 / (1 + np.exp(-logits[side]))) == pytest.approx(batch.labels[10_000:][side].mean(), abs=0.02)


def test_a_wide_log_takes_no_more_memory():
    narrow, wide = (setup("ffm", 1, columns)[0].vectors.table.nbytes for columns in (21, 1000))
    assert wide <= narrow * 1.01 <= 2**16 * 32 * 1.01


def unlearnable(name, columns, negative_rate=1.0, rows=4000):
    """The log loss over the constant's, and the calibration, on a log whose columns tell nothing."""
    _, features, batch = setup(name, rows, columns, False)
    batch.labels[:] = np.random.default_rng(1).random(rows) < 0.3
    batch.weights[batch.labels == 0] = 1 / negative_rate
    p = Model(replace(features.schema, negative_rate=negative_rate), learner=name).learn(batch).probabilities
    logits = np.log(p / (1 - p), dtype=float)
    rate = np.average(batch.labels, weights=batch.weights)
    loss = np.average(np.logaddexp(0, logits) - batch.labels * logits, weights=batch.weights)
    clicks = np.average(np.exp(-np.logaddexp(0, -logits))[rows // 4 :], weights=batch.weights[rows // 4 :])
    return loss / -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate)), clicks / rate


@pytest.mark.parametrize("name", NAMES)
def test_many_fields_do_little_harm(name):
    assert unlearnable(name, 400)[0] < 1.1


@pytest.mark.parametrize("name", NAMES)
def test_a_sampled_log_stays_calibrated(name):
    loss, calibration = unlearnable(name, 30, negative_rate=0.001)
    assert loss < 1.1
    assert calibration == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("name", NAMES)
def test_a_confident_mistake_takes_a_bounded_step(name):
    learner, features, batch = setup(name, 300, 8, False)
    interactions(learner, features.learn(batch), True)
    learner.vectors.table[:] *= 10
    row = features.apply(batch[:1])
    before = interactions(learner, row, False)
    learner.learn(row._replace(prior_logits=-12 - before, labels=np.ones(1, np.float32)))
    assert 0 < (interactions(learner, row, False) - before)[0] < 1.5 * MAX_STEP
