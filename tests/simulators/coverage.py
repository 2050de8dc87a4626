"""Simulated logs, scored by a model and a baseline whose errors are shared by the rows of a request and of an hour."""

from dataclasses import dataclass

import numpy as np

from onlinectr.analysis.evaluation.paired import PairedSums
from onlinectr.batch import Batch


@dataclass(frozen=True)
class Process:
    hours: int = 24
    requests: int = 100  # in an average hour
    size: int = 10  # of a request
    logit: float = -2.5
    by_hour: float = 0.25  # the standard deviation of the effect that the baseline misses
    by_request: float = 0.5
    persistence: float = 0.0  # the correlation of adjacent hours' effects
    uneven: float = 0.0  # the standard deviation of an hour's log traffic
    weights: float = 0.0  # and of a request's log weight
    negative_rate: float = 1.0
    timed: bool = True
    shuffled: bool = False

    def predictions(self, draw, hour, request):
        """The true probabilities, the model's and the baseline's, for rows with these standard normal effects."""
        known, hour, request = (
            self.logit + draw.normal(0, 0.7, len(hour)),
            self.by_hour * hour,
            self.by_request * request,
        )
        logits = known + hour + request, known + 0.5 * (hour + request) - 0.1, known + 0.3
        return [1 / (1 + np.exp(-own)) for own in logits]

    def truth(self):
        draw = np.random.default_rng(2**32)
        y, p, q = self.predictions(draw, *draw.normal(size=(2, 2_000_000)))
        return float(np.mean(y * np.log(q / p) + (1 - y) * np.log((1 - q) / (1 - p))))

    def log(self, seed):
        draw = np.random.default_rng(seed)
        effects = draw.normal(size=self.hours)
        for at in range(1, self.hours):
            effects[at] = self.persistence * effects[at - 1] + np.sqrt(1 - self.persistence**2) * effects[at]
        traffic = np.ceil(self.requests * draw.lognormal(0, self.uneven, self.hours)).astype(int)
        hour = np.repeat(np.arange(self.hours), traffic * self.size)
        request = np.arange(len(hour)) // self.size
        y, p, q = self.predictions(draw, effects[hour], draw.normal(size=traffic.sum())[request])
        labels = draw.random(len(y)) < y
        weights = draw.lognormal(0, self.weights, traffic.sum())[request] / np.where(labels, 1, self.negative_rate)
        times = 1.7e9 // 3600 * 3600 + hour * 3600.0 if self.timed else np.full(len(y), np.nan)
        rows = np.flatnonzero(labels | (draw.random(len(y)) < self.negative_rate))
        rows = draw.permutation(rows) if self.shuffled else rows
        nothing = np.empty((len(y), 0))
        batch = Batch("", hour, nothing, nothing, labels.astype("f4"), weights.astype("f4"), times, baselines=q)
        return batch[rows], p[rows].astype("f4")

    def coverage(self, seeds):
        truth, covered = self.truth(), 0
        for seed in range(seeds):
            paired = PairedSums(counts=not self.weights)
            paired.add(*self.log(seed))
            low, high = paired.metrics(0.1)["interval"]
            covered += low <= truth <= high
        return covered / seeds


DAY = Process()
