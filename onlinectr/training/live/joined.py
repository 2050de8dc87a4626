"""A click join of two followed logs."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onlinectr.batch import Batch
from onlinectr.errors import UsageError
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.record import FileRecord
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import Config
from onlinectr.schema import Schema, normalise
from onlinectr.support.notes import Notes
from onlinectr.support.spool import Spool
from onlinectr.training.join.join_reader import JoinReader, check_times, click_layout, click_schema
from onlinectr.training.join.journal import Waiting
from onlinectr.training.join.state import ARRAYS, JOIN_STATE, open_journal, saved_state
from onlinectr.training.live.checkpoints import kept_notes
from onlinectr.training.live.folder import FolderFollower
from onlinectr.training.live.follower import Follower
from onlinectr.training.live.live_reader import LiveReader, follower_of, from_first_rows
from onlinectr.training.live.log_files import CaughtUp
from onlinectr.training.live.tail import TailReader

log = logging.getLogger(__name__)


class LiveJoinReader(LiveReader):
    """A followed log of impressions, labelled from a followed log of clicks."""

    def __init__(self, follower: Follower, config: Config, model: Model, keep_cells: bool) -> None:
        super().__init__(follower, config, model)
        self.config, options = config, config.joining
        state = saved_state(model, normalise(options.join_on or ""), config.saving.model)
        record = FileRecord.load(model.notes, model.extras, "click_files")
        check_times("impression", model.schema, options)
        self.clicks = TailReader(follower_of(str(options.clicks), record, config), self.read_clicks)
        self.click_schema: Schema | None = None
        self.journal = open_journal(config.saving.model, state) if config.saving.model else None
        queue = Spool[Waiting]() if self.journal is None else self.journal
        self.joined = JoinReader((self.tail, self.clicks), config, model.schema, queue, self.has_all_clicks, keep_cells)
        self.joined.join.on_going_back = self.go_back
        if state:
            self.joined.restore(state, model)

    def go_back(self) -> None:
        """A service must recover from a clock that was wrong for long. In a plain `fit`, the later rows are bad."""
        log.warning("the impressions' times have gone back by over an hour, and the join follows them")
        self.joined.join.matcher.rewind()

    def __iter__(self) -> Iterator[Batch]:
        if (matcher := self.joined.join.matcher).paused:
            matcher.state["click_horizon"] = -math.inf  # or clicks dated far ahead would block those after them
        return iter(self.joined)

    def is_quiet(self, seconds: float) -> bool:
        clicks = self.clicks.follower  # while that log is missing, the impressions aren't looked at
        return time.monotonic() >= clicks.active + seconds and (self.awaits_clicks() or super().is_quiet(seconds))

    def read_clicks(self, one: Log, titles: tuple[str, ...]) -> Reader:
        layout, options = click_layout(self.config), self.config.joining
        layout = replace(layout, columns=titles or layout.columns)
        if self.click_schema is None:
            self.click_schema = from_first_rows(self.clicks.follower, lambda logs: click_schema(logs, layout, options))
        if self.click_schema is None:
            raise CaughtUp
        return Reader([one], layout, self.click_schema, keep_cells=True, labelled=False)

    def has_all_clicks(self) -> bool:
        follower = self.clicks.follower
        if follower.behind and not Path(follower.path).exists():
            log.info("impressions wait until %s is there", follower.path)
        return not self.awaits_clicks()

    def awaits_clicks(self) -> bool:
        """A folder has no end, since its next file may have the clicks however late it is."""
        return self.clicks.follower.behind or isinstance(self.clicks.follower, FolderFollower)

    def position(self) -> Notes:
        join = self.joined.join
        journal = None if self.journal is None else self.journal.state(join.head is not None)
        return super().position() | self.clicks.follower.record.note() | JOIN_STATE.entry(self.joined.state(journal))

    def checkpointing(self) -> contextlib.AbstractContextManager[None]:
        assert self.journal is not None
        self.model.extras |= self.follower.record.arrays() | self.clicks.follower.record.arrays()
        self.model.extras |= {ARRAYS + name: array for name, array in self.joined.join.matcher.arrays().items()}
        notes = kept_notes(str(self.config.saving.model)) if self.config.following.keep_checkpoints else ()
        kept = [state.journal for one in notes if (state := JOIN_STATE.read(one)) and state.journal]
        return self.journal.checkpointing(self.journal.state(self.joined.join.head is not None), kept)

    def summary(self) -> Summary:
        return self.joined.summary()

    def close(self) -> None:
        super().close()
        self.clicks.close()
        self.clicks.follower.close()


def live_reader(follower: Follower, config: Config, model: Model, keep_cells: bool) -> LiveReader:
    if config.joining.clicks:
        return LiveJoinReader(follower, config, model, keep_cells)
    if (state := JOIN_STATE.read(model.notes)) and state.followed:
        raise UsageError("the model has impressions waiting for clicks; give --clicks and --join-on as before")
    return LiveReader(follower, config, model)
