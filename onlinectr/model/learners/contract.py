"""The interface of a learner, and helpers for its arrays.

A new learner is a module with a class or function that takes `(options: Learning, features: Features)` and returns a
`Learner`, and a line in `members.LEARNERS`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.transform import Entry
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES

CACHE_LINE = 64


class Prediction(NamedTuple):
    logits: Array  # float32 [rows, settings], finite
    variance: Array  # float32 [rows]: of the first setting's logit; 0 from a learner that doesn't estimate it


class Learner(Protocol):
    """Runs one or more settings of an algorithm (sets of hyperparameters) side by side.

    A row's label never moves its own prediction, a row of weight 0 changes nothing, and how rows are cut into batches
    makes no difference to any bit. All that depends on the rows' contents goes through `run` (`native/replay.py`).
    """

    settings: int

    def learn(self, examples: Examples, run: Run = call) -> Prediction:
        """Predict each row, then learn from it."""

    def predict(self, examples: Examples, run: Run = call) -> Prediction:
        """Predict each row and change nothing, so that threads may share the learner."""

    def arrays(self) -> dict[str, Array]:
        """The live state, by tensor name in the model file, which loading copies into. An unused slot is all zeros."""


@runtime_checkable
class Linear(Protocol):
    """A learner whose logit is a sum over the features."""

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        """Each feature's term of the logit, and that term's variance: two of float32 [len(examples.slots), settings].

        A row's terms add up to what `predict` gives. The bias's term includes the prior logit.
        """

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        """Each setting's entry in the `members` of `export`'s JSON, as docs/export.md describes it."""


def copy_arrays(new: Learner, old: Learner, *but: str) -> None:
    """Hand on a learner's state when the model's fields change. One with state for each field defines `inherit`."""
    learned = old.arrays()
    for name, array in new.arrays().items():
        if name not in but:
            array[...] = learned[name]


def zeros(*shape: int) -> Array:
    """A float32 table that starts on a cache line, and takes memory only as it is touched."""
    size = math.prod(shape) * 4
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(np.float32).reshape(shape)


def random_words(count: int, first: int) -> Array:
    """Fixed uint64 numbers. Unlike a random generator's, they can't change with numpy's version."""
    words = np.arange(first, first + count, dtype=np.uint64)
    for _ in range(3):
        words = (words ^ words >> 31) * 0x9E3779B97F4A7C15
    return words


@kernel
def mark_touched(table: Array, touched: Array) -> None:
    words, width = table.reshape(table.size), table.shape[1]
    for slot in range(len(table)):
        bits = np.uint32(0)
        for word in range(width):
            bits |= words[np.uint64(slot * width + word)]
        touched[slot] = bits != 0


def touched_slots(table: Array) -> Array:
    """A mask of a table's rows that aren't all zeros."""
    touched = np.empty(len(table), bool)
    mark_touched(table.view(np.uint32), touched)
    return touched


def empty_prediction(examples: Examples, settings: int) -> Prediction:
    """Output arrays, padded so that a kernel that goes through the rows in order may store a whole vector at each."""
    logits = np.empty(examples.rows * settings + LANES, np.float32)[:-LANES].reshape(examples.rows, settings)
    return Prediction(logits, np.zeros(examples.rows, np.float32))
