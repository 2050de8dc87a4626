"""What the linear learners share: a table with two numbers for each slot and setting, and parts of their kernels."""

from collections.abc import Iterator, Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples, row_ahead
from onlinectr.model.features.pipeline import Features
from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import Prediction, empty_prediction, touched_slots, zeros
from onlinectr.model.learners.maths import LIMIT, SIGMOID, capped_weight, interpolate
from onlinectr.native.jit import Compiled, inline
from onlinectr.native.pairs import as_pairs, prefetch_slots, stride
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES, Vector, lane, splat, store

AHEAD = 6  # rows
SCRATCH = 4 * LANES  # floats in which `score` saves numbers for `update`, for each vector of features

# A sum of squared gradients covers a feature's last four million rows or so. With any more, steps would get so small
# that a non-click's would vanish in float32.
RETAINED = 1 - 2.0**-22

Gradient = tuple[Vector, Vector]  # of a row's loss in its logit, and a measure of the loss's curvature


def lanes(columns: Sequence[Array]) -> Array:
    """Each hyperparameter's values by setting, repeated to fill a vector."""
    return np.array([np.resize(column, LANES) for column in columns], np.float32)


class TableLearner:
    """1, 2, 4 or 8 settings side by side. A subclass sets `state`, the tuple that its two kernels take."""

    state: tuple

    def __init__(self, settings: int, features: Features, learn: Compiled, predict: Compiled) -> None:
        self.settings = settings
        self.kernels = learn, predict
        self.table = zeros(features.slots, 2 * settings)
        self.pairs = as_pairs(self.table)
        self.scale = np.ones(1, np.float32)  # of the table: see `decay.py`

    def learn(self, examples: Examples, run: Run = call) -> Prediction:
        return self.apply(self.kernels[0], examples, run)

    def predict(self, examples: Examples, run: Run = call) -> Prediction:
        return self.apply(self.kernels[1], examples, run)

    def apply(self, kernel: Compiled, examples: Examples, run: Run) -> Prediction:
        prediction = empty_prediction(examples, self.settings)
        run(kernel, self.state, examples, self.scratch(examples.longest), prediction)
        return prediction

    def scratch(self, longest: int) -> Array:
        return zeros(longest * self.settings // LANES * SCRATCH)

    def arrays(self) -> dict[str, Array]:
        return {"table": self.table, "scale": self.scale}

    def numbers(self, slots: Array) -> tuple[Array, Array]:
        """The first and second numbers of some slots, by setting, with decay applied."""
        both = self.table[slots] / self.scale
        return both[:, : self.settings], both[:, self.settings :]

    def shift(self, changes: Array) -> None:
        """Add about this much to each setting's logits, through the bias."""
        raise NotImplementedError

    def used_slots(self) -> Array:
        """The hashed slots that hold anything: the bias and the padding come after them."""
        return np.flatnonzero(touched_slots(self.table)[:-2])


class Logistic(TableLearner):
    """Logistic regression: logit = sum w x, plus the prior logit for the settings whose `add_prior` is 1."""

    add_prior: Array | float = 1.0

    def weights(self, slots: Array) -> tuple[Array, Array]:
        """The weights of some slots, and their learning rates, which stand in for variances: [slots, settings]."""
        raise NotImplementedError

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        (weights, rates), x = self.weights(examples.slots), examples.expanded()[1][:, None]
        weights[examples.starts] += examples.prior_logits[:, None] * self.add_prior
        return weights * x, rates * x * x

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        slots, biases = self.used_slots(), self.weights(np.array([-2]))[0][0] + prior_logit * self.add_prior
        for bias, own in zip(biases, self.weights(slots)[0].T, strict=True):
            yield {"link": "logistic", "bias": bias, "slots": slots[own != 0], "weights": own[own != 0]}


@inline
def prefetch_row(table: Array, examples: Examples, r: int) -> None:
    slots = row_ahead(examples, r, AHEAD)[0]
    for j in range(0, len(slots), stride(table)):
        prefetch_slots(table, slots, j)


@inline
def record(out: Prediction, r: int, logit: Vector, variance: Vector) -> None:
    store(out.logits, r * out.logits.shape[1], logit)
    out.variance[r] = lane(variance, 0)


@inline
def gradient(table: Array, examples: Examples, r: int, logit: Vector, sensitivity: Vector, scale: float) -> Gradient:
    """The sum of the gradients of the impressions that a row stands for, and the sum of their squares."""
    y, weight, p = examples.labels[r], examples.weights[r], interpolate(table, SIGMOID, LIMIT, logit)
    c = scale * (capped_weight(weight, y, p, sensitivity) if weight > 1 else splat(weight))
    g, share = c * (p - y), splat(y)
    return g, g * ((p - y) * scale) + c * scale * share * (1 - share)
