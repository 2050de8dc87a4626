"""Rows as the learners read them."""

from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.clock import Timing
from onlinectr.native.jit import I64, inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, window

SAMPLED_ROWS = 64  # that a sample takes together, so that their slots can be prefetched


class FieldFeatures(NamedTuple):
    """The features that one field gives some rows."""

    rows: Array
    slots: Array
    values: Array


class Examples(NamedTuple):
    """Each row is a run of features: the bias, one for each fixed field, the items of its lists, then found crosses.

    A feature has a slot, a value and a field. The slot is the low bits of its hash; the bias has slot 2^bits to itself.
    Each run is padded to whole vectors with features of value 0 in slot 2^bits + 1, so kernels need no loop for a
    remainder. Kernels take this tuple whole, and read a row through `row`.
    """

    starts: Array  # int64 [rows]
    sizes: Array  # int64 [rows]: without the padding
    slots: Array  # uint32
    values: Array  # float32
    fields: Array  # uint16: an index into `Features.names`
    step: int  # 0 where all rows share the first row's values and fields, else 1
    longest: int  # no run is longer, padding included
    numbers: Array  # float64 [rows, Schema.numeric]: as they were read, NaN where missing
    labels: Array  # float32 [rows]: a share of clicks
    weights: Array  # float32 [rows]
    prior_logits: Array  # float32 [rows]: the logit of the click rate early in the log (`prior.py`)
    scales: Array  # float32 [rows]: the factor on each row's update; 1 without a half-life (`decay.py`)
    timing: Timing  # it has no rows in a model without a head

    @property
    def rows(self) -> int:
        return len(self.sizes)

    def frozen(self) -> "Examples":
        """The same rows with weight 0, from which nothing is learned."""
        return self._replace(weights=np.zeros_like(self.weights))

    def expanded(self) -> tuple[Array, Array, Array]:
        """The row, value and field of each of `slots`, padding included."""
        rows = np.repeat(np.arange(self.rows), np.diff(self.starts, append=len(self.slots)))
        return rows, np.resize(self.values, len(self.slots)), np.resize(self.fields, len(self.slots))

    def of_field(self, field: int) -> FieldFeatures:
        places = np.flatnonzero((self.fields == field) & (self.values != 0))
        if not self.step:
            values = self.values[places].repeat(self.rows)
            return FieldFeatures(np.arange(self.rows), self.slots[self.starts + places], values)
        rows = np.searchsorted(self.starts, places, "right") - 1
        return FieldFeatures(rows, self.slots[places], self.values[places])


def padded(size: Any) -> Any:
    return -(-size // LANES) * LANES


def ragged_layout(sizes: Array) -> tuple[Array, int, int]:
    """For rows of these sizes: their starts, their total length and the greatest, with padding."""
    ends = np.cumsum(lengths := padded(sizes))
    return ends - lengths, int(ends.max(initial=0)), int(lengths.max(initial=LANES))


def sampled(examples: Examples, position: Array, stride: int, run: Run) -> Examples:
    """All but one row in `stride` lose their features. `position[0]` is the number of rows that were learned before."""
    sizes = np.empty_like(examples.sizes)
    run(sample_sizes, examples, position, stride, sizes)
    return examples._replace(sizes=sizes)


@kernel
def sample_sizes(examples: Examples, position: Array, stride: int, sizes: Array) -> None:
    period = stride * SAMPLED_ROWS
    phase = I64(position[0]) % period
    for r in range(len(sizes)):
        sizes[r] = examples.sizes[r] if phase < SAMPLED_ROWS else 0
        phase += examples.weights[r] > 0
        phase = phase if phase < period else 0


@inline
def row(examples: Examples, r: int) -> tuple[Array, Array, Array]:
    """The slots, values and fields of one row. The padding lies just past their ends."""
    start, size = examples.starts[r], examples.sizes[r]
    shared = start * examples.step
    slots = window(examples.slots, start, size)
    return slots, window(examples.values, shared, size), window(examples.fields, shared, size)


@inline
def row_ahead(examples: Examples, r: int, ahead: int) -> tuple[Array, Array, Array]:
    """A later row, to prefetch."""
    return row(examples, min(r + ahead, len(examples.sizes) - 1))
