"""`--by` for a followed log, whose columns may change with each header."""

from dataclasses import replace

from onlinectr.analysis.report.slicing import RecentSlicer
from onlinectr.logs.reading.extra_columns import with_defaults
from onlinectr.model.model import Model
from onlinectr.model.steps import Step
from onlinectr.options.config import Config


class LiveSlicer(RecentSlicer):
    """Rows that lack a column of the model, or of an earlier header, count as having no value in it."""

    def __init__(self, model: Model, config: Config) -> None:
        super().__init__(model, config)
        self.known_columns = set(model.schema.columns)

    def add(self, step: Step, judged: bool) -> None:
        if cells := step.rows.cells:
            self.known_columns.update(cells.names)
            if absent := sorted(self.known_columns.difference(cells.names)):
                cells = with_defaults(cells, dict.fromkeys(absent, ""))
                step = step._replace(rows=replace(step.rows, cells=cells))
        super().add(step, judged)
