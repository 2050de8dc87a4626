"""The rows whose wait isn't over, as a part of a checkpoint. They are in a folder of MODEL.state."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onlinectr.batch import Batch
from onlinectr.logs.outputs.stored_text import for_storage
from onlinectr.model.checkpoints import kept_descriptions
from onlinectr.model.model import Model
from onlinectr.model.scores import Scores
from onlinectr.options.config import Config
from onlinectr.support.notes import from_json, restoring, stored, to_json
from onlinectr.support.saved import Component, Saved, SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.training.conversions.cohorts import Cohort, Cohorts
from onlinectr.training.conversions.feed_guard import CheckRecord, FeedGuard
from onlinectr.training.conversions.late_labels import CONVERSIONS, Conversions
from onlinectr.training.conversions.late_learner import LateLearner
from onlinectr.training.join.journal import Journal, JournalState, Waiting

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"  # the name of the entry among a model's saved components, and of the rows' folder


@dataclass
class UnfinishedState:
    tick: int | None = stored("tick", None)
    rows: int = stored("rows", 0)
    successes: int = stored("successes", 0)
    cohorts: list[Cohort] = stored("cohorts", list)
    journal: JournalState | None = stored("journal", None)
    guard: FeedGuard | None = stored("guard", None)
    estimated: bool = stored("estimated", False)  # the progressive metrics are those of unfinished rows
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
        self.estimated = state.estimated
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
        state = UnfinishedState(tick, learner.rows, learner.successes, cohorts, guard=learner.guard)
        state.estimated, state.cut_short = self.estimated, self.cut_short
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
