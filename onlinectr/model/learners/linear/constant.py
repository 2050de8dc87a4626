"""The baseline: the click rate so far, with half a click and half a non-click added."""

from collections.abc import Iterator

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.pipeline import Features
from onlinectr.model.features.prior import PriorLogit
from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import Prediction
from onlinectr.native.replay import Run, call
from onlinectr.options.learning import Learning


class Constant:
    settings = 1

    def __init__(self, options: Learning, features: Features) -> None:
        self.rate = PriorLogit(features.schema, limit=2**62)

    def learn(self, examples: Examples, run: Run = call) -> Prediction:
        logits = self.rate.logits(examples.labels, examples.weights, run)
        return Prediction(logits.reshape(-1, 1), np.zeros_like(logits))

    def predict(self, examples: Examples, run: Run = call) -> Prediction:
        return self.learn(examples.frozen(), run)

    def arrays(self) -> dict[str, Array]:
        return {"tally": self.rate.tally}

    def terms(self, examples: Examples) -> tuple[Array, Array]:
        terms = np.zeros((len(examples.slots), 1), np.float32)
        terms[examples.starts] = self.rate.current()
        return terms, np.zeros_like(terms)

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        yield {"link": "logistic", "bias": self.rate.current(), "slots": [], "weights": []}
