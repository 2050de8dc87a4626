"""What `--baseline` and `--group` add to the metrics of some scored rows."""

import numpy as np

from onlinectr.analysis.evaluation.paired import PairedSums
from onlinectr.analysis.evaluation.ranking import RequestRanking
from onlinectr.batch import Array, Batch
from onlinectr.model.scorecard import Metrics, Tally
from onlinectr.model.steps import Step
from onlinectr.schema import Schema


class Evaluation:
    """The metrics of one series of predictions, with those within requests if the rows have any."""

    def __init__(self, grouped: bool) -> None:
        self.tally = Tally()
        self.ranking = RequestRanking() if grouped else None

    def add(self, rows: Batch, probabilities: Array, ranked_by: Array) -> None:
        self.tally.add(probabilities, rows.labels, rows.weights)
        if self.ranking:
            self.ranking.add(rows, ranked_by)

    def metrics(self, base_rate: float) -> Metrics:
        return self.tally.metrics(base_rate) | (self.ranking.metrics() if self.ranking else {})


class Comparison:
    """The model beside the baseline, on the rows that have one."""

    def __init__(self, schema: Schema, grouped: bool) -> None:
        self.schema = schema
        self.model = Evaluation(grouped)
        self.baseline = Evaluation(grouped)
        self.paired = PairedSums(counts=not schema.has_row_weights)
        self.missing = 0
        self.served = False  # whether the model knew more of any row than a scorer would
        self.adjusted = 0

    def add(self, step: Step) -> None:
        rows, probabilities, baselines = with_baseline(step.rows, step.scores.probabilities)
        self.missing += len(step.rows) - len(rows)
        if not len(rows):
            return
        own_ranking, baseline_ranking = probabilities, baselines
        if step.ranking and step.ranking.baseline is not None and step.ranking.adjusted is not None:
            known = ~np.isnan(step.ranking.baseline)
            own_ranking, baseline_ranking = step.ranking.model[known], step.ranking.baseline[known]
            self.served = True
            self.adjusted += int(np.count_nonzero(step.ranking.adjusted))
        self.model.add(rows, probabilities, own_ranking)
        self.baseline.add(rows, baselines, baseline_ranking)
        self.paired.add(rows, probabilities)

    def metrics(self, base_rate: float) -> Metrics:
        own = self.paired.metrics(base_rate) | self.baseline.metrics(base_rate)
        if self.served:
            own["serve_as"] = {"columns": list(map(self.schema.title, self.schema.serve_as)), "adjusted": self.adjusted}
        return own | {"missing": self.missing, "model": self.model.metrics(base_rate)}


def with_baseline(rows: Batch, probabilities: Array) -> tuple[Batch, Array, Array]:
    """The rows that have a baseline, with the model's predictions and the baseline's."""
    if rows.baselines is None:  # they waited for their clicks in a run that read none
        return rows[:0], probabilities[:0], np.empty(0)
    known = ~np.isnan(rows.baselines)
    if known.all():
        return rows, probabilities, rows.baselines
    return rows[known], probabilities[known], rows.baselines[known]
