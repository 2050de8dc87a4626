"""A click join of two followed logs."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from onlinectr.batch import Batch
from onlinectr.errors import UsageError
from onlinectr.join.journal import Journal, JournalState, Waiting
from onlinectr.join.reader import JoinReader, check_times, click_schema
from onlinectr.join.window import LogClock
from onlinectr.live.files import CaughtUp, FileOffset
from onlinectr.live.follower import Follower
from onlinectr.live.readers import LiveReader, from_first_rows
from onlinectr.live.tail import TailReader
from onlinectr.model import Model
from onlinectr.notes import Note, Notes, stored
from onlinectr.options.config import Config
from onlinectr.reading.reader import Reader
from onlinectr.schema import Schema
from onlinectr.sources.logs import Log
from onlinectr.spool import Spool
from onlinectr.training import Summary

log = logging.getLogger(__name__)

JOIN = "join."  # before the names of a join's arrays among a model's extras


@dataclass
class JoinState:
    key: str = stored("key")
    offsets: list[FileOffset] = stored("marks")  # in the click log
    journal: JournalState | None = stored("journal")
    clock: LogClock = stored("clock")
    taken: int = stored("taken")
    waiting: int = stored("waiting")
    rejected: int = stored("rejected")


JOIN_STATE = Note("join", JoinState)


class LiveJoinReader(LiveReader):
    """A followed log of impressions, labelled from a followed log of clicks."""

    def __init__(self, path: str, config: Config, model: Model, keep_cells: bool) -> None:
        super().__init__(path, config, model)
        self.config, options, state = config, config.joining, JOIN_STATE.read(model.notes)
        check_times("impression", model.schema, options)
        self.clicks = TailReader(Follower(str(options.clicks), state.offsets if state else []), self.read_clicks)
        self.click_schema: Schema | None = None
        self.journal = open_journal(config.saving.model, state) if config.saving.model else None
        queue = Spool[Waiting]() if self.journal is None else self.journal
        self.joined = JoinReader((self.tail, self.clicks), options, queue, self.has_all_clicks, keep_cells)
        if state:
            if state.key != self.joined.key:
                raise UsageError(
                    f"--join-on conflicts with {config.saving.model}, whose impressions wait by {state.key}"
                )
            join, self.joined.rejected = self.joined.join, state.rejected
            join.clock, join.taken, join.waiting = state.clock, state.taken, state.waiting
            join.matcher.restore({name.removeprefix(JOIN): array for name, array in model.extras.items()})

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.joined)

    def is_quiet(self, seconds: float) -> bool:
        clicks = self.clicks.follower  # while that log is missing, the impressions aren't looked at
        return time.monotonic() >= clicks.active + seconds and (clicks.behind or super().is_quiet(seconds))

    def read_clicks(self, one: Log, titles: tuple[str, ...]) -> Reader:
        layout, options = replace(self.config.layout, columns=titles), self.config.joining
        if self.click_schema is None:
            self.click_schema = from_first_rows(self.clicks.follower, lambda logs: click_schema(logs, layout, options))
        if self.click_schema is None:
            raise CaughtUp
        return Reader([one], layout, self.click_schema, keep_cells=True, labelled=False)

    def has_all_clicks(self) -> bool:
        follower = self.clicks.follower
        if follower.behind and not Path(follower.path).exists():
            log.info("impressions wait until %s is there", follower.path)
        return not follower.behind

    def position(self) -> Notes:
        join, offsets = self.joined.join, self.clicks.follower.positions
        journal = None if self.journal is None else self.journal.state(join.head is not None)
        state = JoinState(self.joined.key, offsets, journal, join.clock, join.taken, join.waiting, self.joined.rejected)
        return super().position() | JOIN_STATE.entry(state)

    def checkpointing(self) -> contextlib.AbstractContextManager[None]:
        assert self.journal is not None
        self.model.extras |= {JOIN + name: array for name, array in self.joined.join.matcher.arrays().items()}
        return self.journal.checkpointing(self.journal.state(self.joined.join.head is not None))

    def summary(self) -> Summary:
        return self.joined.summary()

    def close(self) -> None:
        super().close()
        self.clicks.close()


def open_journal(model_path: str, state: JoinState | None) -> Journal:
    """The impressions that wait beside a model. If they are lost, so is `state`'s count of them."""
    folder = Path(f"{Path(model_path).resolve()}.waiting")
    if state and state.journal:
        if (journal := Journal(folder, state.journal)).is_whole():
            return journal
        log.warning("%s is gone or is not this checkpoint's, so %d waiting impressions are lost", folder, state.waiting)
        state.taken = state.waiting = 0
    return Journal(folder, JournalState())


def live_reader(path: str, config: Config, model: Model, keep_cells: bool) -> LiveReader:
    if config.joining.clicks:
        return LiveJoinReader(path, config, model, keep_cells)
    if JOIN_STATE.read(model.notes):
        raise UsageError("the model has impressions waiting for clicks; give --clicks and --join-on as before")
    return LiveReader(path, config, model)
