import numpy as np
import pytest
from sklearn import metrics

from onlinectr.model.scorecard import Tally


def draw(rate, rows=200_000, spread=0.8):
    random = np.random.default_rng(0)
    p = 1 / (1 + np.exp(-random.normal(np.log(rate / (1 - rate)), spread, rows)))
    return p.astype("f4"), (random.random(rows) < p).astype("f4"), np.ones(rows, "f4")


def tally_of(p, y, w):
    tally = Tally()
    tally.add(p, y, w)
    return tally


@pytest.mark.parametrize(("rate", "spread"), [(0.001, 0.8), (0.001, 0.02), (0.17, 0.8), (0.6, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_figures_agree_with_scikit_learn(rate, spread, weighted):
    p, y, w = draw(rate, spread=spread)
    if weighted:
        w = np.random.default_rng(1).integers(0, 4, len(y)).astype("f4")
    figures = tally_of(p, y, w).metrics(rate)
    p, w = p.astype(float), w.astype(float)
    loss = metrics.log_loss(y, p, sample_weight=w)
    assert figures["logloss"] == pytest.approx(loss, rel=1e-9)
    assert figures["ne"] == pytest.approx(loss / metrics.log_loss(y, np.full(len(y), rate), sample_weight=w))
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(y, p, sample_weight=w), abs=0.001)
    assert figures["brier"] == pytest.approx(metrics.brier_score_loss(y, p, sample_weight=w))
    assert figures["calibration"] == pytest.approx((p * w).sum() / (y * w).sum())
    assert figures["clicks"] == (y * w).sum()


def test_ece_is_over_tenths_of_the_rows():
    p, y, w = draw(0.1)
    p = p / 2
    tenths = np.array_split(p.argsort(), 10)
    exact = sum(abs(p[rows].sum(dtype=float) - y[rows].sum()) for rows in tenths) / len(p)
    assert tally_of(p, y, w).metrics(0.1)["ece"] == pytest.approx(exact, rel=0.01)


def test_an_aggregated_row_counts_as_its_impressions():
    one = tally_of(np.float32([0.2, 0.6]), np.float32([0.25, 0.5]), np.float32([4, 2])).metrics(0.3)
    many = tally_of(np.float32([0.2] * 4 + [0.6] * 2), np.float32([1, 0, 0, 0, 1, 0]), np.ones(6, "f4")).metrics(0.3)
    assert one | {"rows": 6} == pytest.approx(many)


def test_batch_size_moves_no_bit():
    p, y, w = draw(0.17, 5000)
    pieces = Tally()
    for start in range(0, 5000, 37):
        pieces.add(*(column[start : start + 37] for column in (p, y, w)))
    assert pieces.metrics(0.17) == tally_of(p, y, w).metrics(0.17)


def test_figures_without_clicks_are_undefined():
    figures = tally_of(np.float32([0.2, 0.3]), np.zeros(2, "f4"), np.ones(2, "f4")).metrics(0.1)
    assert figures["auc"] is figures["calibration"] is None
    assert Tally().metrics(0.1)["logloss"] is None
