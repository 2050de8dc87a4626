"""Smooth functions as tables of cubics. Each row waits for the row before, so a link function's delay sets the pace."""

from collections.abc import Callable

import numpy as np

from onlinectr.batch import Array
from onlinectr.learners.maths import LIMIT, clip
from onlinectr.native.jit import inline
from onlinectr.native.pairs import look_up
from onlinectr.native.vectors import Vector

STEPS = 256
ROUNDER = 2**23 + 2**22 + STEPS // 2  # to add this in float32 rounds, and leaves the index in the low bits


def tabulate(function: Callable[[Array], Array], limit: float) -> Array:
    """Cubics around evenly spaced knots from -limit to limit, each through four Chebyshev points."""
    offsets = np.cos(np.pi * (np.arange(4) + 0.5) / 4) / 2
    heights = function((np.arange(STEPS + 1) + offsets[:, None] - STEPS / 2) * (2 * limit / STEPS))
    return np.linalg.solve(np.vander(offsets, increasing=True), heights).T.astype(np.float32, order="C")


@inline
def curve(table: Array, knots: Array, limit: float, x: Vector) -> Vector:
    """A tabulated function of each setting's x, level beyond the limit. `table` says how many settings there are."""
    position = clip(x, limit) * (STEPS / 2 / limit)
    knot = position + ROUNDER
    a, b, c, d = look_up(table, knots, knot)
    rest = position - (knot - ROUNDER)
    return (a + rest * b) + (rest * rest) * (c + rest * d)


SIGMOID = tabulate(lambda logit: 1 / (1 + np.exp(-logit)), LIMIT)
