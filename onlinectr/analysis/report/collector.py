"""`--report`: gathers what the page shows as the rows go by."""

import contextlib
from pathlib import PurePath
from typing import Any

from onlinectr.analysis.report.page_content import PageContent
from onlinectr.analysis.report.process import RenderProcess
from onlinectr.analysis.report.regions import Plane
from onlinectr.analysis.report.series import BaselineHistory, History, ranking
from onlinectr.analysis.report.slicing import ChoosingSlicer, Slicer
from onlinectr.analysis.summary import columns
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Tally
from onlinectr.model.steps import Callback, Step, Summary
from onlinectr.options.config import Config
from onlinectr.support.wording import without_secrets


def without_credentials(value: Any) -> Any:
    """Remove the password and query from a URL, since reports are shared."""
    return without_secrets(value) if isinstance(value, str) else value


class Reporter(Callback):
    def __init__(self, model: Model, config: Config, path: str, files: contextlib.ExitStack) -> None:
        self.press = files.enter_context(RenderProcess(path))
        self.config = config
        self.training, self.held = model.progressive.whole, Tally()
        self.history = History(model.ensemble.names, model.schema.time is not None)
        self.slicer = None if config.reporting.by else ChoosingSlicer(model, config)
        self.plane = Plane() if len(model.schema.numeric) == 2 else None
        self.baseline = BaselineHistory() if config.baseline_name else None
        self.logs: dict[str, None] = {}

    def trained(self, step: Step) -> None:
        self.add("progressive", step)
        if self.slicer:
            self.slicer.trained(step)

    def held_out(self, step: Step) -> None:
        self.add("holdout", step)
        self.held.add(step.scores.probabilities, step.rows.labels, step.rows.weights)
        if self.slicer:
            self.slicer.held_out(step)

    def add(self, part: str, step: Step) -> None:
        self.logs[step.rows.source] = None
        self.history.add(part, step.rows, step.scores)
        if self.baseline and (part == "holdout" or not self.config.has_holdout):
            self.baseline.add(step.rows, step.scores.probabilities)
        if self.plane:
            self.plane.add(part, step.rows)

    def finish(self, model: Model, summary: Summary) -> None:
        tally = self.held if self.held.rows else self.training
        content = PageContent(
            logs=[PurePath(log).name for log in self.logs],
            summary=summary | {"columns": columns(model.schema)},
            options={"bits": model.options.bits}
            | model.layout.stated()
            | model.options.stated()
            | {name: without_credentials(value) for name, value in self.config.options().items() if name != "report"},
            slices=self.slicer.found() if self.slicer else summary["slices"],
            losses=self.history.losses(self.training.rate),
            clicks=self.history.clicks(),
            ranking=ranking(tally, model.schema.impressions is not None or tally.weight == tally.rows),
            regions=self.plane.regions(model) if self.plane else None,
            differences=self.baseline.differences() if self.baseline else None,
            baseline_ranking=ranking(self.baseline.tally, False) if self.baseline else None,
        )
        self.press.write(content)


def reporters(model: Model, config: Config, files: contextlib.ExitStack) -> list[Callback]:
    """The callbacks of `--by` and `--report`, in that order, since the page shows the slices."""
    options = config.reporting
    callbacks: list[Callback] = [Slicer(model, config)] if options.by else []
    return [*callbacks, Reporter(model, config, options.report, files)] if options.report else callbacks
