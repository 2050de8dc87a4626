"""Log loss over a run, for the model and each of its members, in a bounded number of windows of equal rows."""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.scorecard import added_loss
from onlinectr.native.jit import kernel

WINDOWS = 128  # when all are full, neighbours merge
WINDOW_SUMS = np.dtype([(name, "f8") for name in ("weight", "clicks", "loss", "product")])  # see `added_loss`
EMPTY = 0, 0, 0, 1


class Windows(NamedTuple):
    edges: Array  # [windows + 1]: how many rows lie before each edge
    times: Array  # [windows + 1]: the time of the row at each edge
    weights: Array  # [windows, series]: of the rows that each series has scored
    clicks: Array  # [windows, series]
    losses: Array  # [windows, series]: sums, not means


@kernel
def add_rows(
    sums: Array, probabilities: Array, members: Array, labels: Array, weights: Array, start: int, stop: int
) -> None:
    """`sums` has a row for the model, then one for each learner that is plotted."""
    for series in range(len(sums)):
        own = members[series - 1] if series else probabilities
        total = sums[series]
        weight, clicks, loss, product = total.weight, total.clicks, total.loss, total.product  # kept in registers
        for row in range(np.uint64(start), np.uint64(stop)):
            y, c = np.float64(labels[row]), np.float64(weights[row])
            if math.isnan(own[row]):  # a learner that runs on a sample has left it out
                continue
            weight += c
            clicks += c * y
            loss, product = added_loss(loss, product, np.float64(own[row]), y, c)
        total.weight, total.clicks, total.loss, total.product = weight, clicks, loss, product


class Timeline:
    def __init__(self, series: int) -> None:
        self.sums = np.empty((WINDOWS, series), WINDOW_SUMS)
        self.sums[:] = EMPTY
        self.times = np.full(WINDOWS, math.nan)  # of each window's first row
        self.latest = math.nan
        self.rows = 0
        self.width = 4  # rows in each window

    def add(self, batch: Batch, probabilities: Array, members: Array) -> None:
        start = 0
        while start < len(batch):
            if self.rows == WINDOWS * self.width:
                self.sums[: WINDOWS // 2] = self.merged(np.arange(0, WINDOWS, 2))
                self.sums[WINDOWS // 2 :] = EMPTY
                self.times[: WINDOWS // 2] = self.times[::2]
                self.width *= 2
            window, filled = divmod(self.rows, self.width)
            if not filled:
                self.times[window] = batch.times[start]
            stop = min(start + self.width - filled, len(batch))
            add_rows(self.sums[window], probabilities, members, batch.labels, batch.weights, start, stop)
            self.rows += stop - start
            self.latest = batch.times[stop - 1]
            start = stop

    def merged(self, firsts: Array) -> Array:
        """The sums from each of `firsts` to the next, with all of the loss in `loss`."""
        merged = np.empty((len(firsts), self.sums.shape[1]), WINDOW_SUMS)
        merged["weight"] = np.add.reduceat(self.sums["weight"], firsts)
        merged["clicks"] = np.add.reduceat(self.sums["clicks"], firsts)
        merged["loss"] = np.add.reduceat(self.sums["loss"] - np.log(self.sums["product"]), firsts)
        merged["product"] = 1
        return merged

    def windows(self, most: int) -> Windows:
        """At most so many windows, of about equal rows."""
        full = max(self.rows // self.width, 1)
        firsts = np.unique(np.arange(most) * full // most)
        sums = self.merged(firsts)
        edges = np.append(firsts * self.width, self.rows)
        times = np.append(self.times[firsts], self.latest)
        return Windows(edges, times, sums["weight"], sums["clicks"], sums["loss"])
