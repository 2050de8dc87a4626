"""Fair metrics for a model with `--serve-as`, whose logged rows tell it what no scorer knows, such as an ad's position.

A row's effect d is the model's logit with the logged values, less that with the served ones. Requests are ranked
without it. For log loss the model keeps it, so the baseline q must have it too. A running logistic regression

    logit p = logit q + a + b d + c logit q

then stands in for the baseline. c undoes the credit that q gave to ads for their positions. A second regression,
without c, finds b near 0 if q has the effect already. Then q stays as it is, and d is taken out of its ranking.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.masking import rearranged
from onlinectr.logs.reading.served_values import served_row, with_served_values
from onlinectr.model.model import Model
from onlinectr.model.scores import Scores
from onlinectr.model.steps import RankingScores, Step
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import inline, kernel
from onlinectr.options.config import Config
from onlinectr.support.routing import Routed

LEAST_BLOCK, BLOCKS = 64, 32  # progressive effects are renewed after so many rows, or this fraction of the rows so far
LACKING = 0.3  # a baseline has the effect if b is a standard deviation below this


class RunningRegression(NamedTuple):
    """The normal posterior of a, b and c, as in an extended Kalman filter."""

    mean: Array
    covariance: Array

    @classmethod
    def prior(cls, variance_of_c: float) -> "RunningRegression":
        return cls(np.array([0.0, 1.0, 0.0]), np.diag([1.0, 0.25, variance_of_c]))


class AsServed:
    """For one series of rows: a hold-out, a day of a backtest, or a run's progressive rows."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.schema = model.schema
        self.served = served_row(model.schema, model.layout)
        self.regressions = RunningRegression.prior(0.1), RunningRegression.prior(0.0)
        self.has_effects = False  # a log without the columns gives none

    def logits(self, rows: Batch) -> Array:
        """[2, rows]: with the logged values, and with the served ones."""
        rows = rearranged(rows, self.schema)
        served = with_served_values(rows, self.schema, self.served)
        return np.array([logit(self.model.predict(own).probabilities) for own in (rows, served)])

    def frozen(self, step: Step) -> Step:
        """A step that the model has scored, and not learned."""
        return self.with_effects(step, *self.logits(step.rows)) if len(step.rows) else step

    def progressive(self, routed: Routed, rows: Batch, learn: Callable[[Batch], Scores]) -> Step:
        """Learn the rows in blocks. Each block's effects are from before it is learned, and so free of its labels."""
        logits, scores = [], []
        rest = rows
        while len(rest):
            size = max(LEAST_BLOCK, self.model.progressive.whole.rows // BLOCKS)
            logits.append(self.logits(rest[:size]))
            scores.append(learn(rest[:size]))
            rest = rest[size:]
        if not scores:
            return Step(routed, rows, learn(rows))
        joined = Scores.concatenated(scores)
        return self.with_effects(Step(routed, rows, joined), *np.hstack(logits))

    def with_effects(self, step: Step, logged: Array, served: Array) -> Step:
        rows = step.rows
        own = served + (logit(step.scores.probabilities) - logged)  # in this order, a frozen model's ties stay ties
        self.has_effects |= bool((logged != served).any())
        if rows.baselines is None or not self.has_effects:
            return step._replace(ranking=RankingScores(own, None, None))
        baselines = rows.baselines.copy()
        ranked = logit(baselines)
        adjusted = np.zeros(len(rows), bool)
        adjust_baselines(self.regressions, logged - served, rows.labels, rows.weights, baselines, ranked, adjusted)
        return step._replace(rows=replace(rows, baselines=baselines), ranking=RankingScores(own, ranked, adjusted))


def as_served(model: Model, config: Config) -> AsServed | None:
    """None if no metric of the run needs it."""
    return AsServed(model) if model.schema.serve_as and (config.roles.group or config.baseline_name) else None


def logit(probabilities: Array) -> Array:
    probabilities = probabilities.astype(np.float64)
    return np.log(probabilities / (1 - probabilities))


@kernel
def adjust_baselines(
    regressions: tuple, effects: Array, labels: Array, weights: Array, baselines: Array, logits: Array, adjusted: Array
) -> None:
    """Change `baselines`, or their `logits` for ranking, in place."""
    full, test = regressions
    x = scratch(3, np.float64)
    for row in range(len(effects)):
        if math.isnan(baselines[row]):
            continue
        x[0] = 1
        x[1] = effects[row]
        x[2] = logits[row]
        adjusted[row] = test.mean[1] + math.sqrt(test.covariance[1, 1]) > LACKING
        predict_and_learn(test, x, labels[row], weights[row])
        p = predict_and_learn(full, x, labels[row], weights[row])
        if adjusted[row]:
            baselines[row] = p
        else:
            logits[row] -= effects[row]


@inline
def predict_and_learn(regression: RunningRegression, x: Array, y: float, weight: float) -> float:
    """Returns the probability from before the update. x is 1, d and logit q."""
    mean, covariance = regression
    spread = scratch(3, np.float64)  # the covariance times x
    z = x[2]
    variance = 0.0
    for i in range(3):
        spread[i] = covariance[i, 0] * x[0] + covariance[i, 1] * x[1] + covariance[i, 2] * x[2]
        variance += spread[i] * x[i]
        z += mean[i] * x[i]
    p = 1 / (1 + math.exp(-max(min(z, 30.0), -30.0)))
    curvature = weight * max(p * (1 - p), 0.01 * abs(y - p))  # the second bounds the step for a heavy or unlikely row
    gain = 1 / (1 + curvature * variance)
    for i in range(3):
        mean[i] += spread[i] * gain * weight * (y - p)
        for j in range(3):
            covariance[i, j] -= spread[i] * spread[j] * gain * curvature
    return p
