"""A join of logs that have an end."""

import copy
import functools
import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.outputs.stored_text import for_storage
from onlinectr.logs.reading.reader import Reader
from onlinectr.options.config import Config
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.support.wording import counted
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.join.join_reader import (
    JoinReader,
    check_times,
    click_layout,
    click_schema,
    is_first_copy,
    join_for,
    outcome_logs,
)
from onlinectr.training.join.journal import Journal, Waiting
from onlinectr.training.join.state import JOIN, open_journal, read_checkpoint

log = logging.getLogger(__name__)

CARRIED = " (carried over)"  # after the source of impressions that an earlier run left waiting


class FileJoinReader(JoinReader):
    """Begins with the impressions that `saved` has waiting. Those still waiting at the end are yielded as pending."""

    def __init__(
        self, reader: Reader, config: Config, saved: Saved, keep_cells: bool, conversions: Conversions | None
    ) -> None:
        check_times("impression", reader.schema, config.joining)
        self.outcome_name = ""
        outcomes = self.read_outcomes(config) if config.joining.outcome_log else ()
        time_format = TimeFormat.of(reader.layout.time_format, reader.schema.time_style)
        make_join = functools.partial(join_for, config, time_format, Spool[Waiting](), conversions)
        super().__init__(reader, outcomes, lambda: True, make_join, config, reader.schema, keep_cells)
        self.saved = saved
        self.path = config.saving.model
        self.trim = functools.partial(for_storage, config=config, schema=reader.schema)
        # Held-out rows that aren't learned are read again by a later run, and so are the impressions after them.
        self.saves = bool(self.path) and (config.validation.learn_holdout or not config.validation.holds_out)
        self.left: Spool[Waiting] = Spool()  # for the next run
        self.pending = 0

    def read_outcomes(self, config: Config) -> Reader:
        logs, layout = outcome_logs(config.joining), click_layout(config)
        self.outcome_name = logs[0].name
        if not (schema := click_schema(logs, layout, config.joining)):
            raise DataError(f"{self.outcome_name} has no {'conversion' if config.joining.late else 'click'}")
        return Reader(logs, layout, schema, labelled=False, keep_cells=True)

    def __iter__(self) -> Iterator[Batch]:
        join = self.join
        self.carry_over()
        yield from super().__iter__()
        join.end()
        yield from super().__iter__()
        join.catch_up(join.clock.now)
        self.pending = join.waiting
        self.at_end = copy.deepcopy(self.checkpoint(None, ended=True))
        if self.saves:
            for item in join.waiting_rows():
                self.left.push(item)
        if self.pending:
            fate = "are saved with the model, for --resume" if self.saves else "are skipped"
            log.info(f"the last {self.pending:,} impressions {fate}: {join.why_waiting()}")
        yield from map(self.with_cells, join.pending())
        join.check(self.outcome_name)

    def carry_over(self) -> None:
        """Take up the model's waiting impressions and unmatched clicks, if this log continues the last one."""
        checkpoint = read_checkpoint(self.saved, self.key, self.path)
        if not (self.path and checkpoint):
            return
        state = checkpoint.state
        first = list(itertools.islice(self.impressions, 1))
        self.impressions = itertools.chain(first, self.impressions)
        times = np.concatenate(
            [[], *(batch.times[~np.isnan(batch.times) & is_first_copy(batch)][:100] for batch in first)]
        )
        if len(times) and np.median(times) < checkpoint.clock.now - self.join.tolerance:
            waiting = counted(state.waiting, "waiting impression")
            log.warning("%s starts before the model's last log ended, so its %s are dropped", first[0].source, waiting)
            return
        for batch, keys in open_journal(self.path, state, self.trim):
            self.join.queue.push((replace(batch, source=batch.source.removesuffix(CARRIED) + CARRIED), keys))
        state.followed = False
        self.restore(checkpoint)

    def save(self) -> dict[str, Saved]:
        """Write out the impressions that still wait. The old model's stay until the new one is committed."""
        if not self.path:
            return {}
        self.journal = Journal.after_others(self.path, self.trim)
        for item in self.left:
            self.journal.push(item)
        self.journal.sync()
        state = replace(self.at_end.state, journal=self.journal.state(False), taken=0, followed=False)
        return {JOIN: self.at_end._replace(state=state).save() if self.saves else Saved()}

    def committed(self, saved: SavedComponents) -> None:
        self.journal.prune([self.journal.state(False)])

    def summary(self) -> dict[str, Any]:
        return self.join.summary(self.pending, ended=True)
