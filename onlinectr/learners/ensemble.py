"""The learners that the options ask for, as one model."""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast
from onlinectr.learners.maths import LIMIT
from onlinectr.learners.table import build, chosen
from onlinectr.options.learning import Learning


class Scores(NamedTuple):
    probabilities: Array  # float32 [rows], strictly between 0 and 1
    members: Array  # float32 [len(Ensemble.names), rows]: each learner's own probabilities
    doubt: Array  # float32 [rows]: the variance of the logit


class Ensemble:
    def __init__(self, options: Learning, features: Features) -> None:
        self.names = chosen(options)
        self.learners = [build(name, options, features) for name in self.names]
        self.nbytes = sum(array.nbytes for array in self.arrays().values())

    def learn(self, examples: Examples) -> Scores:
        """Score each row, then learn from it."""
        return self.combine([learner.learn(examples) for learner in self.learners])

    def predict(self, examples: Examples) -> Scores:
        return self.combine([learner.predict(examples) for learner in self.learners])

    def combine(self, forecasts: list[Forecast]) -> Scores:
        logits = np.array([forecast.logits.mean(axis=1) for forecast in forecasts]).clip(-LIMIT, LIMIT)
        return Scores(1 / (1 + np.exp(-logits.mean(axis=0))), 1 / (1 + np.exp(-logits)), forecasts[0].doubt)

    def shares(self) -> dict[str, float]:
        return dict.fromkeys(self.names, 1 / len(self.names))

    def arrays(self) -> dict[str, Array]:
        return {
            f"{name}.{part}": array
            for name, learner in zip(self.names, self.learners, strict=True)
            for part, array in learner.arrays().items()
        }
