"""The reader of a followed log, which saves its position as a record of files."""

import contextlib
import functools
import logging
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from onlinectr.batch import Batch
from onlinectr.checks.leaks.leak_filter import refuse_leaks
from onlinectr.errors import DataError, Restart
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.record import FILES, FileRecord
from onlinectr.model.migrations.last_rows import take_last_rows
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.support.notes import to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.training.live.folder import FolderFollower
from onlinectr.training.live.follower import Follower
from onlinectr.training.live.headers import split_at_headers
from onlinectr.training.live.live_source import LiveSource
from onlinectr.training.live.log_files import CaughtUp
from onlinectr.training.live.pipe import PipeFollower, PipeReader
from onlinectr.training.live.rotation import LogFollower
from onlinectr.training.live.tail import TailReader
from onlinectr.training.stages.discovery import discover, restarting
from onlinectr.training.stages.open_reader import open_reader

log = logging.getLogger(__name__)

T = TypeVar("T")


def follower_of(path: str, record: FileRecord, config: Config, stopped: Callable[[], bool] = bool) -> Follower:
    """A path that doesn't exist yet is a folder if it ends in a slash."""
    if path == "-" or (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)):
        return PipeFollower(path, record, stopped, config.following.idle_exit)
    clicks = config.joining.clicks
    others = config.own_paths() | ({os.path.realpath(clicks)} if clicks and clicks != path else set())
    if os.path.isdir(path) or path.endswith("/"):
        return FolderFollower(path.rstrip("/") or "/", record, others)
    return LogFollower(path, record, others)


def new_model(follower: Follower, config: Config, all_there_is: bool) -> Model | None:
    """A model of the columns that `fit` would find, once there are enough rows to find them."""

    def from_logs(logs: list[Log]) -> Model | None:
        return restarting(lambda config, _: model_of(logs, config, all_there_is), config)

    return from_first_rows(follower, from_logs)


def from_first_rows(follower: Follower, decide: Callable[[list[Log]], T]) -> T:
    """Apply `decide` to a log's first rows, if necessary without the lines that a follower would skip."""
    logs = follower.first_rows()
    try:
        return decide(logs)
    except DataError:
        return decide([part for one in logs for part in split_at_headers(one)])


def model_of(logs: list[Log], config: Config, all_there_is: bool) -> Model | None:
    if not (found := probe(logs, config.layout, config.joining.join_on or config.roles.label)):
        return None
    model = None

    def sample() -> Iterator[Log]:
        yield from logs
        if not (model or all_there_is or logs[-1].size is None):
            raise CaughtUp

    try:  # a file that was truncated has no header, so it is taken to have the first one's columns
        model, reader = discover(sample(), config.updated(columns=found.titles) if len(logs) > 1 else config)
    except CaughtUp:
        return None
    try:
        refuse_leaks(model, config.roles, () if config.joining.clicks else reader)
    except Restart:
        raise
    except DataError:
        pass  # the run will meet it again, and deal with it then
    model.layout = replace(config.layout, columns=config.layout.columns or found.assumed_columns)
    return model


class LiveReader(LiveSource):
    """A followed log, from where the model's last checkpoint left off."""

    def __init__(self, follower: Follower, config: Config, model: Model, saved: SavedComponents) -> None:
        def read(one: Log, titles: tuple[str, ...]) -> Reader:
            return open_reader([one], with_columns(titles), model, keep_cells=True)

        with_columns = functools.lru_cache(4)(lambda titles: config.updated(columns=titles) if titles else config)
        self.model, self.follower = model, follower
        self.rereadable = not isinstance(follower, PipeFollower)
        follower.columns, follower.trained = model.schema.columns, bool(model.progressive.whole.rows)
        self.tail = PipeReader(follower, read) if isinstance(follower, PipeFollower) else TailReader(follower, read)
        if follower.trained and isinstance(follower, LogFollower) and not follower.record.state.began:
            self.take_over(follower, saved)
        elif follower.trained and isinstance(follower, FolderFollower) and not follower.record.positions:
            log.info("the model has no record of its files, so it learns all of those in %s", follower.path)

    def take_over(self, follower: LogFollower, saved: SavedComponents) -> None:
        """Begin to follow a log with a model that a plain `fit` trained."""
        assert isinstance(self.tail, TailReader)
        follower.version()
        with contextlib.suppress(DataError):  # the run will meet it again
            found = probe(follower.first_rows(), self.model.layout, self.model.schema.label)
            follower.record.state.titles = list(found.titles) if found else []
        entries = list(follower.unread())
        last_rows = take_last_rows(saved) if entries else None
        if last_rows is not None:
            self.tail.skip_past(entries[-1], last_rows)
        if known := [entry for entry in entries if entry.position]:
            name, line = known[-1].file.name, known[-1].place.line
            log.info("the model has learned %s as far as line %d, and goes on from there", name, line)
        else:
            log.info("the model has learned none of %s, so it learns that file from the top", follower.path)

    def __iter__(self) -> Iterator[Batch]:
        return self.tail

    def is_quiet(self, seconds: float) -> bool:
        return self.follower.is_quiet(seconds)

    def is_over(self, stopped: bool, idle: bool) -> bool:
        return self.follower.is_over(stopped, idle)

    def position(self) -> object:
        return to_json(self.follower.record.state)

    def save(self) -> dict[str, Saved]:
        return {FILES: self.follower.record.save()}

    def close(self) -> None:
        self.tail.close()
        self.follower.close()
