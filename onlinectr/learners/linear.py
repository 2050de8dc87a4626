"""What the linear learners share: a table with two numbers for each slot and setting, and the way to their kernels."""

from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast, blank, zeros
from onlinectr.learners.curves import SIGMOID, curve
from onlinectr.learners.maths import LIMIT, bearable
from onlinectr.native.jit import Compiled, inline
from onlinectr.native.pairs import as_pairs, prefetch_slots, stride
from onlinectr.native.vectors import LANES, Vector, lane, splat, store

AHEAD = 6  # rows
KEPT = 4 * LANES  # the room that `score` has, for each vector of features, to keep numbers for the update

# A sum of squared gradients covers a feature's last four million rows or so. With any more, steps would get so small
# that a non-click's would vanish in float32.
RETAINED = 1 - 2.0**-22

Lesson = tuple[Vector, Vector]  # what `forecast` hands to `update`: the loss's slope, and a measure of its curvature


def lanes(columns: Sequence[Array]) -> Array:
    """A vector for each of some numbers that are given by setting."""
    return np.array([np.resize(column, LANES) for column in columns], np.float32)


class PairLearner:
    """1, 2, 4 or 8 settings side by side. A subclass sets `state`, the tuple that its two kernels take."""

    state: tuple

    def __init__(self, settings: int, features: Features, learn: Compiled, predict: Compiled) -> None:
        self.settings = settings
        self.kernels = learn, predict
        self.table = zeros(features.slots, 2 * settings)
        self.pairs = as_pairs(self.table)
        self.scale = np.ones(1, np.float32)  # of the table: see `fading.py`

    def learn(self, examples: Examples) -> Forecast:
        return self.run(self.kernels[0], examples)

    def predict(self, examples: Examples) -> Forecast:
        return self.run(self.kernels[1], examples)

    def run(self, kernel: Compiled, examples: Examples) -> Forecast:
        forecast = blank(examples, self.settings)
        kernel(self.state, examples, self.scratch(examples.longest), forecast)
        return forecast

    def scratch(self, longest: int) -> Array:
        return zeros(longest * self.settings // LANES * KEPT)

    def arrays(self) -> dict[str, Array]:
        return {"table": self.table, "scale": self.scale}

    def numbers(self, slots: Array) -> tuple[Array, Array]:
        """The first and second numbers of some slots, by setting, as they stand after fading."""
        both = self.table[slots] / self.scale
        return both[:, : self.settings], both[:, self.settings :]


@inline
def look_ahead(table: Array, examples: Examples, r: int) -> None:
    slots = row(examples, min(r + AHEAD, len(examples.sizes) - 1))[0]
    for j in range(0, len(slots), stride(table)):
        prefetch_slots(table, slots, j)


@inline
def record(out: Forecast, r: int, logit: Vector, doubt: Vector) -> None:
    store(out.logits, r * out.logits.shape[1], logit)
    out.doubt[r] = lane(doubt, 0)


@inline
def logistic_lesson(table: Array, examples: Examples, r: int, logit: Vector, reach: Vector, boost: float) -> Lesson:
    """The sum of the gradients of the impressions that a row stands for, and the sum of their squares."""
    y, weight, p = examples.labels[r], examples.weights[r], curve(table, SIGMOID, LIMIT, logit)
    c = boost * (bearable(weight, y, p, reach) if weight > 1 else splat(weight))
    g, share = c * (p - y), splat(y)
    return g, g * ((p - y) * boost) + c * boost * share * (1 - share)
