"""Taking the jitter out of a learner's overall level.

Dozens of common features each act as a bias, and together they chase the last few clicks: at 1% clicks all predictions
can swing by a tenth, and a frozen model keeps whatever swing it had. That swing is in proportion to the learner's
recent sum of errors, its surplus. So regress the labels on the surplus, and take off what it explains. Where the level
really moves, the surplus explains little, and little is taken off.
"""

from typing import NamedTuple

from onlinectr.batch import Array
from onlinectr.learners.contract import zeros
from onlinectr.learners.maths import clip
from onlinectr.native.jit import inline
from onlinectr.native.vectors import Vector, load, store

SHORTEST, LONGEST = 30.0, 8192.0  # of the span that a surplus covers, in sums of p (1 - p): about that many clicks
DAMPING = 1e4  # a few hundred clicks tell too little of the gain
WIDEST = 0.5  # of a swing, in logit units


class Level(NamedTuple):
    """Each is float32, with a lane for each setting of each learner."""

    surplus: Array  # a fading sum of y - p
    gain: Array  # the swing for each unit of surplus
    fade: Array  # 1 / span
    evidence: Array  # the sum of p (1 - p)
    products: Array  # the regression's sums
    squares: Array


def level(width: int) -> Level:
    return Level(*zeros(len(Level._fields), width))


@inline
def swing(level: Level, at: int) -> Vector:
    return clip(load(level.gain, at) * load(level.surplus, at), WIDEST)


@inline
def track(level: Level, at: int, g: Vector, h: Vector) -> None:
    """Add a row's error y - p and its p (1 - p), both times its weight."""
    surplus = load(level.surplus, at)
    store(level.evidence, at, load(level.evidence, at) + h)
    store(level.products, at, load(level.products, at) - g * surplus)
    store(level.squares, at, load(level.squares, at) + h * surplus * surplus)
    store(level.surplus, at, surplus * max(1 - h * load(level.fade, at), 0) + g)


@inline
def refit(level: Level, at: int, kept: float) -> None:
    """Fit the gain and the span, then fade the sums to a share `kept`."""
    evidence, products, squares = load(level.evidence, at), load(level.products, at), load(level.squares, at)
    store(level.gain, at, max(products, 0) / (squares + DAMPING))
    store(level.fade, at, 1 / min(evidence + SHORTEST, LONGEST))
    store(level.evidence, at, evidence * kept)
    store(level.products, at, products * kept)
    store(level.squares, at, squares * kept)
