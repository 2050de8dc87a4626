"""Log loss, AUC, Brier score and calibration of a stream of predictions, in constant memory.

Ranks come from a histogram whose bins are the leading bits of a float32, so each is at most 0.2% wide however small the
probability. Above a half, the bins are those of 1 - p, mirrored.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.native.jit import I64, inline, kernel
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import prefetch

Metrics = dict[str, Any]

METRICS = ("logloss", "ne", "auc", "brier", "ece", "calibration")
DROPPED_BITS = 14
LEAST = int(np.float32(2.0**-30).view(np.uint32)) >> DROPPED_BITS
HALF = (int(np.float32(0.5).view(np.uint32)) >> DROPPED_BITS) - LEAST
AHEAD = 16  # rows to prefetch by
NO_STRIDES: Mapping[str, int] = {}
WEIGHT, CLICKS, PREDICTED = range(3)  # the columns of the histogram
ROWS, LOSS, SQUARES, PRODUCT = range(4)  # the running sums


@inline
def bin_of(p: np.float32) -> np.uint64:
    nearer = np.float32(min(p, np.float32(1) - p))
    rank = max(I64(nearer.view(np.uint32) >> DROPPED_BITS) - LEAST, 0)
    return np.uint64(rank if p <= 0.5 else 2 * HALF - rank)


@kernel
def add_rows(bins: Array, sums: Array, probabilities: Array, labels: Array, weights: Array, stride: int) -> None:
    loss, squares, product = sums[LOSS], sums[SQUARES], sums[PRODUCT]
    scored = 0
    for row in range(len(labels)):
        p, y, c = np.float64(probabilities[row]), np.float64(labels[row]), np.float64(weights[row]) * stride
        if math.isnan(p):
            continue
        scored += 1
        prefetch(bins, bins.shape[1] * I64(bin_of(probabilities[min(row + AHEAD, len(labels) - 1)])))
        at = bin_of(probabilities[row])
        bins[at, WEIGHT] += c
        bins[at, CLICKS] += c * y
        bins[at, PREDICTED] += c * p
        squares += c * (p * (p - 2 * y) + y)
        loss, product = added_loss(loss, product, p, y, c)
    sums[LOSS], sums[SQUARES], sums[PRODUCT] = loss, squares, product
    sums[ROWS] += scored


@kernel
def add_confusion(matrix: Array, probabilities: Array, labels: Array, weights: Array, threshold: float) -> None:
    for row in range(len(labels)):
        predicted, clicks = np.uint64(probabilities[row] > threshold), np.float64(labels[row]) * weights[row]
        matrix[0, predicted] += weights[row] - clicks
        matrix[1, predicted] += clicks


def count(value: float) -> int | float:
    """A weighted count, as an integer if it is one to within float32 precision."""
    return round(value) if abs(value - round(value)) <= 1e-7 * value else float(value)


def constant_loss(rate: float, clicks: float, weight: float) -> float | None:
    """The log loss of always guessing `rate`."""
    if not (0 < rate < 1 and weight):
        return None
    return -(clicks * math.log(rate) + (weight - clicks) * math.log1p(-rate)) / weight


class Tally:
    """The histogram and running sums from which the metrics of one series of predictions are computed."""

    def __init__(self) -> None:
        self.bins = np.zeros((2 * HALF + 1, 3))
        self.sums = np.array([0.0, 0.0, 0.0, 1.0])

    def add(self, probabilities: Array, labels: Array, weights: Array, *, run: Run = call, stride: int = 1) -> None:
        """If only one row in `stride` has a prediction, it stands for the others, whose probabilities are NaN."""
        run(add_rows, self.bins, self.sums, probabilities, labels, weights, stride)

    @property
    def rows(self) -> int:
        return int(self.sums[ROWS])

    @property
    def weight(self) -> float:
        return float(self.bins[:, WEIGHT].sum())

    @property
    def clicks(self) -> float:
        return float(self.bins[:, CLICKS].sum())

    @property
    def rate(self) -> float:
        return self.clicks / (self.weight or math.nan)

    @property
    def loss(self) -> float:
        """The sum, not the mean."""
        return float(self.sums[LOSS] - math.log(self.sums[PRODUCT]))

    def auc(self) -> float | None:
        clicks = self.bins[:, CLICKS]
        others = self.bins[:, WEIGHT] - clicks
        pairs = clicks.sum() * others.sum()
        return float((clicks * (others.cumsum() - others / 2)).sum() / pairs) if pairs else None

    def groups(self, number: int = 10) -> Array:
        """The histogram merged into at most `number` groups of about equal weight, from the least likely up."""
        used = self.bins[self.bins[:, WEIGHT] > 0]
        middles = used[:, WEIGHT].cumsum() - used[:, WEIGHT] / 2
        _, firsts = np.unique((middles * number / self.weight).astype(int), return_index=True)
        return np.add.reduceat(used, firsts)

    def metrics(self, base_rate: float) -> Metrics:
        """The summary's metrics, with None for any that is undefined. `base_rate` is the training rows' click rate."""
        weight, clicks = self.weight, self.clicks
        metrics: Metrics = {"rows": self.rows, "clicks": count(clicks)}
        if not weight:
            return metrics | dict.fromkeys(METRICS)
        baseline, groups = constant_loss(base_rate, clicks, weight), self.groups()
        return metrics | {
            "logloss": self.loss / weight,
            "ne": baseline and self.loss / weight / baseline,
            "auc": self.auc(),
            "brier": float(self.sums[SQUARES] / weight),
            "ece": float(abs(groups[:, PREDICTED] - groups[:, CLICKS]).sum() / weight),
            "calibration": float(groups[:, PREDICTED].sum() / clicks) if clicks else None,
        }


class Scorecard:
    """A tally for the model (`whole`) and one for each learner in it. A single learner shares the model's."""

    def __init__(self, names: Sequence[str]) -> None:
        self.whole = Tally()
        self.members = {name: Tally() if len(names) > 1 else self.whole for name in names}

    def add(
        self,
        batch: Batch,
        probabilities: Array,
        members: Array,
        run: Run = call,
        strides: Mapping[str, int] = NO_STRIDES,
    ) -> None:
        self.whole.add(probabilities, batch.labels, batch.weights, run=run)
        if len(self.members) > 1:
            for (name, tally), own in zip(self.members.items(), members, strict=True):
                tally.add(own, batch.labels, batch.weights, run=run, stride=strides.get(name, 1))

    def metrics(self, base_rate: float) -> tuple[Metrics, dict[str, Metrics]]:
        """The model's metrics, and each member's."""
        return self.whole.metrics(base_rate), {name: own.metrics(base_rate) for name, own in self.members.items()}

    def validate(self) -> None:
        """Raises a ValueError if loaded tallies can't be right."""
        for tally in (self.whole, *self.members.values()):
            if not (tally.bins.min() >= 0 and np.isfinite(tally.bins.max()) and np.isfinite(tally.sums).all()):
                raise ValueError("its progressive metrics are out of range")

    def arrays(self) -> dict[str, Array]:
        tallies = {"whole": self.whole} | (self.members if len(self.members) > 1 else {})
        bins = {f"{name}.bins": tally.bins for name, tally in tallies.items()}
        return bins | {f"{name}.sums": tally.sums for name, tally in tallies.items()}


@inline
def added_loss(loss: float, product: float, p: float, y: float, c: float) -> tuple[float, float]:
    """Add a row with prediction p, label y and weight c. The total log loss is `loss - log(product)`."""
    if c == 1 and y * (1 - y) == 0:
        product *= abs(1 - y - p)  # one logarithm then serves hundreds of rows
        if product < 1e-200:
            return loss - math.log(product), 1.0
        return loss, product
    return loss - c * (y * math.log(p) + (1 - y) * math.log(1 - p)), product
