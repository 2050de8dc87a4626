"""Numbers as values: a signed log1p, standardised by the mean and spread of the rows before."""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import kernel

FARTHEST = 4.0  # standard deviations: one wild number must not swamp a row


class Scaler:
    def __init__(self, columns: int) -> None:
        self.moments = np.zeros((columns, 3))  # Welford's: total weight, mean, sum of squared deviations

    def values(self, numbers: Array, weights: Array) -> Array:
        """Scale each row, then add it to the moments by its weight. A missing number is 0: its bin marks it."""
        scaled = np.copysign(np.log1p(np.abs(numbers)), numbers)
        standardise(self.moments, weights, scaled)
        return scaled


@kernel
def standardise(moments: Array, weights: Array, numbers: Array) -> None:
    for r in range(len(numbers)):
        for i in range(len(moments)):
            x, weight, mean, squares = numbers[r, i], moments[i, 0], moments[i, 1], moments[i, 2]
            numbers[r, i] = 0
            if math.isnan(x):
                continue
            if squares > 0:
                numbers[r, i] = max(-FARTHEST, min((x - mean) * math.sqrt(weight / squares), FARTHEST))
            if weights[r] > 0:
                share = weights[r] / (weight + weights[r])
                moments[i, 0] += weights[r]
                moments[i, 1] += share * (x - mean)
                moments[i, 2] += weight * share * (x - mean) * (x - mean)
