"""Running models side by side over one stream of rows.

A heat is the options of one model, or of up to eight plain FTRLs that share a table. Heats know nothing of each other,
so a heat's losses are the same wherever it runs, and whichever others run with it.
"""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.pipeline import Features
from onlinectr.learners import ftrl
from onlinectr.learners.maths import log, sigmoid
from onlinectr.model import Model
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES, lane, load
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.routing import Routed
from onlinectr.schema import Schema
from onlinectr.training import assess, score

Heat = tuple[Learning, ...]


class Result(NamedTuple):
    options: Learning
    progressive: float  # mean log loss
    holdout: float | None


class Single:
    """Any model, run just as `fit` runs it."""

    def __init__(self, heat: Heat, schema: Schema) -> None:
        self.model = Model(Layout(), schema, heat[0])

    def learn(self, batch: Batch) -> None:
        self.model.learn(batch)

    def results(self, held: Iterable[Routed]) -> list[Result]:
        tallies = self.model.progressive.whole, assess(self.model, score(self.model.predict, held)).whole
        progressive, holdout = (tally.loss / tally.weight if tally.weight else None for tally in tallies)
        return [Result(self.model.options, progressive or 0.0, holdout)]


class Grid:
    """FTRLs that differ only in their settings, one to a lane."""

    def __init__(self, heat: Heat, schema: Schema) -> None:
        self.heat = heat
        self.features = Features(schema, heat[0])
        self.learner = ftrl.Ftrl([setting_of(heat[i % len(heat)]) for i in range(LANES)], self.features)
        self.sums = np.zeros(LANES + 1)

    def learn(self, batch: Batch) -> None:
        add_losses(self.learner.learn(self.features.learn(batch)).logits, batch.labels, batch.weights, self.sums)

    def results(self, held: Iterable[Routed]) -> list[Result]:
        sums = np.zeros(LANES + 1)
        for batch, _ in held:
            add_losses(self.learner.predict(self.features.apply(batch)).logits, batch.labels, batch.weights, sums)
        return [
            Result(options, float(self.sums[i] / (self.sums[-1] or 1)), float(sums[i] / sums[-1]) if sums[-1] else None)
            for i, options in enumerate(self.heat)
        ]


def setting_of(options: Learning) -> ftrl.Setting:
    return ftrl.Setting(**{name: value for name, value in options.stated().items() if name in ftrl.Setting._fields})


@kernel
def add_losses(logits: Array, labels: Array, weights: Array, sums: Array) -> None:
    """Add each lane's log loss to `sums`, and the rows' weight to its last element."""
    for r in range(len(labels)):
        logit, y = load(logits, r * LANES), labels[r]
        loss = -y * log(sigmoid(logit)) - (1 - y) * log(sigmoid(-logit))
        for i in range(LANES):
            sums[i] += np.float64(weights[r]) * lane(loss, i)
        sums[LANES] += weights[r]


def race(heats: Sequence[Heat], schema: Schema, training: Iterable[Batch], held: Iterable[Routed]) -> list[Result]:
    """Each model's losses, in the order of the heats. `held` is gone through once for each, after `training`."""
    runners: list[Single | Grid] = [Grid(heat, schema) if heat[1:] else Single(heat, schema) for heat in heats]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for batch in training:
            for learning in [threads.submit(runner.learn, batch) for runner in runners]:
                learning.result()
    return [result for runner in runners for result in runner.results(held)]
