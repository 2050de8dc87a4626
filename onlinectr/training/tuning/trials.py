"""Running models side by side over one stream of rows.

A trial is the options of one model, or of up to eight plain FTRLs that share a table. Trials share no state,
so a trial's losses are the same wherever it runs, and whichever others run with it.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.ensemble import to_probabilities
from onlinectr.model.learners.linear.ftrl import Ftrl, setting_of
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Tally
from onlinectr.model.steps import assess, score
from onlinectr.native.vectors import LANES
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.cores import usable_cores
from onlinectr.support.routing import Routed

Trial = tuple[Learning, ...]


class Result(NamedTuple):
    options: Learning
    progressive: float  # mean log loss
    holdout: float | None


class ModelTrial:
    """Any model, run just as `fit` runs it."""

    def __init__(self, trial: Trial, schema: Schema) -> None:
        self.model = Model(Layout(), schema, trial[0])

    def learn(self, batch: Batch) -> None:
        self.model.learn(batch)

    def results(self, held: Iterable[Routed]) -> list[Result]:
        holdout = assess(self.model, score(self.model.predict, held))
        return [result_of(self.model.options, self.model.progressive.whole, holdout.whole)]


class GridTrial:
    """FTRLs that differ only in their settings, each in one lane of the same SIMD vectors."""

    def __init__(self, trial: Trial, schema: Schema) -> None:
        self.trial = trial
        self.features = Features(schema, trial[0])
        self.learner = Ftrl([setting_of(trial[i % len(trial)]) for i in range(LANES)], self.features)
        self.progressive = [Tally() for _ in trial]

    def learn(self, batch: Batch) -> None:
        examples = self.features.learn(batch)
        add_losses(self.progressive, self.learner.learn(examples).logits, batch)

    def results(self, held: Iterable[Routed]) -> list[Result]:
        holdout = [Tally() for _ in self.trial]
        for batch, _ in held:
            add_losses(holdout, self.learner.predict(self.features.apply(batch)).logits, batch)
        return list(map(result_of, self.trial, self.progressive, holdout))


def add_losses(tallies: Sequence[Tally], logits: Array, batch: Batch) -> None:
    by_setting = np.ascontiguousarray(logits.T)
    to_probabilities(by_setting.ravel())
    for tally, probabilities in zip(tallies, by_setting, strict=False):
        tally.add(probabilities, batch.labels, batch.weights)


def result_of(options: Learning, progressive: Tally, holdout: Tally) -> Result:
    held_loss = holdout.loss / holdout.weight if holdout.weight else None
    return Result(options, progressive.loss / (progressive.weight or 1), held_loss)


def run_trials(
    trials: Sequence[Trial], schema: Schema, training: Iterable[Batch], held: Iterable[Routed]
) -> list[Result]:
    """Each model's losses, in the order of the trials. `held` is gone through once for each, after `training`."""
    runners: list[ModelTrial | GridTrial] = [
        GridTrial(trial, schema) if len(trial) > 1 else ModelTrial(trial, schema) for trial in trials
    ]
    with ThreadPoolExecutor(usable_cores()) as threads:
        for batch in training:
            futures = [threads.submit(runner.learn, batch) for runner in runners]
            for future in futures:
                future.result()
    return [result for runner in runners for result in runner.results(held)]
