"""What every learner and mix must do, with no exceptions."""

import copy
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace

import numpy as np
import pytest

from onlinectr.batch import Lists
from onlinectr.logs.hashing import hash_of
from onlinectr.model import store
from onlinectr.model.features.lists import arrays_of
from onlinectr.model.learners.contract import Linear
from onlinectr.model.learners.members import LEARNERS
from onlinectr.native.replay import Recording
from tests.model.learners.made import RICH, Model, log_loss, plain, rich

FEATURES = {"cross": "a:b,a:b:n,a:tags", "count": "b", "weekday": True, "numeric_as": "scaled"}
CASES = {name: {"learner": name} for name in (*LEARNERS, "all")} | {
    "default": {},
    "every learner": {"learner": tuple(LEARNERS)},
    "decay by rows": {"half_life": "100"},
    "decay by time": {"half_life": "20m"},
    "the next row": {"horizon": "0", "learner": "all"},
    "a short horizon": {"horizon": "70", "half_life": "100", "bits": 18},
    "a timed horizon": {"horizon": "90m", "learner": "all", "bits": 18},
}
ROWS = 700


@pytest.fixture(params=CASES)
def make(request):
    return lambda: Model(RICH, **FEATURES | CASES[request.param])


@pytest.fixture(scope="module")
def batch():
    weights = np.random.default_rng(0).choice(np.float32([1, 1, 1, 0.5, 7, 0]), ROWS)
    return replace(rich(ROWS), weights=weights)


def joined(scores):
    return [np.concatenate(parts, axis=-1).tobytes() for parts in zip(*scores, strict=True)]


def test_the_cut_into_batches_is_irrelevant(make, batch):
    whole, pieces = make(), make()
    cuts = itertools.pairwise([0, 0, 1, 2, 9, 32, 33, 33, 400, ROWS])
    assert joined([whole.learn(batch)]) == joined([pieces.learn(batch[start:end]) for start, end in cuts])
    assert whole.state() == pieces.state()
    assert joined([whole.predict(batch)]) == joined(
        [whole.predict(batch[at]) for at in (np.s_[:0], np.s_[:5], np.s_[5:])]
    )


def test_predicting_changes_nothing_and_may_be_shared_by_threads(make, batch):
    model = make()
    model.learn(batch)
    before, alone = model.state(), joined([model.predict(batch)])
    with ThreadPoolExecutor(3) as pool:
        assert all(joined([scores]) == alone for scores in pool.map(model.predict, [batch] * 3))
    assert model.state() == before


def test_a_row_is_scored_as_predict_would_whatever_its_label(make, batch):
    model = make()
    model.learn(batch[:300])
    for at in range(300, 340):
        row = batch[at : at + 1]
        assert joined([model.predict(replace(row, labels=1 - row.labels))]) == joined([model.learn(row)])


def test_saving_and_loading_equals_an_unbroken_run(make, batch):
    unbroken = make()
    unbroken.learn(batch[:333])
    loaded = store.loads(store.dumps(unbroken))
    loaded.__class__ = Model
    assert loaded.state() == unbroken.state()
    assert joined([loaded.learn(batch[333:])]) == joined([unbroken.learn(batch[333:])])
    assert loaded.state() == unbroken.state()


def test_weight_0_changes_nothing(make, batch):
    given, spared = make(), make()
    given.learn(batch)
    spared.learn(batch[batch.weights > 0])
    assert given.state() == spared.state()


@pytest.mark.parametrize("labels", [0, 1, None])
def test_all_stays_finite(make, batch, labels):
    random, model = np.random.default_rng(1), make()
    shares = random.choice([0, 1, 1e-9, 0.5], ROWS) if labels is None else np.full(ROWS, labels)
    wild = replace(batch, labels=np.float32(shares), weights=np.float32(random.choice([1e-30, 1, 1e9], ROWS)))
    for scores in model.learn(wild), model.learn(batch), model.predict(batch):
        assert ((scores.probabilities > 0) & (scores.probabilities < 1)).all()
        assert ((scores.members > 0) & (scores.members < 1)).all()
        assert (np.isfinite(scores.variance) & (scores.variance >= 0)).all()
    assert not any(np.isinf(array).any() for array in model.arrays().values())  # NaN may mark a missing number


def test_scores_have_their_stated_shapes(make, batch):
    model = make()
    scores = model.learn(batch)
    assert [(part.shape, part.dtype, part.flags.c_contiguous) for part in scores] == [
        (shape, np.float32, True) for shape in [(ROWS,), (len(model.ensemble.names), ROWS), (ROWS,)]
    ]
    assert tuple(model.ensemble.shares()) == model.ensemble.names


def test_terms_add_up_to_the_logit(batch):
    model = Model(RICH, **FEATURES, learner=tuple(LEARNERS), half_life="200")
    model.learn(batch)
    examples = model.features.apply(batch)
    linear = [learner for learner in model.ensemble.members.learners.values() if isinstance(learner, Linear)]
    assert len(linear) == 4
    for learner in linear:
        sums = np.add.reduceat(learner.terms(examples)[0], examples.starts)
        np.testing.assert_allclose(sums, learner.predict(examples).logits, atol=1e-4)


def test_a_recording_replays_on_other_rows(make, batch):
    whole, replayed, expected = make(), make(), []
    row = copy.deepcopy(batch[:1])
    row = replace(row, lists=Lists(row.lists.starts, *(np.zeros(11, own.dtype) for own in astuple(row.lists)[1:])))

    @functools.lru_cache(1)
    def recorded(revision):
        predicting, learning = Recording(), Recording()
        return predicting, replayed.predict(row, predicting, 99), learning, replayed.step(row, learning, 99)

    for at in range(ROWS):
        source = batch[at : at + 1]
        for new, old in zip(*([*one.arrays().values(), *arrays_of(one)] for one in (source, row)), strict=True):
            old[: len(new)] = new
        predicting, predicted, learning, learned = recorded(replayed.revision)
        predicting.replay()
        ended = replayed.horizon and replayed.horizon.advance(row)
        learning.replay()
        assert joined([predicted]) == joined([learned])
        expected.append(copy.deepcopy(learned))
        if ended:
            replayed.end_epoch()
    assert joined(expected) == joined([whole.learn(batch)])


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns(name):
    model, train, test = Model(learner=name), plain(5000), plain(3000, seed=1)
    model.learn(train)
    ratio = model.loss(test) / log_loss(train.labels.mean(), test.labels)
    assert ratio == pytest.approx(1, abs=1e-3) if name == "constant" else ratio < 0.98


def test_dropping_a_column_keeps_the_predictions_made_without_it(make):
    """Column b is missing in every row, so its weight has served as a second bias."""
    batch, model = rich(3000), make()
    batch.hashes[:, 1] = hash_of("b", b"")
    model.learn(batch)
    before = model.predict(batch).probabilities
    model.drop(["b"])
    rest = replace(batch, hashes=np.ascontiguousarray(batch.hashes[:, [0, 2, 3]]))
    model = store.loads(store.dumps(model))
    after = model.predict(rest).probabilities
    assert not any("b" in name.replace("#", ":").split(":") for name in model.features.names)
    assert after.mean() == pytest.approx(before.mean(), rel=0.15)
    assert np.isfinite(model.learn(rest).probabilities).all()
