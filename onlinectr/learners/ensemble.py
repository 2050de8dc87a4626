"""The learners that the options ask for, as one model."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast
from onlinectr.learners.maths import sigmoid
from onlinectr.learners.mix import Mix
from onlinectr.learners.table import build, chosen
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES, load, store
from onlinectr.options.learning import Learning

THREADED = 2**15  # features: a smaller batch is not worth starting threads for
TRUSTED = "adpredictor"  # the safest on a short log, so it starts with most of a mix; and its doubt is a true variance


class Scores(NamedTuple):
    probabilities: Array  # float32 [rows], strictly between 0 and 1
    members: Array  # float32 [len(Ensemble.names), rows]: the probabilities of each learner's best setting so far
    doubt: Array  # float32 [rows]: the variance of the logit


class Ensemble:
    def __init__(self, options: Learning, features: Features) -> None:
        self.names = chosen(options)
        self.learners = [build(name, options, features) for name in self.names]
        self.doubter = self.names.index(TRUSTED) if TRUSTED in self.names else 0
        settings = [learner.settings for learner in self.learners]
        trust = [3 if name == TRUSTED else 1 for name in self.names]
        self.mix = Mix(settings, trust) if sum(settings) > 1 else None

    def learn(self, examples: Examples) -> Scores:
        """Score each row, then learn from it."""
        forecasts = side_by_side([learner.learn for learner in self.learners], examples)
        return self.combine(forecasts, examples, examples.weights)

    def predict(self, examples: Examples) -> Scores:
        forecasts = side_by_side([learner.predict for learner in self.learners], examples)
        return self.combine(forecasts, examples, np.zeros(examples.rows, np.float32))

    def combine(self, forecasts: list[Forecast], examples: Examples, weights: Array) -> Scores:
        logits = [forecast.logits for forecast in forecasts]
        rows = self.mix.run(logits, examples, weights) if self.mix else logits[0].reshape(1, -1)
        to_probabilities(rows.ravel())
        return Scores(rows[0], rows[-len(self.names) :], forecasts[self.doubter].doubt)

    def setting_shares(self) -> list[Array]:
        """For each learner, the share of each of its settings. What they leave of 1 goes to the row's base."""
        return self.mix.shares() if self.mix else [np.ones(1, np.float32)]

    def intercept(self) -> float:
        """What the mix adds to every row's logit, beside its members' shares."""
        return self.mix.intercept() if self.mix else 0.0

    def shares(self) -> dict[str, float]:
        return {name: float(shares.sum()) for name, shares in zip(self.names, self.setting_shares(), strict=True)}

    def arrays(self) -> dict[str, Array]:
        owners = [*zip(self.names, self.learners, strict=True), ("mix", self.mix)]
        return {f"{name}.{part}": array for name, owner in owners if owner for part, array in owner.arrays().items()}


def side_by_side(steps: list[Callable[[Examples], Forecast]], examples: Examples) -> list[Forecast]:
    """Learners share no state, so each can have a thread. One or two keep up with the reader, and do better without."""
    if len(steps) <= 2 or len(examples.slots) < THREADED:
        return [step(examples) for step in steps]
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(lambda step: step(examples), steps))


@kernel
def to_probabilities(logits: Array) -> None:
    """The last few also go through a whole vector: alone, a number would be rounded differently."""
    whole, rest = len(logits) // LANES * LANES, scratch(LANES, np.float32)
    for at in range(0, whole, LANES):
        store(logits, at, sigmoid(load(logits, at)))
    for j in range(LANES):
        rest[j] = logits[whole + j] if whole + j < len(logits) else 0
    store(rest, 0, sigmoid(load(rest, 0)))
    for at in range(whole, len(logits)):
        logits[at] = rest[at - whole]
