"""The scale of a log's row weights.

A weight of n is learned as n rows. But where every weight is large, or every one is tiny, as with spend in micros or
weights that add up to 1, only their ratios can be meant. They are then divided by the nearest to 1 that has been seen.
"""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run
from onlinectr.support.records import as_numbers, record_type

USUAL = 16.0  # weights are taken as they are once one is at most this, and one at least its inverse
EXTREMES = record_type(np.float64, "least", "greatest")  # of the weights above 0, or 0 before the first


class WeightScale:
    def __init__(self) -> None:
        self.extremes = np.zeros(1, EXTREMES)

    def rescaled(self, batch: Batch, run: Run) -> Batch:
        weights = np.empty_like(batch.weights)
        run(rescale_weights, self.extremes, batch.weights, weights)
        return replace(batch, weights=weights)

    def arrays(self) -> dict[str, Array]:
        return {"weight_extremes": as_numbers(self.extremes)}


@kernel
def rescale_weights(extremes: Array, weights: Array, out: Array) -> None:
    seen = extremes[0]
    for r in range(len(weights)):
        out[r] = weight = weights[r]
        if weight > 0:
            seen.least = min(seen.least, weight) if seen.least else weight
            seen.greatest = max(seen.greatest, weight)
            if seen.least > USUAL:
                out[r] = weight / seen.least
            elif seen.greatest < 1 / USUAL:
                out[r] = weight / seen.greatest
