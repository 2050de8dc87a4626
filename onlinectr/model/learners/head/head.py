"""The head's prediction:

    logit = prior + intercept + sum share (learner's logit - prior) + sum coefficient * input

The last sum is over each feature's three inputs (`counting.py`), and AdPredictor's kernel works it out. With
`--learner all`, trees add to it (`boosting.py`).
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.learners.head.boosting import Boosting, Sources
from onlinectr.model.learners.head.level import Level
from onlinectr.model.learners.linear.counting import INPUTS
from onlinectr.model.learners.maths import LIMIT, clip
from onlinectr.model.learners.members import CORE, Members, Outputs
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES

TRUST = 0.6  # the learners' total share before there is evidence: on the rows to come they are usually overconfident


class Head:
    def __init__(self, members: Members) -> None:
        self.members, self.level = members, Level(members.options.fresh)
        self.centre = np.zeros(1 + members.width)  # the intercept and the shares
        for name, columns in members.columns.items():
            self.centre[1:][columns] = (3 if name == CORE else 1) / members.learners[name].settings
        self.centre *= TRUST / self.centre.sum()
        self.weights = self.centre.astype(np.float32)
        self.boosting = Boosting(len(self.weights)) if "all" in members.options.learner else None

    @property
    def coefficients(self) -> Array:
        """The intercept, the shares, then each group's coefficients."""
        by_group = np.zeros((self.members.group_count(), INPUTS))
        if core := self.members.core:
            by_group[self.members.groups()[1:]] = core.params[1:, 1:]
        return np.append(self.weights, by_group)

    @coefficients.setter
    def coefficients(self, new: Array) -> None:
        self.weights[:] = new[: len(self.weights)]
        self.weights[1:] = self.weights[1:].clip(0)
        if core := self.members.core:
            core.params[1:, 1:] = new[len(self.weights) :].reshape(-1, INPUTS)[self.members.groups()[1:]]

    def intercept(self) -> float:
        return float(self.weights[0]) + self.level.shift

    def probabilities(self, examples: Examples, outputs: Outputs, weights: Array, run: Run) -> Array:
        """The level is tracked by these weights."""
        logits = np.zeros(examples.rows + LANES, np.float32)[:-LANES]
        run(combine, self.weights, examples.prior_logits, outputs.logits, outputs.effects, logits)
        if self.boosting and len((trees := self.boosting.trees).leaves):
            trees.add(Sources(logits, examples.prior_logits, outputs.inputs, examples.numbers), logits, run)
        self.level.finish(logits, examples.labels, weights, run)
        return logits

    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, "level": self.level.state}


@kernel
def combine(weights: Array, priors: Array, logits: Array, effects: Array, out: Array) -> None:
    for r in range(len(out)):
        out[r] = priors[r] + weights[0] + effects[r]
    for k in range(logits.shape[1]):
        for r in range(len(out)):
            out[r] += weights[1 + k] * (clip(logits[r, k], np.float32(LIMIT)) - priors[r])
