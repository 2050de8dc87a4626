"""A click join of logs that have an end."""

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
from onlinectr.logs.outputs.stored_text import for_storage
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.options.config import Config
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.support.wording import counted
from onlinectr.training.join.join_reader import NAMED, JoinReader, check_times, click_layout, click_schema
from onlinectr.training.join.journal import Journal, Waiting
from onlinectr.training.join.matching import NO_EVENTS
from onlinectr.training.join.state import JOIN, open_journal, read_checkpoint

log = logging.getLogger(__name__)

MOST_SKIPPED = 0.05  # of the impressions, while their clicks don't match
CARRIED = " (carried over)"  # after the source of impressions that an earlier run left waiting


class FileJoinReader(JoinReader):
    """Begins with the impressions that `saved` has waiting. Those still waiting at the end are yielded as pending."""

    def __init__(self, reader: Reader, config: Config, saved: Saved, keep_cells: bool) -> None:
        check_times("impression", reader.schema, config.joining)
        self.logs, layout = logs_at([str(config.joining.clicks)]), click_layout(config)
        if not (schema := click_schema(self.logs, layout, config.joining)):
            raise DataError(f"{self.logs[0].name} has no click")
        clicks = Reader(self.logs, layout, schema, labelled=False, keep_cells=True)
        super().__init__((reader, clicks), config, reader.schema, Spool(), lambda: True, keep_cells)
        self.saved = saved
        self.path = config.saving.model
        self.trim = functools.partial(for_storage, config=config, schema=reader.schema)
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
        self.at_end = copy.deepcopy(self.checkpoint(None))
        self.at_end.matcher.update(NO_EVENTS._asdict())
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
        checkpoint = read_checkpoint(self.saved, self.key, self.path)
        if not (self.path and checkpoint):
            return
        state = checkpoint.state
        first = list(itertools.islice(self.impressions, 1))
        self.impressions = itertools.chain(first, self.impressions)
        times = np.concatenate([[], *(batch.times[~np.isnan(batch.times)][:100] for batch in first)])
        if len(times) and np.median(times) < checkpoint.clock.now - self.join.tolerance:
            waiting = counted(state.waiting, "waiting impression")
            log.warning("%s starts before the model's last log ended, so its %s are dropped", first[0].source, waiting)
            return
        for batch, keys in open_journal(self.path, state, self.trim):
            self.join.queue.push((replace(batch, source=batch.source.removesuffix(CARRIED) + CARRIED), keys))
        state.followed = False
        self.restore(checkpoint)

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

    def summary(self, ended: bool = True) -> dict[str, Any]:
        return {"join": super().summary(ended)["join"] | {"waiting_impressions": self.pending}}
