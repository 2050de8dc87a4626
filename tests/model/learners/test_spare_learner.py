import numpy as np
import pytest

import onlinectr
from onlinectr.analysis.report.series import History
from onlinectr.analysis.report.summary_tables import sampling_note
from onlinectr.model.learners.head import schedule, spare_learner
from onlinectr.model.restoring import restored
from onlinectr.training.runs.inspector import describe
from tests.model.learners.made import Model, plain

LONG = 3000


@pytest.fixture(autouse=True)
def _soon_long(monkeypatch):
    monkeypatch.setattr(schedule, "LONG_LOG", LONG)


def test_a_spare_ftrl_has_no_share_and_is_measured_on_its_sample():
    model, rows = Model(), plain(100_000)
    scores = model.learn(rows)
    ftrl, adpredictor = scores.members
    assert model.ensemble.shares()["ftrl"] == 0
    assert np.isfinite([scores.probabilities, adpredictor]).all()
    assert np.isfinite(ftrl[:LONG]).all()
    assert np.isfinite(ftrl[50_000:]).mean() == pytest.approx(1 / spare_learner.STRIDE, rel=0.05)
    assert np.isfinite(model.predict(rows[:99]).members).all()

    whole, members = model.progressive.metrics(model.base_rate)
    assert members["ftrl"]["clicks"] == pytest.approx(whole["clicks"], rel=0.1)
    assert whole["ne"] < members["ftrl"]["ne"] < 1


def test_its_curve_is_against_the_constant_on_its_own_sample():
    model, rows = Model(), plain(400_000, bias=-4)
    history = History(model.ensemble.names, timed=False)
    history.add("progressive", rows, model.learn(rows))
    whole, ftrl, _ = history.losses(model.base_rate).curves["progressive"].ratios.T
    assert model.ensemble.strides()
    assert np.std(ftrl - whole) < 0.08  # it is twice that against the constant on all rows


@pytest.mark.parametrize("options", [{"learner": "ftrl,adpredictor"}, {"alpha": 0.05}, {"half_life": "5000"}])
def test_an_ftrl_that_is_asked_for_learns_every_row(options):
    assert np.isfinite(Model(**options).learn(plain(10_000)).members).all()


def test_it_gets_its_share_back_when_it_is_worth_it():
    model, rows = Model(), plain(30_000)
    model.learn(rows[:10_000])
    assert model.ensemble.strides() == {"ftrl": spare_learner.STRIDE}
    model.ensemble.head.centre[1] = 1  # a prior that the rows can't outweigh
    model.ensemble.trainer.precisions[1] = 1e6
    assert np.isfinite(model.learn(rows[10_000:]).members[:, -1000:]).all()
    assert model.ensemble.shares()["ftrl"] > 0.5


def test_batches_and_checkpoints_do_not_change_the_sample():
    whole, cut, rows = Model(), Model(), plain(40_000)
    whole.learn(rows)
    for start in range(0, len(rows), 3999):
        cut.learn(rows[start : start + 3999])
        cut = restored(cut.layout, cut.schema, cut.options, cut.arrays() | cut.state_arrays())
    assert Model.state(cut) == whole.state()


def test_single_rows_do_not_change_the_sample(monkeypatch):
    monkeypatch.setattr(spare_learner, "MIN_SHARE", 1)
    batch = plain(6000)
    pairs = zip(batch.hashes.tolist(), batch.labels.tolist(), strict=True)
    rows = [{"a": f"v{a}", "b": f"v{b}", "click": int(label)} for (a, b, _, _), label in pairs]
    singly, together = onlinectr.fit(rows[:2000], bits=12), onlinectr.fit(rows[:2000], bits=12)
    assert list(map(singly.learn_one, rows[2000:])) == together.learn(rows[2000:]).tolist()
    summary = singly._online.loop.summary()
    assert summary["learners"] == together._online.loop.summary()["learners"]
    assert summary["learners"]["ftrl"]["weight"] == 0
    assert "one row in 16" in sampling_note(summary)


def test_its_metrics_are_called_estimates_without_the_training_state():
    model = Model()
    scored = np.isfinite(model.learn(plain(20_000)).members[0]).sum()
    loaded = restored(model.layout, model.schema, model.options, model.arrays())
    assert f"ftrl are estimates, from {scored:,} rows" in sampling_note(describe(loaded))
