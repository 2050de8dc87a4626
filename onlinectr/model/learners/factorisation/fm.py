"""A factorisation machine (Rendle 2010, "Factorization Machines"): one vector for each value, whatever its partner.

logit = linear + sum over fields a < b of <v[a], v[b]>
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples, padded
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.factorisation.factorised import Factorised
from onlinectr.model.learners.factorisation.factors import Vectors, Workspace, damp, descend, pool, subsample
from onlinectr.model.learners.maths import dot
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES, load, splat, store, total
from onlinectr.options.learning import Learning

FACTORS = 8


class Fm(Factorised):
    def __init__(self, options: Learning, features: Features) -> None:
        k = options.factors or FACTORS
        super().__init__(options, features, max(1, features.initial), k, np.arange(padded(k)))

    def add_pairs(self, examples: Examples, work: Workspace, logits: Array, run: Run) -> None:
        run(score_and_learn, self.vectors, examples, work, logits)


@inline
def sum_pairs(work: Workspace) -> float:
    """The sum over pairs, in linear time: a group's gradient is the sum of all the other groups."""
    pooled, products = work.pooled, splat(0)
    width = pooled.shape[1]
    for factor in range(0, width, LANES):
        sums = splat(0)
        for group in range(len(pooled)):
            sums += load(pooled, group * width + factor)
        for group in range(len(pooled)):
            own = load(pooled, group * width + factor)
            store(work.grads, group * width + factor, sums - own)
            products += own * (sums - own)
    return total(products) / 2


@inline
def square_grads(work: Workspace) -> None:
    width = work.grads.shape[1]
    for group in range(len(work.grads)):
        work.squares[group] = dot(work.grads, group * width, work.grads, group * width, width)


@kernel
def score_and_learn(vectors: Vectors, examples: Examples, work: Workspace, logits: Array) -> None:
    for r in range(len(logits)):
        pool(vectors, examples, r, work.pooled)
        logits[r] += sum_pairs(work)
        sampled = subsample(vectors, examples, r, logits[r])
        if sampled.weight:
            square_grads(work)
            error, curvature = damp(vectors, examples, r, sampled, 0.0, work)
            descend(vectors, examples, r, error, curvature, work)
