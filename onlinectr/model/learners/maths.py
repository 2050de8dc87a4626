"""Functions that learners' kernels share. Those of vectors are accurate to a few float32 roundings."""

import math
from collections.abc import Callable

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline
from onlinectr.native.pairs import look_up
from onlinectr.native.vectors import (
    LANES,
    Vector,
    exponent,
    load,
    nearest,
    power_of_two,
    significand,
    splat,
    total,
    where,
)

LIMIT = 16.0  # of a logit: the widest at which a float32 probability is still short of 1
STEPS = 256  # intervals in a tabulated function
ROUNDER = 2**23 + 2**22 + STEPS // 2  # adding this in float32 rounds, and leaves the index in the low bits


def polynomial(function: Callable[[Array], Array], low: float, high: float, terms: int) -> tuple[float, ...]:
    """The coefficients, from the constant up, of the polynomial through a function's values at Chebyshev points."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
    return tuple(np.linalg.solve(np.vander(points, increasing=True), function(points)).tolist())


LOG1P = polynomial(lambda f: np.log1p(f) / f, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8)


@inline
def exp(x: Vector) -> Vector:
    """For |x| up to 87. The series is summed as a tree, since the next row waits for the result."""
    n = nearest(x * (1 / math.log(2)))
    r = x - n * math.log(2)
    square = r * r
    high = (1 / 24 + r * (1 / 120)) + square * (1 / 720)
    return ((1 + r) + square * (1 / 2 + r * (1 / 6)) + (square * square) * high) * power_of_two(n)


@inline
def log(x: Vector) -> Vector:
    """For a normal x above 0. The polynomial is summed as a tree, which has a short chain of steps."""
    scaled = x * math.sqrt(2)
    f = significand(scaled) * math.sqrt(0.5) - 1
    a, b, c, d, e, g, h, i = LOG1P
    square = f * f
    low = (a + f * b) + square * (c + f * d)
    high = (e + f * g) + square * (h + f * i)
    return exponent(scaled) * math.log(2) + f * (low + (square * square) * high)


@inline
def clip(x: Vector, limit: Vector) -> Vector:
    return max(min(x, limit), -limit)


@inline
def dot(a: Array, a_at: int, b: Array, b_at: int, size: int) -> float:
    sums = splat(0)
    for at in range(0, size, LANES):
        sums += load(a, a_at + at) * load(b, b_at + at)
    return total(sums)


@inline
def sigmoid(logit: Vector) -> Vector:
    return 1 / (1 + exp(clip(-logit, LIMIT)))


@inline
def capped_weight(weight: float, y: float, p: Vector, sensitivity: Vector) -> Vector:
    """The importance-aware update: as much of a row's weight as one step can take without moving p past y.

    `sensitivity` is how far the row's logit moves for each unit of gradient. The distance from p to y in logits is
    smoothed by one click and one non-click, and bounded below by ln(a / b) >= 2 (a - b) / (a + b). A weight up to 1 is
    never reduced, nor is one whose step is small, which keeps sampled logs calibrated.
    """
    clicks = weight * (y + p)
    others = weight * ((1 - p) + 1 - y)
    share = (2 / (clicks + 2) + 2 / (others + 2)) / sensitivity
    return where(share < 1, max(weight * share, min(weight, 1)), weight)


def tabulate(function: Callable[[Array], Array], limit: float) -> Array:
    """A function from -limit to limit as piecewise cubics, each through four Chebyshev points: quick to evaluate."""
    offsets = np.cos(np.pi * (np.arange(4) + 0.5) / 4) / 2
    heights = function((np.arange(STEPS + 1) + offsets[:, None] - STEPS / 2) * (2 * limit / STEPS))
    return np.linalg.solve(np.vander(offsets, increasing=True), heights).T.astype(np.float32, order="C")


@inline
def interpolate(table: Array, knots: Array, limit: float, x: Vector) -> Vector:
    """A tabulated function of each setting's x, constant beyond the limit. `table` says how many settings there are."""
    position = clip(x, limit) * (STEPS / 2 / limit)
    knot = position + ROUNDER
    a, b, c, d = look_up(table, knots, knot)
    rest = position - (knot - ROUNDER)
    return (a + rest * b) + (rest * rest) * (c + rest * d)


SIGMOID = tabulate(lambda logit: 1 / (1 + np.exp(-logit)), LIMIT)
