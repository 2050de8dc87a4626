"""The baseline: the click rate so far, with half a click and half a non-click added."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.base import follow
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast, blank
from onlinectr.options.learning import Learning


def build(options: Learning, features: Features) -> "Constant":
    return Constant()


class Constant:
    settings = 1

    def __init__(self) -> None:
        self.tally = np.zeros(4)

    def learn(self, examples: Examples) -> Forecast:
        return self.run(examples, 2**62)

    def predict(self, examples: Examples) -> Forecast:
        return self.run(examples, 0)

    def run(self, examples: Examples, enough: int) -> Forecast:
        forecast = blank(examples, 1)
        follow(self.tally, enough, examples.labels, examples.weights, forecast.logits.ravel())
        return forecast

    def arrays(self) -> dict[str, Array]:
        return {"tally": self.tally}

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        terms = np.zeros((len(examples.slots), 1), np.float32)
        terms[examples.starts] = self.predict(examples).logits
        return terms, np.zeros_like(terms)
