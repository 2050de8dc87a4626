"""`--by`: slices of the held-out rows where a run has any, and otherwise of the progressive ones."""

from typing import Any

import numpy as np

from onlinectr.analysis.evaluation.slice_keys import FEW_VALUES
from onlinectr.analysis.evaluation.slices import RecentSlices, Slices, informative_columns
from onlinectr.batch import Batch
from onlinectr.logs.columns.masking import rearranged
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Metrics
from onlinectr.model.steps import Callback, Step, Summary
from onlinectr.options.config import Config
from onlinectr.schema import normalise
from onlinectr.support.sampling import UniformSample

FIRST_ROWS = 1000
CANDIDATES, CHOSEN_COLUMNS = 8, 3


class Slicer(Callback):
    """Computes metrics by slice. Steps wait until the first rows have shown how to read each column."""

    def __init__(self, model: Model, config: Config) -> None:
        self.holds_out = config.has_holdout
        self.names = {normalise(name): name for name in config.reporting.by}
        self.schema = model.schema
        self.training = model.progressive.whole
        self.time_format = config.layout.time_format or model.layout.time_format
        self.slices: list[Any] = []
        self.first_rows: list[Batch] = []
        self.wanted = FIRST_ROWS
        self.waiting: list[Step] = []

    def trained(self, step: Step) -> None:
        self.add(step, judged=not self.holds_out)

    def held_out(self, step: Step) -> None:
        self.add(step, judged=True)

    def add(self, step: Step, judged: bool) -> None:
        if not len(step.rows):
            return
        self.waiting += [step] * judged
        if self.wanted:
            self.first_rows.append(step.rows[: self.wanted])
            self.wanted -= len(self.first_rows[-1])
        if not self.wanted:
            self.catch_up()
        for slices in self.slices:
            slices.columns.check(step.rows)  # now, rather than after all the training

    def catch_up(self) -> None:
        if self.first_rows:
            self.slices = list(map(self.slices_for, self.columns()))
            self.wanted = 0
        for step in self.waiting:
            for slices in self.slices:
                slices.add(step.rows, step.scores.probabilities)
        self.first_rows, self.waiting = [], []

    def columns(self) -> list[str]:
        return list(self.names.values())

    def slices_for(self, name: str) -> Slices | RecentSlices:
        return Slices(self.schema, name, self.first_rows, self.time_format)

    def found(self) -> dict[str, list[Metrics]]:
        self.catch_up()
        return {slices.columns.title: slices.summary(self.training.rate) for slices in self.slices}

    def finish(self, model: Model, summary: Summary) -> None:
        summary["slices"] = self.found()


class RecentSlicer(Slicer):
    """For `--follow`: the slices of the last `--recent-rows`."""

    def __init__(self, model: Model, config: Config) -> None:
        super().__init__(model, config)
        self.size = config.following.recent_rows

    def add(self, step: Step, judged: bool) -> None:
        """A service may drop a column that leaks the label, and read on without it.

        Rows have no cells if they began to wait for their clicks in a run without `--by`.
        """
        if step.rows.cells:
            super().add(step._replace(rows=rearranged(step.rows, self.schema)), judged)

    def slices_for(self, name: str) -> RecentSlices:
        return RecentSlices(self.schema, name, self.first_rows, self.time_format, self.size)


class ChoosingSlicer(Slicer):
    """Slices by columns with few values. The first rows give the candidates, and the whole log decides among them."""

    def __init__(self, model: Model, config: Config) -> None:
        super().__init__(model, config)
        self.sample = UniformSample(2 * FIRST_ROWS)

    def add(self, step: Step, judged: bool) -> None:
        super().add(step, judged)
        self.sample.add(step.rows)
        self.slices = [slices for slices in self.slices if slices.arrivals <= FEW_VALUES]

    def columns(self) -> list[str]:
        return informative_columns(self.schema, np.concatenate([rows.hashes for rows in self.first_rows]))[:CANDIDATES]

    def found(self) -> dict[str, list[Metrics]]:
        found, best = super().found(), informative_columns(self.schema, self.sample.rows()[1].hashes)
        return dict([(name, found[name]) for name in best if name in found][:CHOSEN_COLUMNS])
