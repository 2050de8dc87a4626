"""A click join of logs that have an end."""

import contextlib
import copy
import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.support.spool import Spool
from onlinectr.support.wording import counted
from onlinectr.training.join.join_reader import NAMED, JoinReader, check_times, click_layout, click_schema
from onlinectr.training.join.journal import Journal, Waiting
from onlinectr.training.join.matching import NO_EVENTS
from onlinectr.training.join.state import ARRAYS, JOIN_STATE, JoinState, folder_of, open_journal, saved_state

log = logging.getLogger(__name__)

MOST_SKIPPED = 0.05  # of the impressions, while their clicks don't match
CARRIED = " (carried over)"  # after the source of impressions that an earlier run left waiting


class FileJoinReader(JoinReader):
    """Begins with the impressions that `model` has waiting. Those still waiting at the end are yielded as pending."""

    def __init__(self, reader: Reader, config: Config, model: Model, keep_cells: bool) -> None:
        check_times("impression", reader.schema, config.joining)
        self.logs, layout = logs_at([str(config.joining.clicks)]), click_layout(config)
        if not (schema := click_schema(self.logs, layout, config.joining)):
            raise DataError(f"{self.logs[0].name} has no click")
        clicks = Reader(self.logs, layout, schema, labelled=False, keep_cells=True)
        super().__init__((reader, clicks), config, reader.schema, Spool(), lambda: True, keep_cells)
        self.model, self.path = model, config.saving.model
        # Held-out rows that aren't learned are read again by a later run, and so are the impressions after them.
        self.saves = bool(self.path) and (config.validation.learn_holdout or not config.validation.holds_out)
        self.left: Spool[Waiting] = Spool()  # for the next run
        self.pending = 0

    def __iter__(self) -> Iterator[Batch]:
        join = self.join
        self.carry_over()
        yield from super().__iter__()
        join.clock.end()
        yield from super().__iter__()
        join.catch_up(join.clock.now)
        self.pending, health = join.waiting, join.matcher.records["health"].copy()
        self.last_state = copy.deepcopy((self.state(None), join.matcher.arrays() | NO_EVENTS._asdict()))
        if self.saves:
            for item in join.waiting_rows():
                self.left.push(item)
        fate = "are saved with the model, for --resume" if self.saves else "are skipped"
        log.info(
            f"the last {self.pending:,} impressions {fate}: the log ends before their wait of {join.wait:g} s does"
        )
        yield from (self.with_cells(replace(batch, pending=True)) for batch in iter(join.next_pending, None))
        join.matcher.records["health"][:] = health
        self.check()

    def carry_over(self) -> None:
        """Take up the model's waiting impressions and unmatched clicks, if this log continues the last one."""
        if not (self.path and (state := saved_state(self.model, self.key, self.path))):
            return
        first = list(itertools.islice(self.impressions, 1))
        self.impressions = itertools.chain(first, self.impressions)
        times = np.concatenate([[], *(batch.times[~np.isnan(batch.times)][:100] for batch in first)])
        if len(times) and np.median(times) < state.clock.now - self.join.tolerance:
            waiting = counted(state.waiting, "waiting impression")
            log.warning("%s starts before the model's last log ended, so its %s are dropped", first[0].source, waiting)
            return
        for batch, keys in open_journal(self.path, state):
            self.join.queue.push((replace(batch, source=batch.source.removesuffix(CARRIED) + CARRIED), keys))
        self.restore(replace(state, followed=False), self.model)

    def check(self) -> None:
        """Fail if so many clicks were lost that the model would be wrong, or would lack much of the log."""
        counts, matcher = self.summary()["join"], self.join.matcher
        if (bad := counts["rejected"]) > max(NAMED, counts["clicks"] / 100):
            raise DataError(f"{bad:,} bad rows among {counts['clicks']:,} clicks are too many")
        if self.join.guarded and (back := matcher.went_back()):
            raise DataError(
                f"the times in {self.logs[0].name} go back by {back / 3600:,.1f} hours. It may be written newest "
                "first, or its clock may have shifted; a join needs it in time order"
            )
        if counts["clicks"] and not counts["matched"]:
            raise DataError(
                f"none of the {counts['clicks']:,} clicks came within the wait of an impression: {counts['late']:,} "
                f"were late and {counts['orphan']:,} had none. Check --join-on, --wait and the logs' time zones"
            )
        if counts["skipped"] > MOST_SKIPPED * self.released:
            raise DataError(f"{counts['skipped']:,} of {self.released:,} impressions can't be labelled. {self.trouble}")
        if counts["late"] > counts["matched"]:
            log.warning("more clicks were late than matched; check --wait, and both logs' clocks")

    @contextlib.contextmanager
    def checkpointing(self, model: Model) -> Iterator[None]:
        """The context in which to save a model. Until that is done, the old model's waiting impressions stay."""
        state: JoinState
        (state, arrays), journal = self.last_state, Journal.after_others(folder_of(str(self.path)))
        for item in self.left:
            journal.push(item)
        state.journal, state.taken, state.followed = journal.state(False), 0, False
        model.notes.pop(JOIN_STATE.key, None)
        for name in arrays:
            model.extras.pop(ARRAYS + name, None)
        if self.saves:
            model.notes |= JOIN_STATE.entry(state)
            model.extras |= {ARRAYS + name: array for name, array in arrays.items()}
        with journal.checkpointing(state.journal):
            yield

    def summary(self, ended: bool = True) -> dict[str, Any]:
        return {"join": super().summary(ended)["join"] | {"waiting_impressions": self.pending}}
