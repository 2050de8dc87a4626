"""The learning loop for conversions that arrive late.

A row is scored, counted and written to `--predictions` when it comes. `LateLearner` learns it at its checks. Only once
its wait is over do the metrics, the leak test and the noise flags see it, with its first scores and its final label.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch
from onlinectr.checks.check import Check
from onlinectr.checks.leaks.leak_filter import refuse_leaks
from onlinectr.errors import DataError
from onlinectr.logs.outputs.stored_text import with_cells
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Scorecard
from onlinectr.model.scores import Scores
from onlinectr.model.steps import Step, Summary
from onlinectr.options.config import Config
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import SavedComponents
from onlinectr.training.conversions.arrivals import LATEST
from onlinectr.training.conversions.late_labels import CONVERSIONS, Conversions, LabelsSoFar
from onlinectr.training.conversions.unfinished import UNFINISHED, UnfinishedRows
from onlinectr.training.loop import LearningLoop

log = logging.getLogger(__name__)

LEAK_TEST_CONVERSIONS = 1000  # with fewer among the finished rows, unfinished ones are tested for leaks too
LEAK_TEST_ROWS = 1_000_000


class ConversionLoop(LearningLoop):
    def __init__(
        self,
        model: Model,
        saved: SavedComponents,
        config: Config,
        guard: Check,
        can_restart: Callable[[], bool],
        conversions: Conversions,
    ) -> None:
        super().__init__(model, saved, config, guard, can_restart)
        self.config = config
        self.conversions = conversions
        saved.take(CONVERSIONS)
        self.unfinished = UnfinishedRows(model, saved.take(UNFINISHED), config, conversions, self.finish_rows)
        self.learner = self.unfinished.learner
        self.components.append(self.unfinished)
        self.keeps_cells = bool(config.reporting.by or config.reporting.report or config.noise.noise_out)
        self.judges_start = not self.learner.successes  # of the conversions' log
        self.forget_estimates()

    def learn(self, routed: Routed) -> Step:
        rows = routed.rows(Status.TRAINED)
        step = Step(routed, rows, self.learn_rows(rows))
        for callback in self.callbacks:
            callback.scored(step)
        if self.judges_start and self.config.following.follow and (problem := self.learner.start.problem()):
            log.warning("%s", problem)
            self.judges_start = False
        return step

    def learn_rows(self, rows: Batch) -> Scores:
        parts = iter([replace(rows, cells=rows.cells if self.keeps_cells else None, fingerprints=None)])
        for check in self.checks:
            if check is not self.leaks:
                parts = check.before_learning(parts)
        return Scores.concatenated([scores for part in parts for scores in self.learner.add(part)])

    def finish_rows(self, rows: Batch, scores: Scores) -> None:
        self.forget_estimates()
        for _ in self.leaks.before_learning([rows]):
            pass
        self.model.progressive.add(rows, scores.probabilities, scores.members)
        rows = self.with_run_columns(rows)
        step = Step(Routed.of(rows), rows, scores)
        if self.as_served:
            step = self.as_served.frozen(step)
        for callback in self.callbacks:
            callback.trained(step)

    def estimated_steps(self) -> Iterator[Step]:
        """A log that is shorter than the wait would have no metrics, so they are estimated as a hold-out's are."""
        if self.model.progressive.whole.rows:
            return
        self.unfinished.estimated = True
        labels = self.frozen_labels()
        for piece in self.learner.cohorts:
            rows = self.with_run_columns(piece.rows)
            step = labels(Step(Routed.of(rows), rows, piece.scores))
            self.model.progressive.add(step.rows, step.scores.probabilities, step.scores.members)
            yield self.as_served.frozen(step) if self.as_served else step

    def forget_estimates(self) -> None:
        if self.unfinished.estimated:
            self.unfinished.estimated = False
            empty = Scorecard(self.model.ensemble.names).arrays()
            for name, array in self.model.progressive.arrays().items():
                array[:] = empty[name]

    def with_run_columns(self, rows: Batch) -> Batch:
        """Rows from an earlier run have nothing in the columns that only this one reads."""
        if self.config.roles.baseline and rows.baselines is None:
            rows = replace(rows, baselines=np.full(len(rows), np.nan))
        if self.config.roles.group and rows.requests is None:
            rows = replace(rows, requests=np.zeros(len(rows), np.uint32))
        return with_cells(rows, self.model.schema) if self.keeps_cells else rows

    @property
    def has_learned(self) -> bool:
        return bool(self.learner.successes)

    def frozen_labels(self) -> LabelsSoFar:
        return LabelsSoFar(self.conversions, self.model.schema)

    def conclude(self) -> bool:
        if self.judges_start and (problem := self.learner.start.problem()):
            raise DataError(problem)
        if self.model.progressive.whole.clicks < LEAK_TEST_CONVERSIONS and self.leaks.can_restart():
            refuse_leaks(self.model, self.config.roles, self.labelled_so_far())
        self.unfinished.cut_short = bool(self.config.joining.converted_at) and self.table_is_cut_short()
        return super().conclude()

    def labelled_so_far(self) -> Iterator[Batch]:
        """The oldest unfinished rows. A column that leaks is as far behind as the labels are, so it shows here too."""
        count = 0
        for _, rows, _ in self.learner.cohorts:
            yield replace(rows, labels=np.isfinite(self.conversions.arrivals.delays(rows)).astype(np.float32))
            count += len(rows)
            if count > LEAK_TEST_ROWS:
                return

    def table_is_cut_short(self) -> bool:
        """Whether the table was written before its rows' wait was over, so that its conversions end abruptly."""
        conversions, latest = self.conversions, self.conversions.arrivals.latest
        past_rows = conversions.known_until - conversions.now
        if past_rows > 0.9 * conversions.schedule.wait:
            return False
        is_abrupt = len(latest) == LATEST and conversions.known_until - latest[0] < past_rows / 8
        return bool(is_abrupt or past_rows < 2 * conversions.schedule.tick)

    def require_outcomes(self, rows: int) -> None:
        if not self.learner.rows:
            raise DataError("there is no usable row to train on that the conversions' log has come as far as")
        if not self.learner.successes:
            option = "--converted-at" if self.config.joining.converted_at else "--join-on"
            raise DataError(
                f"none of the {self.learner.rows:,} training rows was found to convert before the log ends. "
                f"Check {option}, --wait and the time zones"
            )

    def close(self) -> None:
        self.unfinished.discard()

    def summary(self) -> Summary:
        summary = super().summary()
        if self.unfinished.estimated:
            summary["progressive"]["unfinished"] = summary["progressive"]["rows"]
        delays, arrivals = self.conversions.delays, self.conversions.arrivals
        ages = self.conversions.schedule.seconds.tolist()
        observed = [True, *(delays.overall["converted"][1:] > 0).tolist()]
        summary["conversions"] = summary.get("conversions", {}) | {
            "wait": self.conversions.schedule.wait,
            "matched": self.learner.successes,
            "unmatched": arrivals.unmatched(),
            "doubled": arrivals.doubled,
            "unfinished": self.learner.cohorts.rows,
            "arrived": [{"age": age, "share": share} for age, share in zip(ages, delays.overall_shares(), strict=True)],
            "observed_age": max(age for age, seen in zip(ages, observed, strict=True) if seen),
            "delay_by": delays.field,
        }
        return summary | (self.learner.guard.summary() if self.learner.guard else {})
