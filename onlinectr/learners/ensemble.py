"""The learners that the options ask for, as one model."""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast, Linear
from onlinectr.learners.maths import sigmoid
from onlinectr.learners.mix import Mix
from onlinectr.learners.table import build, chosen
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES, lane, load, splat, store
from onlinectr.options.learning import Learning

TRUSTED = "adpredictor"  # the safest on a short log, so it starts with most of a mix; and its doubt is a true variance


class Scores(NamedTuple):
    probabilities: Array  # float32 [rows], strictly between 0 and 1
    members: Array  # float32 [len(Ensemble.names), rows]: the probabilities of each learner's best setting so far
    doubt: Array  # float32 [rows]: the variance of the logit


class Ensemble:
    def __init__(self, options: Learning, features: Features) -> None:
        self.names = chosen(options)
        self.fields = len(features.names)
        self.learners = [build(name, options, features) for name in self.names]
        self.doubter = self.names.index(TRUSTED) if TRUSTED in self.names else 0
        settings = [learner.settings for learner in self.learners]
        trust = [3 if name == TRUSTED else 1 for name in self.names]
        self.mix = Mix(settings, trust) if sum(settings) > 1 else None
        self.nbytes = sum(array.nbytes for array in self.arrays().values())

    def learn(self, examples: Examples) -> Scores:
        """Score each row, then learn from it."""
        return self.combine([learner.learn(examples) for learner in self.learners], examples, examples.weights)

    def predict(self, examples: Examples) -> Scores:
        forecasts = [learner.predict(examples) for learner in self.learners]
        return self.combine(forecasts, examples, np.zeros(examples.rows, np.float32))

    def combine(self, forecasts: list[Forecast], examples: Examples, weights: Array) -> Scores:
        logits = [forecast.logits for forecast in forecasts]
        rows = self.mix.run(logits, examples, weights) if self.mix else logits[0].reshape(1, -1)
        to_probabilities(rows.ravel())
        return Scores(rows[0], rows[-len(self.names) :], forecasts[self.doubter].doubt)

    def setting_shares(self) -> list[Array]:
        """For each learner, the share of each of its settings. What they leave of 1 goes to the row's base."""
        return self.mix.shares() if self.mix else [np.ones(1, np.float32)]

    def shares(self) -> dict[str, float]:
        return {name: float(shares.sum()) for name, shares in zip(self.names, self.setting_shares(), strict=True)}

    def parts(self, examples: Examples) -> tuple[Array, Array]:
        """Each field's part of the logit that `predict` gives, and that part's variance: two of [rows, fields]."""
        owners, _, fields = examples.spelled_out()
        terms, variances = np.zeros((2, len(owners)))
        for at, (learner, shares) in enumerate(zip(self.learners, self.setting_shares(), strict=True)):
            if not isinstance(learner, Linear):
                raise UsageError(f"a prediction of {self.names[at]} is no sum of parts; use a linear learner")
            own, doubts = learner.terms(examples)
            terms += own @ shares
            variances += doubts[:, 0] * (at == self.doubter)
        terms[examples.starts] += (1 - sum(self.shares().values())) * examples.bases
        cells, shape = owners * self.fields + fields, (examples.rows, self.fields)
        parts, spreads = (np.bincount(cells, each, shape[0] * shape[1]).reshape(shape) for each in (terms, variances))
        return parts, spreads

    def arrays(self) -> dict[str, Array]:
        owners = [*zip(self.names, self.learners, strict=True), ("mix", self.mix)]
        return {f"{name}.{part}": array for name, owner in owners if owner for part, array in owner.arrays().items()}


@kernel
def to_probabilities(logits: Array) -> None:
    whole = len(logits) // LANES * LANES
    for at in range(0, whole, LANES):
        store(logits, at, sigmoid(load(logits, at)))
    for at in range(whole, len(logits)):
        logits[at] = lane(sigmoid(splat(logits[at])), 0)
