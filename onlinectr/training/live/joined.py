"""A click join of two followed logs."""

import functools
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onlinectr.batch import Batch
from onlinectr.errors import UsageError
from onlinectr.logs.outputs.stored_text import for_storage
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.record import FileRecord
from onlinectr.model.checkpoints import kept_descriptions
from onlinectr.model.migrations import journal_of
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import Config
from onlinectr.schema import Schema, normalise
from onlinectr.support.notes import from_json, restoring, to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.training.join.join_reader import JoinReader, check_times, click_layout, click_schema
from onlinectr.training.join.journal import JournalState, Waiting
from onlinectr.training.join.state import JOIN, open_journal, read_checkpoint, read_state
from onlinectr.training.live.folder import FolderFollower
from onlinectr.training.live.follower import Follower
from onlinectr.training.live.live_reader import LiveReader, follower_of, from_first_rows
from onlinectr.training.live.log_files import CaughtUp
from onlinectr.training.live.tail import TailReader

log = logging.getLogger(__name__)

CLICK_FILES = "click_files"  # the name of the click log's record among a model's saved components


class LiveJoinReader(LiveReader):
    """A followed log of impressions, labelled from a followed log of clicks."""

    def __init__(
        self, follower: Follower, config: Config, model: Model, saved: SavedComponents, keep_cells: bool
    ) -> None:
        super().__init__(follower, config, model, saved)
        self.config = config
        options, path = config.joining, config.saving.model
        checkpoint = read_checkpoint(saved.take(JOIN), normalise(options.join_on or ""), path)
        click_files = saved.take(CLICK_FILES)
        record = FileRecord.load(click_files) if checkpoint else FileRecord()  # clicks that were lost are read again
        check_times("impression", model.schema, options)
        self.clicks = TailReader(follower_of(str(options.clicks), record, config), self.read_clicks)
        self.click_schema: Schema | None = None
        trim = functools.partial(for_storage, config=config, schema=model.schema)
        self.journal = open_journal(path, checkpoint.state if checkpoint else None, trim) if path else None
        queue = Spool[Waiting]() if self.journal is None else self.journal
        self.joined = JoinReader((self.tail, self.clicks), config, model.schema, queue, self.has_all_clicks, keep_cells)
        self.joined.join.on_going_back = self.go_back
        if checkpoint:
            self.joined.restore(checkpoint)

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

    def journal_state(self) -> JournalState | None:
        return None if self.journal is None else self.journal.state(self.joined.join.head is not None)

    def position(self) -> object:
        states = self.clicks.follower.record.state, self.joined.state(self.journal_state()), self.joined.join.clock
        return super().position(), to_json(states)

    def save(self) -> dict[str, Saved]:
        assert self.journal is not None
        self.journal.sync()
        join = self.joined.checkpoint(self.journal_state())
        return super().save() | {CLICK_FILES: self.clicks.follower.record.save(), JOIN: join.save()}

    def committed(self, saved: SavedComponents) -> None:
        assert self.journal is not None
        needed = [saved[JOIN].values["journal"]]
        if self.config.following.keep_checkpoints:
            needed += filter(None, map(journal_of, kept_descriptions(self.journal.model_path)))
        with restoring("a kept checkpoint's click join"):
            states = from_json(list[JournalState], needed)
        self.journal.prune(states)

    def summary(self) -> Summary:
        return self.joined.summary()

    def close(self) -> None:
        super().close()
        self.clicks.close()
        self.clicks.follower.close()


def live_reader(
    follower: Follower, config: Config, model: Model, saved: SavedComponents, keep_cells: bool
) -> LiveReader:
    if config.joining.clicks:
        return LiveJoinReader(follower, config, model, saved, keep_cells)
    state = read_state(saved[JOIN])
    if state and state.followed:
        raise UsageError("the model has impressions waiting for clicks; give --clicks and --join-on as before")
    return LiveReader(follower, config, model, saved)
