"""`--by`: slices of the held-out rows where a run has any, and otherwise of the progressive ones."""

import numpy as np

from onlinectr.evaluation.metrics import Metrics
from onlinectr.evaluation.slices import Slices, informative_columns
from onlinectr.model import Model
from onlinectr.options.config import Config
from onlinectr.schema import normalise
from onlinectr.training import Callback, Step, Summary

CHOSEN_COLUMNS, CHOOSING_ROWS = 3, 1000


class Slicer(Callback):
    """Computes metrics by slice. Without `--by`, it chooses the columns from the first rows."""

    def __init__(self, model: Model, config: Config) -> None:
        validation = config.validation
        self.holds_out = validation.holds_out or validation.passes > 1 or config.noise.denoise
        self.schema, self.training = model.schema, model.progressive.whole
        titles = {normalise(title): title for title in config.reporting.by}
        self.slices = [Slices(self.schema, title) for title in titles.values()]
        self.waiting: list[Step] | None = None if titles else []

    def trained(self, step: Step) -> None:
        if not self.holds_out:
            return self.held_out(step)
        for slices in self.slices:
            slices.check(step.rows)  # now, rather than after all the training
        return None

    def held_out(self, step: Step) -> None:
        if self.waiting is None:
            for slices in self.slices:
                slices.add(step.rows, step.scores.probabilities)
        elif len(step.rows):
            self.waiting.append(step)
            if sum(len(waiting.rows) for waiting in self.waiting) >= CHOOSING_ROWS:
                self.choose()

    def choose(self) -> None:
        steps, self.waiting = self.waiting, None
        if steps:
            hashes = np.concatenate([step.rows.hashes for step in steps])[:CHOOSING_ROWS]
            self.slices = [
                Slices(self.schema, name) for name in informative_columns(self.schema, hashes, CHOSEN_COLUMNS)
            ]
            for step in steps:
                self.held_out(step)

    def found(self) -> dict[str, list[Metrics]]:
        self.choose()
        return {slices.title: slices.summary(self.training.rate) for slices in self.slices}

    def finish(self, model: Model, summary: Summary) -> None:
        summary["slices"] = self.found()
