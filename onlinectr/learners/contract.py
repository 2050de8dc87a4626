"""What every learner does.

A learner's module has `build(options: Learning, features: Features) -> Learner`, and a line in `table.py`.
"""

import math
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.native.vectors import LANES

CACHE_LINE = 64


class Forecast(NamedTuple):
    logits: Array  # float32 [rows, settings], finite
    doubt: Array  # float32 [rows]: the variance of the first setting's logit; 0 from a learner that has no idea


class Learner(Protocol):
    """Runs one or more settings of an algorithm side by side.

    A row's label never moves its own forecast, a row of weight 0 changes nothing, and how rows are cut into batches
    makes no difference to any bit.
    """

    settings: int

    def learn(self, examples: Examples) -> Forecast:
        """Forecast each row, then learn from it."""

    def predict(self, examples: Examples) -> Forecast:
        """Forecast each row and change nothing, so that threads may share the learner."""

    def arrays(self) -> dict[str, Array]:
        """All state, live: to copy into these arrays is to load. An untouched slot of a table is all zeros."""


@runtime_checkable
class Linear(Protocol):
    """A learner whose logit is a sum over the features."""

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        """Each feature's term of the logit, and that term's variance: two of float32 [len(examples.slots), settings].

        A row's terms add up to what `predict` gives. The bias takes the row's base.
        """


def zeros(*shape: int) -> Array:
    """A float32 table that starts on a cache line, and takes memory only as it is touched."""
    size = math.prod(shape) * 4
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(np.float32).reshape(shape)


def blank(examples: Examples, settings: int) -> Forecast:
    """Room for a forecast. A kernel may store a whole vector at any row's logits, if it goes through rows in order."""
    logits = np.empty(examples.rows * settings + LANES, np.float32)[:-LANES].reshape(examples.rows, settings)
    return Forecast(logits, np.zeros(examples.rows, np.float32))
