"""The base class of fm, ffm and deepfm: factor vectors (`vectors.py`) that add to each row's prior logit.

They are given a linear learner's logit, from before it saw the row, as that prior. So they fit only its residual, and
do next to no harm where columns don't interact.
"""

import math

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Prediction, random_words, zeros
from onlinectr.model.learners.factorisation.factors import INITIAL_VECTORS, Vectors, Workspace
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run, call
from onlinectr.options.learning import Learning

MAX_GROUPS = 32  # of fields, for learners whose time would otherwise grow too fast
FIRST_RATE = 5.0  # over the root of the number of products in a row
INITIAL_SIZE = 0.03  # of an initial number, over the root of the first rate


def pseudo_random(*shape: int) -> Array:
    """Fixed numbers of mean 0 and variance 1."""
    x = random_words(math.prod(shape), 1)
    return ((x / 2.0**64 - 0.5) * math.sqrt(12)).astype(np.float32).reshape(shape)


class Factorised:
    """Fields are pooled in turn into `groups`. `factors` says which of `k` factors each lane of a vector holds."""

    settings = 1

    def __init__(self, options: Learning, features: Features, groups: int, k: int, factors: Array) -> None:
        self.groups, self.width = groups, len(factors)
        self.used = factors < k  # the other lanes start at 0, and so stay there
        rows = max(1, 2**options.bits * 8 // max(self.width, 32))
        first_rate = FIRST_RATE / math.sqrt(max(1, math.comb(groups, 2)) * k)
        initial = zeros(INITIAL_VECTORS, self.width)
        per_group = max(1, features.initial // groups)  # fields, whose vectors and steps all add up
        initial[:] = pseudo_random(*initial.shape) * self.used * (INITIAL_SIZE * math.sqrt(first_rate) / per_group)
        group_of = (np.append(0, features.serials) % groups).astype(np.uint16)
        in_order = bool((features.serials == np.arange(features.stated)).all())
        arrays = zeros(rows, self.width), zeros(rows), np.zeros(2), initial, group_of, in_order
        self.vectors = Vectors(*arrays, options.bits, first_rate / per_group, features.schema.negative_rate)
        self.dense: dict[str, Array] = {}  # a subclass's own state, by tensor name

    def add_pairs(self, examples: Examples, work: Workspace, logits: Array, run: Run) -> None:
        """Add to each row's logit, then learn from the row unless its weight is 0."""
        raise NotImplementedError

    def learn(self, examples: Examples, run: Run = call) -> Prediction:
        pooled, grads = zeros(2, self.groups, self.width)
        logits, work = zeros(examples.rows), Workspace(pooled, grads, zeros(self.groups), zeros(examples.longest))
        run(np.copyto, logits, examples.prior_logits)
        self.add_pairs(self.stated(examples, run), work, logits, run)
        return Prediction(logits.reshape(-1, 1), zeros(examples.rows))

    def predict(self, examples: Examples, run: Run = call) -> Prediction:
        return self.learn(examples.frozen(), run)

    def stated(self, examples: Examples, run: Run) -> Examples:
        """The rows without the crosses that the model has found. What follows a row is then not padding."""
        sizes = np.empty_like(examples.sizes)
        run(count_stated, examples, len(self.vectors.groups), sizes)
        return examples._replace(sizes=sizes)

    def arrays(self) -> dict[str, Array]:
        v = self.vectors
        return {"table": v.table, "evidence": v.curvatures, "turns": v.counters} | self.dense


@kernel
def count_stated(examples: Examples, fields: int, sizes: Array) -> None:
    for r in range(len(sizes)):
        sizes[r] = examples.sizes[r]
        while examples.fields[examples.starts[r] * examples.step + sizes[r] - 1] >= fields:
            sizes[r] -= 1
