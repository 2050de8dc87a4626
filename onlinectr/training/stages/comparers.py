"""The callbacks of `--baseline`, `--against` and `--group`, and the check of frozen against progressive metrics."""

from onlinectr.analysis.evaluation.comparison import Comparison
from onlinectr.analysis.evaluation.disagreement import disagreement, pooled
from onlinectr.analysis.evaluation.ranking import RequestRanking
from onlinectr.model.model import Model
from onlinectr.model.steps import Callback, Step, Summary
from onlinectr.options.config import Config


class Comparer(Callback):
    """Compares the model with the baseline on the held-out rows or, in a run without any, on the progressive ones."""

    def __init__(self, model: Model, config: Config) -> None:
        self.name, self.holds_out = config.baseline_name, config.has_holdout
        self.training = model.progressive.whole
        self.comparison = Comparison(model.schema, bool(config.roles.group))

    def trained(self, step: Step) -> None:
        if not self.holds_out:
            self.held_out(step)

    def held_out(self, step: Step) -> None:
        self.comparison.add(step)

    def finish(self, model: Model, summary: Summary) -> None:
        summary["baseline"] = {"name": self.name} | self.comparison.metrics(self.training.rate)


class Ranker(Callback):
    def __init__(self) -> None:
        self.parts = {"progressive": RequestRanking(), "holdout": RequestRanking()}

    def trained(self, step: Step) -> None:
        self.parts["progressive"].add(step.rows, step.ranked_by)

    def held_out(self, step: Step) -> None:
        self.parts["holdout"].add(step.rows, step.ranked_by)

    def finish(self, model: Model, summary: Summary) -> None:
        for part, ranking in self.parts.items():
            if summary.get(part):
                summary[part] |= ranking.metrics()


class DisagreementCheck(Callback):
    def finish(self, model: Model, summary: Summary) -> None:
        progressive = summary.get("progressive") or model.progressive.whole.metrics(model.base_rate)
        held = "on the hold-out" if "progressive" in summary else "on these rows"
        frozen = {held: summary["holdout"], "in the backtest": pooled(summary.get("backtest", ()))}
        for where, metrics in frozen.items():
            if metrics and (sentence := disagreement(progressive, metrics, where)):
                summary.setdefault("disagreement", sentence)


def comparers(model: Model, config: Config) -> list[Callback]:
    callbacks: list[Callback] = [Ranker()] if config.roles.group else []
    return [*callbacks, Comparer(model, config)] if config.baseline_name else callbacks
