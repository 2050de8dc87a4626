"""Functions of vectors that learners share. Each is good to a few float32 roundings."""

import math

from onlinectr.native.jit import inline
from onlinectr.native.vectors import Vector, nearest, power_of_two, where

LIMIT = 16.0  # of a logit: the widest at which a float32 probability is still short of 1


@inline
def exp(x: Vector) -> Vector:
    """For |x| up to 87. The series is summed as a tree, since the next row waits for the result."""
    n = nearest(x * (1 / math.log(2)))
    r = x - n * math.log(2)
    square = r * r
    high = (1 / 24 + r * (1 / 120)) + square * (1 / 720)
    return ((1 + r) + square * (1 / 2 + r * (1 / 6)) + (square * square) * high) * power_of_two(n)


@inline
def clip(x: Vector, limit: Vector) -> Vector:
    return max(min(x, limit), -limit)


@inline
def sigmoid(logit: Vector) -> Vector:
    return 1 / (1 + exp(clip(-logit, LIMIT)))


@inline
def bearable(weight: float, y: float, p: Vector, reach: Vector) -> Vector:
    """As much of a row's weight as one step can take without overshooting the row's own click rate.

    `reach` is how far the row's logit moves for each unit of gradient. The way from p to y is measured with one click
    and one non-click added to both, and from below, by ln(a / b) >= 2 (a - b) / (a + b). A weight up to 1 stays whole,
    and so does any whose step is small, which keeps sampled logs calibrated.
    """
    clicks = weight * (y + p)
    others = weight * ((1 - p) + 1 - y)
    share = (2 / (clicks + 2) + 2 / (others + 2)) / reach
    return where(share < 1, max(weight * share, min(weight, 1)), weight)
