"""Smooth functions as tables of cubics. Each row waits for the row before, so a link function's delay sets the pace."""

from collections.abc import Callable

import numpy as np

from onlinectr.batch import Array
from onlinectr.learners.maths import LIMIT
from onlinectr.native.jit import inline
from onlinectr.native.pairs import look_up
from onlinectr.native.vectors import Vector, nearest

STEPS = 256


def tabulate(function: Callable[[Array], Array], limit: float) -> Array:
    """Cubics around evenly spaced knots from -limit to limit, each through four Chebyshev points."""
    offsets = np.cos(np.pi * (np.arange(4) + 0.5) / 4) / 2
    heights = function((np.arange(STEPS + 1) + offsets[:, None] - STEPS / 2) * (2 * limit / STEPS))
    return np.linalg.solve(np.vander(offsets, increasing=True), heights).T.astype(np.float32, order="C")


@inline
def curve(table: Array, knots: Array, limit: float, x: Vector) -> Vector:
    """A tabulated function of each setting's x, level beyond the limit. `table` says how many settings there are."""
    position = max(min(x * (STEPS / 2 / limit), STEPS / 2), -STEPS / 2)
    knot = nearest(position)
    a, b, c, d = look_up(table, knots, knot + STEPS / 2)
    rest = position - knot
    return (a + rest * b) + (rest * rest) * (c + rest * d)


SIGMOID = tabulate(lambda logit: 1 / (1 + np.exp(-logit)), LIMIT)
