"""How often the interval of --baseline covers the true difference in log loss: python -m bench.coverage

Each simulated log is scored by a model and a baseline whose errors are shared by the rows of a request and of an hour.
The true difference is that of the process that makes the logs, from two million independent rows.
"""

from dataclasses import dataclass, replace

import click
import numpy as np

from bench import harness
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
CASES = {
    "a day": DAY,
    "2 hours": replace(DAY, hours=2, requests=500),
    "3 hours": replace(DAY, hours=3, requests=500),
    "6 hours": replace(DAY, hours=6, requests=300),
    "10 days": replace(DAY, hours=240, requests=15),
    "10 days, adjacent hours correlated 0.8": replace(DAY, hours=240, requests=15, persistence=0.8),
    "a day, adjacent hours correlated 0.3": replace(DAY, persistence=0.3),
    "a day, very uneven traffic": replace(DAY, uneven=1),
    "5 hours, very uneven traffic": replace(DAY, hours=5, requests=300, uneven=1),
    "a day, weighted": replace(DAY, weights=1),
    "a day, a tenth of the non-clicks": replace(DAY, negative_rate=0.1),
    "a day, shuffled": replace(DAY, shuffled=True),
    "a day, without times": replace(DAY, timed=False),
    "one hour, requests alone correlated": replace(DAY, hours=1, requests=2000, by_hour=0),
    "a day, independent rows": replace(DAY, by_hour=0, by_request=0),
    "a day, about 5 clicks": replace(DAY, requests=5, logit=-5.8),
}


@click.command()
@click.option("--seeds", default=2000, help="Simulated logs for each case.")
def main(seeds: int) -> None:
    rows = ([name, *(f"{case.coverage(count):.1%}" for count in (200, seeds))] for name, case in CASES.items())
    harness.table(["log", "covered, of the first 200", f"of {seeds:,}"], rows)


if __name__ == "__main__":
    main()
