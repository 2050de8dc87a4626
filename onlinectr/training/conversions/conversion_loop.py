"""The learning loop for conversions that arrive late.

A row is scored, counted and written to `--predictions` when it comes. `LateLearner` learns it at its checks. Only once
its wait is over do the metrics, the leak test and the noise flags see it, with its first scores and its final label.
"""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from onlinectr.batch import Batch
from onlinectr.checks.check import Check
from onlinectr.checks.leaks.leak_filter import refuse_leaks
from onlinectr.errors import DataError
from onlinectr.logs.outputs.stored_text import for_storage, with_cells
from onlinectr.model.checkpoints import kept_descriptions
from onlinectr.model.learners.ensemble import Scores
from onlinectr.model.model import Model
from onlinectr.model.steps import Step, Summary
from onlinectr.options.config import Config
from onlinectr.support.notes import from_json, restoring, stored, to_json
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import Component, Saved, SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.training.conversions.arrivals import LATEST
from onlinectr.training.conversions.cohorts import Cohort, Cohorts
from onlinectr.training.conversions.feed_guard import CheckRecord, FeedGuard
from onlinectr.training.conversions.labels import CONVERSIONS, Conversions, LabelsSoFar
from onlinectr.training.conversions.late_learner import LateLearner
from onlinectr.training.join.journal import Journal, JournalState, Waiting
from onlinectr.training.loop import LearningLoop

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"  # the name of the entry among a model's saved components, and of the rows' folder
LEAK_TEST_CONVERSIONS = 1000  # with fewer among the finished rows, unfinished ones are tested for leaks too
LEAK_TEST_ROWS = 1_000_000


@dataclass
class UnfinishedState:
    tick: int | None = stored("tick", None)
    rows: int = stored("rows", 0)
    successes: int = stored("successes", 0)
    cohorts: list[Cohort] = stored("cohorts", list)
    journal: JournalState | None = stored("journal", None)
    guard: FeedGuard | None = stored("guard", None)
    cut_short: bool = stored("cut_short", False)  # the rows came from a table that lacks their later conversions


def untrimmed(rows: Batch) -> Batch:
    """`Cohorts` has already dropped the text that mustn't be stored."""
    return rows


class UnfinishedRows(Component):
    """Opens and saves the rows whose wait isn't over, and the learner that checks them."""

    @restoring("the model's unfinished rows")
    def __init__(
        self,
        model: Model,
        saved: Saved,
        config: Config,
        conversions: Conversions,
        on_finished: Callable[[Batch, Scores], None],
    ) -> None:
        self.config = config
        self.conversions = conversions
        state = saved.read(UnfinishedState)
        self.journal = self.open_journal(state, has_flags="flags" in saved.private)
        self.saved_journal = None if self.journal is None else self.journal.state(False)
        checked = [cohort for cohort in state.cohorts if cohort.check]
        flags = np.array(saved.private["flags"] if checked else [], np.uint8)
        for cohort, end in zip(checked, np.cumsum([cohort.rows for cohort in checked]).tolist(), strict=True):
            cohort.flags = flags[end - cohort.rows : end].reshape(cohort.rows)
        trim = functools.partial(for_storage, config=config, schema=model.schema)
        cohorts = Cohorts(Spool[Waiting]() if self.journal is None else self.journal, state.cohorts, trim)

        guard = None
        if config.guarding.guard is not False and not config.joining.converted_at:
            guard = state.guard or FeedGuard([CheckRecord() for _ in conversions.schedule.ages])
        self.learner = LateLearner(model, conversions, cohorts, guard, on_finished)
        self.learner.rows, self.learner.successes = state.rows, state.successes
        self.cut_short = False
        if state.tick is not None:
            self.learner.move_to(state.tick)
            conversions.now = state.tick * conversions.schedule.tick

    def open_journal(self, state: UnfinishedState, has_flags: bool) -> Journal | None:
        """If the rows can't be used, `state` loses them. The model stays unbiased, since each check is so by itself."""
        path = self.config.saving.model
        if not path:
            return None
        if state.journal and has_flags and not state.cut_short:
            journal = Journal(path, state.journal, untrimmed, UNFINISHED)
            if journal.is_whole():
                return journal
        if rows := sum(cohort.rows for cohort in state.cohorts):
            cause = "their table ended before their later conversions" if state.cut_short else "their state is missing"
            log.warning(f"no more is learned from the {rows:,} rows whose wait isn't over, since {cause}")
        state.cohorts = []
        return Journal.after_others(path, untrimmed, UNFINISHED)

    def save(self) -> dict[str, Saved]:
        learner = self.learner
        learner.cohorts.write()
        cohorts = list(learner.cohorts.by_tick.values())
        tick = int(learner.tick) if learner.rows else None
        state = UnfinishedState(tick, learner.rows, learner.successes, cohorts, None, learner.guard, self.cut_short)
        if self.journal is not None:
            self.journal.sync()
            state.journal = self.saved_journal = self.journal.state(False)
        flags = np.concatenate([np.zeros(0, np.uint8), *(cohort.flags for cohort in cohorts)])
        return {UNFINISHED: Saved(to_json(state), private={"flags": flags}), CONVERSIONS: self.conversions.save()}

    @restoring("a kept checkpoint's unfinished rows")
    def committed(self, saved: SavedComponents) -> None:
        assert self.journal is not None
        entries = [saved[UNFINISHED].values]
        if self.config.following.keep_checkpoints:
            entries += [one.get("components", {}).get(UNFINISHED) for one in kept_descriptions(self.journal.model_path)]
        states = from_json(list[JournalState], [entry["journal"] for entry in entries if entry and entry["journal"]])
        self.journal.prune(states)

    def discard(self) -> None:
        """Delete the rows that no checkpoint can have, as after a run that failed."""
        if self.journal is not None and self.saved_journal:
            self.journal.cut_back(self.saved_journal)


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

    def learn(self, routed: Routed) -> Step:
        rows = routed.rows(Status.TRAINED)
        step = Step(routed, rows, self.learn_rows(rows))
        for callback in self.callbacks:
            callback.scored(step)
        return step

    def learn_rows(self, rows: Batch) -> Scores:
        parts = iter([replace(rows, cells=rows.cells if self.keeps_cells else None, fingerprints=None)])
        for check in self.checks:
            if check is not self.leaks:
                parts = check.before_learning(parts)
        return Scores.concatenated([scores for part in parts for scores in self.learner.add(part)])

    def finish_rows(self, rows: Batch, scores: Scores) -> None:
        for _ in self.leaks.before_learning([rows]):
            pass
        self.model.progressive.add(rows, scores.probabilities, scores.members)
        rows = self.with_run_columns(rows)
        step = Step(Routed.of(rows), rows, scores)
        if self.as_served:
            step = self.as_served.frozen(step)
        for callback in self.callbacks:
            callback.trained(step)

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
        if self.leaks.can_restart() and self.model.progressive.whole.clicks < LEAK_TEST_CONVERSIONS:
            refuse_leaks(self.model, self.config.roles, self.labelled_so_far())
        self.unfinished.cut_short = bool(self.config.joining.converted_at) and self.table_is_cut_short()
        return super().conclude()

    def labelled_so_far(self) -> list[Batch]:
        """The oldest unfinished rows. A column that leaks is as far behind as the labels are, so it shows here too."""
        cohorts, batches, rows = self.learner.cohorts, [], 0
        cohorts.write()
        for cohort in cohorts.by_tick.values():
            for batch, _ in cohorts.records(cohort):
                converted = np.isfinite(self.conversions.arrivals.delays(batch))
                batches.append(replace(batch, labels=converted.astype(np.float32), cells=None))
                if (rows := rows + len(batch)) > LEAK_TEST_ROWS:
                    return batches
        return batches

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
