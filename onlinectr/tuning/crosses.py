"""Which pairs of columns are likely to be worth crossing.

For every pair, a weight for each joint value is fitted online to what a model got wrong, to second order:

    w = G / (H + PRECISION)       gain += w (y - p) - w^2 p (1 - p) / 2       G += y - p       H += p (1 - p)
"""

import itertools
from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import kernel

PRECISION = 25.0  # a joint value's weight is expected to be about 0.2
BITS = 15
MOST_COLUMNS = 128
SHORTLIST = 64
LEAST_GAIN = 2.0  # nats; chance gives less than this to most useless pairs


@kernel
def fit_pair(left: Array, right: Array, errors: Array, curvatures: Array, table: Array, weights: Array) -> float:
    """Write each row's weight from before it was seen, and return what those weights gain."""
    gain = 0.0
    for r in range(len(errors)):
        joint = (np.uint64(left[r]) << np.uint64(32) | right[r]) * np.uint64(0x9E3779B97F4A7C15)
        slot = joint >> np.uint64(64 - BITS)
        w = weights[r] = table[slot, 0] / (table[slot, 1] + PRECISION)
        gain += w * (errors[r] - w * curvatures[r] / 2)
        table[slot, 0] += errors[r]
        table[slot, 1] += curvatures[r]
    return gain


def likely_pairs(columns: Mapping[str, Array], errors: Array, curvatures: Array, most: int) -> list[tuple[str, str]]:
    """The best first. Each is judged on what those before it leave, so that near twins aren't all picked."""
    weights = np.empty(len(errors))

    def gain(pair: tuple[str, str]) -> float:
        return fit_pair(columns[pair[0]], columns[pair[1]], errors, curvatures, np.zeros((2**BITS, 2)), weights)

    varied = [name for name, hashes in columns.items() if hashes.min() < hashes.max()][:MOST_COLUMNS]
    shortlist = sorted(itertools.combinations(varied, 2), key=gain, reverse=True)[:SHORTLIST]
    picked: list[tuple[str, str]] = []
    while shortlist and len(picked) < most and gain(best := max(shortlist, key=gain)) > LEAST_GAIN:
        errors = errors - curvatures * weights
        shortlist.remove(best)
        picked.append(best)
    return picked
