"""How finely a numeric column is binned. At the usual width, all of a city's latitudes would share one bin."""

import math

import numpy as np

from onlinectr.schema import BIN_SHIFT

FEWEST_VALUES = 5
BINS = 8  # across the middle four fifths of a column's distinct values
LEAST_SHIFT = 32  # a bin is hashed as the other 32 bits


def shift_for(amounts: list[float]) -> int:
    """How many of a float64's bits the bins leave out, given the distinct amounts in the order in which they came."""
    ordered = sorted(amounts)
    if len(amounts) < FEWEST_VALUES or amounts in (ordered, ordered[::-1]):  # what only rises hasn't shown its range
        return BIN_SHIFT
    trimmed = len(amounts) // 10
    low, high = np.array([ordered[trimmed], ordered[-1 - trimmed]]).view(np.uint64).tolist()
    return max(LEAST_SHIFT, min(math.floor(math.log2(abs(high - low) / BINS)), BIN_SHIFT))
