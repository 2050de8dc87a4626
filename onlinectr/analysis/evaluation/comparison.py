"""What `--baseline` and `--group` add to the metrics of some scored rows."""

import numpy as np

from onlinectr.analysis.evaluation.paired import PairedSums
from onlinectr.analysis.evaluation.ranking import RequestRanking
from onlinectr.batch import Array, Batch
from onlinectr.model.scorecard import Metrics, Tally
from onlinectr.schema import Schema


class Evaluation:
    """The metrics of one series of predictions, with those within requests if the rows have any."""

    def __init__(self, grouped: bool) -> None:
        self.tally = Tally()
        self.ranking = RequestRanking() if grouped else None

    def add(self, rows: Batch, probabilities: Array) -> None:
        self.tally.add(probabilities, rows.labels, rows.weights)
        if self.ranking:
            self.ranking.add(rows, probabilities)

    def metrics(self, base_rate: float) -> Metrics:
        return self.tally.metrics(base_rate) | (self.ranking.metrics() if self.ranking else {})


class Comparison:
    """The model beside the baseline, on the rows that have one."""

    def __init__(self, schema: Schema, grouped: bool) -> None:
        self.model, self.baseline = Evaluation(grouped), Evaluation(grouped)
        self.paired = PairedSums(counts=not schema.weight)
        self.missing = 0

    def add(self, scored: Batch, probabilities: Array) -> None:
        rows, probabilities, baselines = with_baseline(scored, probabilities)
        self.missing += len(scored) - len(rows)
        if not len(rows):
            return
        self.model.add(rows, probabilities)
        self.baseline.add(rows, baselines)
        self.paired.add(rows, probabilities)

    def metrics(self, base_rate: float) -> Metrics:
        own = self.paired.metrics(base_rate) | self.baseline.metrics(base_rate)
        return own | {"missing": self.missing, "model": self.model.metrics(base_rate)}


def with_baseline(rows: Batch, probabilities: Array) -> tuple[Batch, Array, Array]:
    """The rows that have a baseline, with the model's predictions and the baseline's."""
    if rows.baselines is None:  # they waited for their clicks in a run that read none
        return rows[:0], probabilities[:0], np.empty(0)
    if (known := ~np.isnan(rows.baselines)).all():
        return rows, probabilities, rows.baselines
    return rows[known], probabilities[known], rows.baselines[known]
