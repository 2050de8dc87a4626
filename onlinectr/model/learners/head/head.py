"""The head's prediction:

    lasting logit = prior + intercept + sum share (learner's logit - prior) + sum coefficient * input

The prior includes the level shift that is forecast for the row's age (`linear/level_shifts.py`). The last sum is over
each feature's three inputs, and AdPredictor's kernel works it out (`linear/counting.py`). With `--learner all`, trees
add to it (`boosting.py`). The passing parts of the weights come last (`passing.py`).
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.learners.head.boosting import Boosting, TreeInputs
from onlinectr.model.learners.head.passing import PassingParts
from onlinectr.model.learners.linear.counting import INPUT_NAMES, INPUTS
from onlinectr.model.learners.maths import LIMIT, clip
from onlinectr.model.learners.members import CORE, Members, Outputs
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run

TRUST = 0.6  # the learners' total share before there is evidence: on the rows to come they are usually overconfident
CORE_PREFERENCE = 3  # how many times another learner's share AdPredictor then has


class Head:
    def __init__(self, members: Members) -> None:
        self.members = members
        self.centre = np.zeros(1 + members.width)  # the prior mean of the intercept and the shares
        for name, columns in members.columns.items():
            self.centre[1:][columns] = (CORE_PREFERENCE if name == CORE else 1) / members.learners[name].settings
        self.centre *= TRUST / self.centre.sum()
        self.weights = self.centre.astype(np.float32)
        self.boosting = Boosting(len(self.weights)) if "all" in members.options.learner else None
        self.passing = PassingParts(members.options.bits)

    @property
    def intercept(self) -> float:
        return float(self.weights[0])

    @property
    def coefficients(self) -> Array:
        """The intercept, the shares, then each group's coefficients."""
        by_group = np.zeros((self.members.group_count(), INPUTS))
        if core := self.members.core:
            for i, name in enumerate(INPUT_NAMES):
                by_group[self.members.groups()[1:], i] = core.params[name][1:]
        return np.append(self.weights, by_group)

    @coefficients.setter
    def coefficients(self, new: Array) -> None:
        self.weights[0] = new[0]
        self.weights[1:] = new[1 : len(self.weights)].clip(0)
        by_group = new[len(self.weights) :].reshape(-1, INPUTS)
        if core := self.members.core:
            for i, name in enumerate(INPUT_NAMES):
                core.params[name][1:] = by_group[self.members.groups()[1:], i]

    def first_column(self, group: int) -> int:
        """Where a group's inputs begin among the coefficients."""
        return len(self.weights) + INPUTS * group

    def input_kinds(self) -> Array:
        """For each coefficient of an input, that input's index in INPUT_NAMES."""
        return np.tile(np.arange(INPUTS), self.members.group_count())

    def lasting_logits(self, examples: Examples, outputs: Outputs, run: Run) -> Array:
        logits = np.empty(examples.rows, np.float32)
        run(combine, self.weights, outputs.priors, outputs.logits, outputs.effects, logits)
        trees = self.boosting.trees if self.boosting else None
        if trees and len(trees.leaves):
            trees.add(TreeInputs(logits, outputs.priors, outputs.inputs, examples.numbers), logits, run)
        return logits

    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights} | self.passing.arrays()


@kernel
def combine(weights: Array, priors: Array, logits: Array, effects: Array, out: Array) -> None:
    for r in range(len(out)):
        out[r] = priors[r] + weights[0] + effects[r]
    for k in range(logits.shape[1]):
        for r in range(len(out) if weights[1 + k] else 0):
            out[r] += weights[1 + k] * (clip(logits[r, k], np.float32(LIMIT)) - priors[r])
