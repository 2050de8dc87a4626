"""Rows as the learners read them."""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline
from onlinectr.native.vectors import window


class Examples(NamedTuple):
    """Each row is a run of features: the bias, one for each fixed field, then the items of its lists.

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
    bases: Array  # float32 [rows]: the logit of the click rate early in the log, from which a learner may start
    boosts: Array  # float32 [rows]: what later rows count for against old ones; 1 without a half-life (`fading.py`)

    @property
    def rows(self) -> int:
        return len(self.sizes)

    def spelled_out(self) -> tuple[Array, Array, Array]:
        """The row, value and field of each of `slots`, padding included."""
        owners = np.repeat(np.arange(self.rows), np.diff(self.starts, append=len(self.slots)))
        return owners, np.resize(self.values, len(self.slots)), np.resize(self.fields, len(self.slots))


@inline
def row(examples: Examples, r: int) -> tuple[Array, Array, Array]:
    """The slots, values and fields of one row. The padding lies just past their ends."""
    start, size = examples.starts[r], examples.sizes[r]
    shared = start * examples.step
    return (
        window(examples.slots, start, size),
        window(examples.values, shared, size),
        window(examples.fields, shared, size),
    )
