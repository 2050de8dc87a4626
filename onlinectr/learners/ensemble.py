"""The learners by name, and the ensemble that runs those that the options ask for as one model."""

import pkgutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Learner, Prediction
from onlinectr.learners.maths import sigmoid
from onlinectr.learners.mix import Mix
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES, load, store
from onlinectr.options.learning import Learning

# Each learner's constructor, which is imported only by a run that uses it, and the options that not all learners use.
LEARNERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "ftrl": ("linear.ftrl:build", ("alpha", "beta", "l1", "l2", "half_life")),
    "adpredictor": ("linear.adpredictor:build", ("half_life",)),
    "sgd": ("linear.sgd:Sgd", ("alpha", "beta", "l2")),
    "constant": ("linear.constant:Constant", ()),
    "fm": ("factorisation.fm:Fm", ("factors",)),
    "ffm": ("factorisation.ffm:Ffm", ("factors",)),
    "deepfm": ("factorisation.deepfm:DeepFm", ("factors",)),
    "knn": ("knn:Knn", ("neighbours", "window", "distance")),
}
DEFAULT = ("ftrl", "adpredictor")
ALL = ("adpredictor", "ffm", "deepfm")
THREADED = 2**15  # features: a smaller batch is not worth starting threads for
PREFERRED = "adpredictor"  # the safest on a short log, so it starts with most of a mix; it also gives the variance


def chosen(options: Learning) -> tuple[str, ...]:
    """The learners that the options ask for, in the order of `LEARNERS`."""
    if unknown := set(options.learner) - {*LEARNERS, "all"}:
        raise UsageError(f"--learner: there is no {min(unknown)!r}; choose from {', '.join(LEARNERS)} or all")
    asked = {*(options.learner or DEFAULT), *(ALL if "all" in options.learner else ())}
    for name in options.stated():
        users = [learner for learner, (_, used) in LEARNERS.items() if name in used]
        if users and asked.isdisjoint(users):
            raise UsageError(f"--{name.replace('_', '-')} has no effect without --learner {' or '.join(users)}")
    return tuple(name for name in LEARNERS if name in asked)


def build(name: str, options: Learning, features: Features) -> Learner:
    return pkgutil.resolve_name(f"onlinectr.learners.{LEARNERS[name][0]}")(options, features)


def only_for(name: str, options: Learning) -> Learning:
    """The same options for one learner alone: without those that only others use."""
    others = {option for _, used in LEARNERS.values() for option in used} - set(LEARNERS[name][1])
    kept = {key: value for key, value in options.stated().items() if key not in others}
    return Learning.pick(kept | {"learner": name})


class Scores(NamedTuple):
    probabilities: Array  # float32 [rows], strictly between 0 and 1
    members: Array  # float32 [len(Ensemble.names), rows]: the probabilities of each learner's best setting so far
    variance: Array  # float32 [rows]: the variance of the logit


class Ensemble:
    def __init__(self, options: Learning, features: Features) -> None:
        self.names = chosen(options)
        self.learners = [build(name, options, features) for name in self.names]
        self.variance_source = self.names.index(PREFERRED) if PREFERRED in self.names else 0
        settings = [learner.settings for learner in self.learners]
        initial = [3 if name == PREFERRED else 1 for name in self.names]
        self.mix = Mix(settings, initial) if sum(settings) > 1 else None

    def learn(self, examples: Examples) -> Scores:
        """Score each row, then learn from it."""
        predictions = run_all([learner.learn for learner in self.learners], examples)
        return self.combine(predictions, examples, examples.weights)

    def predict(self, examples: Examples) -> Scores:
        predictions = run_all([learner.predict for learner in self.learners], examples)
        return self.combine(predictions, examples, np.zeros(examples.rows, np.float32))

    def combine(self, predictions: list[Prediction], examples: Examples, weights: Array) -> Scores:
        logits = [prediction.logits for prediction in predictions]
        rows = self.mix.run(logits, examples, weights) if self.mix else logits[0].reshape(1, -1)
        to_probabilities(rows.ravel())
        return Scores(rows[0], rows[-len(self.names) :], predictions[self.variance_source].variance)

    def setting_shares(self) -> list[Array]:
        """For each learner, the share of each of its settings. What they leave of 1 goes to the prior logit."""
        return self.mix.shares() if self.mix else [np.ones(1, np.float32)]

    def intercept(self) -> float:
        """What the mix adds to every row's logit, beside its members' shares."""
        return self.mix.intercept() if self.mix else 0.0

    def shares(self) -> dict[str, float]:
        return {name: float(shares.sum()) for name, shares in zip(self.names, self.setting_shares(), strict=True)}

    def arrays(self) -> dict[str, Array]:
        owners = [*zip(self.names, self.learners, strict=True), ("mix", self.mix)]
        return {f"{name}.{part}": array for name, owner in owners if owner for part, array in owner.arrays().items()}


def run_all(steps: list[Callable[[Examples], Prediction]], examples: Examples) -> list[Prediction]:
    """Learners share no state, so each can have a thread. One or two keep up with the reader, and do better without."""
    if len(steps) <= 2 or len(examples.slots) < THREADED:
        return [step(examples) for step in steps]
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(lambda step: step(examples), steps))


@kernel
def to_probabilities(logits: Array) -> None:
    """The sigmoid, in place. The last few also go through a whole vector, since scalar code would round differently."""
    whole, rest = len(logits) // LANES * LANES, scratch(LANES, np.float32)
    for at in range(0, whole, LANES):
        store(logits, at, sigmoid(load(logits, at)))
    for j in range(LANES):
        rest[j] = logits[whole + j] if whole + j < len(logits) else 0
    store(rest, 0, sigmoid(load(rest, 0)))
    for at in range(whole, len(logits)):
        logits[at] = rest[at - whole]
