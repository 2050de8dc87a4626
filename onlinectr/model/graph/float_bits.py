"""The bits of floating-point numbers. No operator gives them, so the exponent and the mantissa are worked out."""

from typing import Any

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.graph.builder import Tensor


def bits_of(numbers: Tensor, kind: Any, shifts: Array | int = 0) -> Tensor:
    """int32: finite float64 numbers' bits as floats of this kind, shifted right. -0.0 counts as 0."""
    limits = np.finfo(kind)
    powers = np.append(np.ldexp(1.0, np.arange(limits.minexp, limits.maxexp)), np.inf)
    sizes = abs(numbers) if kind is np.float64 else abs(numbers).astype(kind).astype(np.float64)
    logarithms = sizes.maximum(powers[0]).op("Log") / np.log(2)
    nearest = (logarithms + (0.5 - limits.minexp)).astype(np.int64)  # this and the next index `powers`
    exponents = (nearest - (sizes < nearest.look_up(powers)).astype(np.int64)).maximum(0)
    per_doubling = 2 ** (limits.nmant - shifts)
    mantissas = (sizes / exponents.look_up(powers) * per_doubling).astype(np.int64)  # with the leading 1
    signs = (numbers < 0).astype(np.int64) * 2 ** (limits.bits - 1 - shifts)
    return (signs + exponents * per_doubling + mantissas).astype(np.int32)
