"""Log loss over a run, for the model and each of its members, in a bounded number of windows of equal rows."""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.scorecard import added_loss
from onlinectr.native.jit import kernel

WINDOWS = 128  # when all are full, neighbours merge
WEIGHT, CLICKS, LOSS, PRODUCT = range(4)


class Windows(NamedTuple):
    edges: Array  # [windows + 1]: how many rows lie before each edge
    times: Array  # [windows + 1]: the time of the row at each edge
    weights: Array  # [windows]
    clicks: Array  # [windows]
    losses: Array  # [windows, series]: sums, not means


@kernel
def add_rows(
    sums: Array, probabilities: Array, members: Array, labels: Array, weights: Array, start: int, stop: int
) -> None:
    """`sums` has a row for the model, then one for each learner that is plotted."""
    for series in range(len(sums)):
        own = members[series - 1] if series else probabilities
        weight, clicks = sums[series, WEIGHT], sums[series, CLICKS]
        loss, product = sums[series, LOSS], sums[series, PRODUCT]
        for row in range(np.uint64(start), np.uint64(stop)):
            y, c = np.float64(labels[row]), np.float64(weights[row])
            weight, clicks = weight + c, clicks + c * y
            loss, product = added_loss(loss, product, np.float64(own[row]), y, c)
        sums[series, WEIGHT], sums[series, CLICKS] = weight, clicks
        sums[series, LOSS], sums[series, PRODUCT] = loss, product


class Timeline:
    def __init__(self, series: int) -> None:
        self.sums = np.zeros((WINDOWS, series, 4))
        self.sums[..., PRODUCT] = 1
        self.times = np.full(WINDOWS, math.nan)  # of each window's first row
        self.latest = math.nan
        self.rows, self.width = 0, 4

    def add(self, batch: Batch, probabilities: Array, members: Array) -> None:
        start = 0
        while start < len(batch):
            if self.rows == WINDOWS * self.width:
                self.sums[: WINDOWS // 2] = self.merged(np.arange(0, WINDOWS, 2))
                self.sums[WINDOWS // 2 :] = 0, 0, 0, 1
                self.times[: WINDOWS // 2] = self.times[::2]
                self.width *= 2
            window, filled = divmod(self.rows, self.width)
            if not filled:
                self.times[window] = batch.times[start]
            stop = min(start + self.width - filled, len(batch))
            add_rows(self.sums[window], probabilities, members, batch.labels, batch.weights, start, stop)
            self.rows, self.latest, start = self.rows + stop - start, batch.times[stop - 1], stop

    def merged(self, firsts: Array) -> Array:
        """The sums from each of `firsts` to the next, with PRODUCT folded into LOSS."""
        sums = self.sums.copy()
        sums[..., LOSS] -= np.log(sums[..., PRODUCT])
        sums = np.add.reduceat(sums, firsts)
        sums[..., PRODUCT] = 1
        return sums

    def windows(self, most: int) -> Windows:
        """At most so many windows, of about equal rows."""
        full = max(self.rows // self.width, 1)
        firsts = np.unique(np.arange(most) * full // most)
        sums = self.merged(firsts)
        edges, times = np.append(firsts * self.width, self.rows), np.append(self.times[firsts], self.latest)
        return Windows(edges, times, sums[:, 0, WEIGHT], sums[:, 0, CLICKS], sums[..., LOSS])
