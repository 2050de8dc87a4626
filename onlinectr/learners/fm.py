"""A factorisation machine (Rendle 2010, "Factorization Machines"): one vector for each value, whatever its partner.

logit = linear + sum over fields a < b of <v[a], v[b]>
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features, padded
from onlinectr.learners.factors import Factorised, Room, Vectors, damp, descend, dot, lesson_of, pool
from onlinectr.native.jit import inline, kernel
from onlinectr.native.vectors import LANES, load, splat, store, total
from onlinectr.options.learning import Learning

FACTORS = 8


def build(options: Learning, features: Features) -> "Fm":
    k = options.factors or FACTORS
    return Fm(options, features, max(1, len(features.names) - 1), k, np.arange(padded(k)))


class Fm(Factorised):
    def run(self, examples: Examples, room: Room, logits: Array) -> None:
        run(self.vectors, examples, room, logits)


@inline
def pair_up(room: Room) -> float:
    """The sum over pairs, in linear time: a group's slope is the sum of all the other groups."""
    pooled, products = room.pooled, splat(0)
    width = pooled.shape[1]
    for factor in range(0, width, LANES):
        everything = splat(0)
        for group in range(len(pooled)):
            everything += load(pooled, group * width + factor)
        for group in range(len(pooled)):
            own = load(pooled, group * width + factor)
            store(room.slopes, group * width + factor, everything - own)
            products += own * (everything - own)
    return total(products) / 2


@inline
def square_slopes(room: Room) -> None:
    width = room.slopes.shape[1]
    for group in range(len(room.slopes)):
        room.squares[group] = dot(room.slopes, group * width, room.slopes, group * width, width)


@kernel
def run(vectors: Vectors, examples: Examples, room: Room, logits: Array) -> None:
    for r in range(len(logits)):
        pool(vectors, examples, r, room.pooled)
        logits[r] += pair_up(room)
        lesson = lesson_of(vectors, examples, r, logits[r])
        if lesson.stands_for:
            square_slopes(room)
            error, curvature = damp(vectors, examples, r, lesson, 0.0, room)
            descend(vectors, examples, r, error, curvature, room)
