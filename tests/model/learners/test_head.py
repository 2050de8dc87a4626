"""The head: what it is trained on, how it is fitted, and how a model that has one does when it is frozen."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from onlinectr.batch import Batch, Lists
from onlinectr.errors import ModelError
from onlinectr.model import model as whole_model
from onlinectr.model import store
from onlinectr.model.learners import algebra
from onlinectr.model.learners.head import boosting, cross_search, crossing, regression, sample, snapshot, tree_growing
from onlinectr.model.learners.members import Members
from onlinectr.native.replay import call
from onlinectr.schema import Schema
from onlinectr.support import cores
from tests.model.learners import naive
from tests.model.learners.made import PLAIN, RICH, Model, log_loss, plain, rich


def batch_of(cells, labels, lists=None):
    rows, columns = cells.shape
    hashes = np.uint32((cells + 1_000_003 * np.arange(columns) + 1) * 2654435761 % 2**32)
    hashes = (hashes ^ hashes >> 15) * np.uint32(0x85EBCA6B)
    ones = np.ones(rows, np.float32)
    return Batch("", np.arange(rows), hashes, np.zeros((rows, 0)), labels * ones, ones, np.arange(rows) * 1.0, lists)


def schema_of(columns, **roles):
    return Schema("click", categorical=tuple("abcdefgh"[:columns]), **roles)


def found(model):
    return model.features.names[1 + model.features.stated :]


def test_the_linear_algebra_agrees_with_numpy():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(1000, 21)).astype(np.float32), random.random(1000)
    expected = x.T @ (x * weights[:, None])
    np.testing.assert_allclose(algebra.gram(x, weights), expected, atol=1e-3)
    np.testing.assert_allclose(algebra.inverse(expected), np.linalg.inv(expected), atol=1e-12)


def regression_rows(x, logits, seed=0):
    labels = np.float32(np.random.default_rng(seed).random(len(x)) < 1 / (1 + np.exp(-logits)))
    return regression.TrainingRows(
        np.float32(np.c_[np.ones(len(x)), x]), labels * 0, labels, 1 - labels, np.ones_like(labels)
    )


def fitted(rows, centre, times=3):
    width = rows.x.shape[1]
    fit = regression.HeadFit(np.zeros(width), np.where(np.arange(width) < len(centre), 1, regression.PRECISION), 1.0)
    for _ in range(times):
        fit = regression.fit(rows, fit, np.array(centre), np.zeros(width - len(centre), int))
    return fit


def test_the_regression_agrees_with_scikit_learn_but_keeps_shares_from_going_negative():
    x = np.random.default_rng(1).normal(size=(20_000, 3))
    rows = regression_rows(x, x @ [0.8, 0.4, -0.3] - 1)
    peer = LogisticRegression().fit(x[:, :2], rows.clicks)
    assert fitted(rows, [0.0] * 4).coefficients == pytest.approx([*peer.intercept_, *peer.coef_[0], 0], abs=2e-3)


def test_the_regression_frees_an_input_that_matters_and_shrinks_the_rest():
    x = np.random.default_rng(1).normal(size=(3000, 41))
    rows = regression_rows(x, 2 * x[:, 1])
    own, unshrunk = fitted(rows, [0.0, 0.0], 6).coefficients[2:], LogisticRegression().fit(x, rows.clicks).coef_[0, 1:]
    assert own[0] == pytest.approx(unshrunk[0], rel=0.03)
    assert np.linalg.norm(own[1:]) < np.linalg.norm(unshrunk[1:])


def test_rows_that_move_together_count_for_less():
    random = np.random.default_rng(1)
    x, days = random.normal(size=(32_000, 4)), random.normal(size=16).repeat(2000)
    assert fitted(regression_rows(x, x[:, 0]), [0.0, 0.5]).dispersion < 1.6
    assert fitted(regression_rows(x, x[:, 0] + 0.5 * days), [0.0, 0.5]).dispersion > 10


def test_the_click_statistics_agree_with_the_naive_reference():
    model, batch = Model(RICH, half_life="300"), rich(500)
    members = Members(model.options, model.features)
    examples = model.features.learn(batch)
    inputs = members.score(examples, call, call, learn=True, inputs=True).inputs.reshape(500, -1, 3)
    _, values, fields = examples.expanded()
    places = [slice(start, start + size) for start, size in zip(examples.starts, examples.sizes, strict=True)]
    rows = [list(zip(fields[own], examples.slots[own], values[own], strict=True)) for own in places]
    fade = examples.scales / np.append(1, examples.scales[:-1])
    expected = list(naive.click_statistics(rows, batch.labels.tolist(), (1 / fade).tolist(), inputs.shape[1]))
    np.testing.assert_allclose(inputs[:, :, 1:], expected, atol=1e-4)


@pytest.mark.parametrize("horizon", [None, "100"])
def test_a_sampled_rows_inputs_are_those_from_the_start_of_its_epoch(horizon):
    model, batch = Model(horizon=horizon, auto_crosses=0, bits=18), plain(3000)
    model.learn(batch)
    own = model.ensemble.trainer.sample
    at = own.scored - 1
    start, position = int(own.facts["epoch"][at]), int(own.facts["position"][at])
    earlier = Model(horizon=horizon, auto_crosses=0, bits=18)
    earlier.learn(batch[:start])
    outputs = earlier.ensemble.members.score(
        earlier.features.apply(batch[position - 1 : position]), call, call, learn=False, inputs=True
    )
    assert position - start == (100 if horizon else pytest.approx(0.15 * start, abs=1))
    np.testing.assert_allclose(own.inputs[at, 3:], outputs.inputs[0], rtol=2**-8, atol=1e-6)


def test_the_sample_is_bounded_balanced_and_recent(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 2048)
    monkeypatch.setattr(sample, "WINDOW", 300_000)
    model, batch = Model(auto_crosses=0), plain(400_000, bias=-3)
    model.learn(batch)
    own = model.ensemble.trainer.sample
    assert 500 < len(own) <= 2048
    assert own.facts["label"].mean() == pytest.approx(0.5, abs=0.05)
    assert np.average(own.facts["label"], weights=1 / own.facts["rate"]) == pytest.approx(batch.labels.mean(), rel=0.15)
    assert own.facts["position"].min() > 100_000


def test_the_sample_goes_on_taking_rows_after_a_rise_in_the_click_rate(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 2048)
    model = Model(auto_crosses=0, horizon="2000")
    model.learn(plain(100_000, bias=-4))
    for seed in range(1, 5):
        model.learn(plain(6000, seed=seed, bias=0))
        assert model.ensemble.trainer.sample.facts["position"][-1] > model.horizon.rows - 4000


@pytest.mark.parametrize("options", [{}, {"learner": "all"}, {"count": "a"}, {"learner": "ftrl", "count": "a"}])
def test_a_frozen_model_does_not_count_on_the_order_of_a_requests_rows(options):
    """Each page has three ads, of which the first is clicked most. Only its being new says that a row is first."""
    random, rows = np.random.default_rng(0), 45_000
    cells = np.c_[np.arange(rows) // 3, random.integers(40, size=rows)]
    batch = batch_of(cells, random.random(rows) < np.resize([0.24, 0.08, 0.04], rows))
    model, test = Model(schema_of(2), bits=20, **options), batch[36_000:]
    model.learn(batch[:36_000])
    assert model.loss(test) < 1.005 * log_loss(test.labels.mean(), test.labels)
    assert model.predict(test).probabilities.mean() == pytest.approx(test.labels.mean(), rel=0.1)


def test_a_horizon_of_0_does_use_that_order():
    rows = 30_000
    labels = np.random.default_rng(0).random(rows) < np.resize([0.24, 0.08, 0.04], rows)
    batch = batch_of(np.arange(rows)[:, None] // 3, labels)
    losses = [log_loss(Model(schema_of(1), bits=20, horizon=h).learn(batch).probabilities, labels) for h in (None, "0")]
    assert losses[1] < 0.94 * losses[0]


def test_unseen_values_get_the_click_rate_of_earlier_unseen_values():
    random, rows = np.random.default_rng(0), 30_000
    new = random.random(rows) < 0.3
    cells = np.where(new, 100 + np.arange(rows), random.integers(100, size=rows))[:, None]
    batch, model = batch_of(cells, random.random(rows) < np.where(new, 0.3, 0.05)), Model(schema_of(1), bits=22)
    model.learn(batch[:25_000])
    p = model.predict(batch[25_000:]).probabilities
    assert [p[new[25_000:]].mean(), p[~new[25_000:]].mean()] == pytest.approx([0.3, 0.05], rel=0.15)


def parity(rows, columns, sizes=4, seed=0):
    """Clicks go with the parity of some columns, and a little with that of the first two of them."""
    random = np.random.default_rng(seed)
    cells = random.integers(sizes, size=(rows, 6))
    rate = 0.1 + 0.4 * (cells[:, columns].sum(1) % 2) + 0.2 * (cells[:, columns[:2]].sum(1) % 2)
    return batch_of(cells, random.random(rows) < rate)


@pytest.mark.parametrize(("columns", "name"), [([1, 4], "b:e"), ([0, 2, 5], "a:c:f")])
def test_crosses_are_found_and_can_be_turned_off(columns, name):
    searching, plainly, test = Model(schema_of(6)), Model(schema_of(6), auto_crosses=0), parity(3000, columns, seed=1)
    for model in searching, plainly:
        model.learn(parity(10_000, columns))
    assert name in found(searching) and not found(plainly)
    assert searching.loss(test) < 0.85 * plainly.loss(test)


@pytest.mark.parametrize("learner", [None, "all"])
def test_many_useless_columns_give_next_to_no_crosses(learner):
    random = np.random.default_rng(0)
    cells = random.integers(5, size=(2000, 100))
    model = Model(Schema("click", categorical=tuple(f"c{i:02}" for i in range(100))), learner=learner)
    model.learn(batch_of(cells, random.random(2000) < 0.1 + 0.4 * (cells[:, :2].sum(1) % 2)))
    assert "c00:c01" in found(model) and len(found(model)) <= 3


def test_an_old_cross_is_kept_when_ftrl_has_all_the_weight():
    model = Model(schema_of(6), auto_crosses=1)
    model.learn(parity(20_000, [1, 4]))
    coefficients = np.zeros(len(model.ensemble.head.coefficients))
    coefficients[1] = 1
    fit = regression.HeadFit(coefficients, coefficients, 1, np.eye(len(coefficients)) / 200)
    assert found(model) == ("b:e",)
    assert not crossing.useless(model.ensemble.head, fit, [1], 2)
    assert crossing.useless(model.ensemble.head, fit, [0], 2)


def test_a_cross_with_a_list_is_found():
    random, rows = np.random.default_rng(0), 10_000
    cells, tags = random.integers(4, size=(rows, 2)), random.integers(6, size=(rows, 2))
    labels = random.random(rows) < 0.1 + 0.35 * ((tags + cells[:, 1:]) % 2).sum(1)
    items = np.uint32(tags.ravel() * 7919 + 1), np.zeros(2 * rows, np.uint16), np.ones(2 * rows, np.float32)
    batch, model = batch_of(cells, labels, Lists(np.arange(rows + 1) * 2, *items)), Model(schema_of(2, multi=("tags",)))
    model.learn(batch[:8000])
    assert "b:tags" in found(model)
    assert model.loss(batch[8000:]) < 0.85 * log_loss(labels.mean(), labels)


def test_a_cross_that_stops_paying_makes_way_for_one_that_starts_to(monkeypatch):
    monkeypatch.setattr(sample, "WINDOW", 20_000)
    model = Model(schema_of(6), auto_crosses=1)
    model.learn(parity(5000, [1, 4]))
    assert found(model) == ("b:e",)
    model.learn(parity(60_000, [0, 2]))
    assert found(model) == ("a:c",)


@pytest.mark.parametrize("options", [{}, {"learner": "all"}])
def test_saving_keeps_found_crosses_and_changes_no_later_bit(options):
    batch, unbroken = parity(6000, [0, 2, 5]), Model(schema_of(6), **options)
    unbroken.learn(batch[:1500])
    loaded = store.loads(store.dumps(unbroken))
    assert found(loaded) == found(unbroken) != ()
    assert loaded.learn(batch[1500:]).probabilities.tobytes() == unbroken.learn(batch[1500:]).probabilities.tobytes()


@pytest.mark.parametrize("shift", [-2.3, 1.2])
def test_a_frozen_model_follows_a_lasting_change_in_the_click_rate(shift):
    model, after = Model(), plain(60_000, seed=1, bias=-3 + shift)
    model.learn(plain(300_000, bias=-3))
    model.learn(after)
    assert model.predict(after).probabilities.mean() == pytest.approx(after.labels.mean(), rel=0.2)


def test_a_frozen_model_is_calibrated_once_a_burst_of_bots_is_over():
    model, bots = Model(bits=18), slice(100_000, 150_000, 5)
    batch, after = (plain(rows, seed=rows, sizes=(3, 12, 40, 40_000)) for rows in (160_000, 20_000))
    batch.hashes[bots, 3], batch.labels[bots] = 7, 1
    model.learn(batch)
    assert model.predict(after).probabilities.mean() == pytest.approx(after.labels.mean(), rel=0.15)


def test_a_tree_is_read_as_its_questions_say():
    random, trees = np.random.default_rng(0), boosting.Trees.empty(5)
    trees.columns[:] = random.integers(boosting.SUMMARIES + 8, size=trees.columns.shape)
    trees.thresholds[:], trees.leaves[:] = random.normal(size=(5, 6)), random.normal(size=(5, 64))
    logits, inputs = (random.standard_normal(shape, np.float32) for shape in (5000, (5000, 6)))
    numbers = random.normal(size=(5000, 2))
    numbers[::7] = np.nan
    trees.add(boosting.TreeInputs(logits, logits * 0, inputs, numbers), sums := np.zeros(5000, np.float32))
    ratios = inputs[:, 1::3]
    table = np.c_[
        logits, inputs.reshape(-1, 2, 3).sum(1), ratios.min(1).clip(None, 0), ratios.max(1).clip(0), inputs, numbers
    ]
    nodes = (table[:, trees.columns] > trees.thresholds) @ 2 ** np.arange(6)[::-1]
    np.testing.assert_allclose(sums, trees.leaves[np.arange(5), nodes].sum(1), atol=1e-5)


def test_trees_learn_what_no_sum_of_look_ups_can():
    """A row is clicked most where both of its values, of a thousand each, are good ones."""
    random, rows = np.random.default_rng(0), 60_000
    cells = random.integers(1000, size=(rows, 2))
    batch = batch_of(cells, random.random(rows) < np.where((cells % 2).all(1), 0.5, 0.1))
    boosted, plainly = (Model(schema_of(2), bits=18, learner=name) for name in ("all", "ftrl,adpredictor,ffm"))
    for model in boosted, plainly:
        model.learn(batch[:50_000])
    assert boosted.loss(batch[50_000:]) < 0.99 * plainly.loss(batch[50_000:])


def test_the_number_of_cores_changes_no_bit(monkeypatch):
    for module, name in (
        (algebra, "SIZE"),
        (cross_search, "CELLS"),
        (snapshot, "SLOTS"),
        (whole_model, "FEATURES"),
        (boosting, "ROWS"),
    ):
        monkeypatch.setattr(module, f"PARALLEL_{name}", 1)
    results = []
    for count in 1, 3:
        for module in cores, cross_search, whole_model:
            monkeypatch.setattr(module, "usable_cores", lambda count=count: count)
        model = Model(schema_of(6), learner="all,sgd,knn,constant", window=64)
        rows = parity(4000, [0, 2, 5])
        scores = [model.learn(rows[start : start + 50]) for start in range(0, len(rows), 50)]
        results.append((model.state(), [array.tobytes() for own in scores for array in own]))
    assert results[0] == results[1]


def test_each_level_of_a_tree_asks_its_best_question():
    random, rows, asked = np.random.default_rng(0), 1003, slice(300, 901)
    table = random.normal(size=(7, rows)).astype(np.float32)
    clicks = (random.random(rows) < 0.2 + 0.5 * (table[1] * table[2] > 0)).astype(np.float32)
    table[3, ::3] = np.nan
    outcomes = tree_growing.Outcomes(*np.pad([0 * clicks, clicks, 1 - clicks], ((0, 0), (0, 8))))
    questions = tree_growing.Questions(*(own[0] for own in tree_growing.random_questions(table, 1, 0)))
    columns, thresholds, leaves = (own[0] for own in boosting.Trees.empty(1))
    chosen, work = tree_growing.Questions(columns, thresholds), tree_growing.TreeWork.of(rows)
    tree_growing.grow(table, outcomes, (asked.start, asked.stop), questions, work, chosen, leaves)

    def gain(nodes):
        g, h = np.bincount(nodes[asked], clicks[asked] - 0.5), np.bincount(nodes[asked]) / 4
        return (g * g / (h + tree_growing.PENALTY * len(nodes[asked]) / rows)).sum()

    nodes = np.zeros(rows, int)
    for level in range(tree_growing.DEPTH):
        options = 2 * nodes + (table[questions.columns[level]] > questions.thresholds[level, :, None])
        nodes = 2 * nodes + (table[columns[level]] > thresholds[level])
        assert gain(nodes) == pytest.approx(max(map(gain, options)), rel=1e-5)
    g, h = np.bincount(nodes, clicks - 0.5, len(leaves)), np.bincount(nodes, minlength=len(leaves)) / 4
    assert leaves == pytest.approx(tree_growing.STEP * g / (h + tree_growing.PENALTY), abs=1e-6)
    assert outcomes.logits[:rows].tolist() == leaves[nodes].tolist()


def test_a_frozen_model_does_not_follow_the_luck_of_the_last_clicks():
    model, batch, errors = Model(), plain(1_500_000, bias=-5), []
    model.learn(batch[:1_000_000])
    for start in range(1_000_000, len(batch), 25_000):
        model.learn(batch[start : start + 25_000])
        errors.append(np.log(model.predict(batch[:20_000]).probabilities.mean() / batch.labels.mean()))
    assert np.sqrt(np.mean(np.square(errors))) < 0.025


def test_another_pass_leaves_the_head_and_the_statistics_alone():
    model, batch = Model(count="d"), plain(3000)
    model.learn(batch)
    before = model.state(), model.ensemble.members.core.table[:, 2:].copy()
    with model.another_pass():
        model.learn(batch)
    changed = {name for name, state in model.state().items() if state != before[0][name]}
    assert "learners.adpredictor.table" in changed
    assert not any(name.startswith(("features.counts", "training.sample", "learners.head.weights")) for name in changed)
    assert (model.ensemble.members.core.table[:, 2:] == before[1]).all()


def test_stating_a_default_of_ftrl_changes_nothing():
    assert Model(l1=0, alpha=0.1).state() == Model().state()
    assert Model(l1=1).learn(plain(300)).probabilities[-1] != Model().learn(plain(300)).probabilities[-1]


def test_heavy_first_rows_are_not_scored_at_one_half():
    random = np.random.default_rng(0)
    impressions = np.float32(random.integers(100_000, 500_000, 200))
    summed = replace(
        plain(200), labels=np.float32(random.poisson(impressions * 2e-4) / impressions), weights=impressions
    )
    clicked = np.float32(random.random(3000) < 0.5)
    sampled = replace(plain(3000), labels=clicked, weights=1e4 - 9999 * clicked)
    for batch, roles in (summed, {"impressions": "n"}), (sampled, {"negative_rate": 1e-4}):
        (model := Model(replace(PLAIN, **roles))).learn(batch)
        assert model.progressive.whole.metrics(model.base_rate)["ne"] < 1.05


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learners.head.weights", np.nan),
        ("learners.adpredictor.table", np.inf),
        ("learners.adpredictor.params", -1),
        ("learners.knn.totals", -1e9),
        ("training.crosses", 99),
        ("state.training.sample.tally", 1e9),
        ("state.training.sample.inputs", 0x7FC0),
        ("training.trees.columns", 999),
        ("state.training.snapshot.adpredictor.table:rows", 2**31),
        ("learners.head.passing_parts", 99),
        ("horizon.position", np.nan),
    ],
)
def test_state_that_is_out_of_range_is_a_model_error(name, value):
    model = Model(
        schema_of(6), **({"learner": "all"} if "trees" in name else {"learner": "adpredictor,knn", "window": 64})
    )
    model.learn(parity(1500, [1, 4]))
    arrays, state = model.arrays(), copy.deepcopy(model.state_arrays())
    (arrays | state)[name].flat[0] = value
    model.arrays, model.state_arrays = lambda: arrays, lambda: state
    with pytest.raises(ModelError, match="is damaged"):
        store.loads(store.dumps(model))
