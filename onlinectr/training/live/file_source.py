"""A followed file, folder or pipe, which saves its position as a record of files."""

import contextlib
import logging
import os
import stat
import time
from collections.abc import Callable, Iterator

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.record import FileRecord
from onlinectr.model.migrations.last_rows import take_last_rows
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.options.reading import Layout
from onlinectr.support.notes import to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.training.live.folder import FolderFollower
from onlinectr.training.live.follower import Follower
from onlinectr.training.live.live_source import FollowedLog, OpenReader
from onlinectr.training.live.pipe import PipeFollower, PipeReader
from onlinectr.training.live.rotation import LogFollower
from onlinectr.training.live.tail import TailReader

log = logging.getLogger(__name__)


def follower_of(path: str, record: FileRecord, config: Config, stopped: Callable[[], bool] = bool) -> Follower:
    """A path that doesn't exist yet is a folder if it ends in a slash."""
    if path == "-" or (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)):
        return PipeFollower(path, record, stopped, config.following.idle_exit)
    clicks = config.joining.outcome_log
    others = config.own_paths() | ({os.path.realpath(clicks)} if clicks and clicks != path else set())
    if os.path.isdir(path) or path.endswith("/"):
        folder = FolderFollower(path.rstrip("/") or "/", record, others)
        folder.layout, folder.label = config.layout, config.joining.join_on or config.roles.label
        return folder
    return LogFollower(path, record, others)


class FileSource(FollowedLog):
    """Goes on from the follower's record, which is saved as the entry `name`."""

    def __init__(self, follower: Follower, saved: SavedComponents, name: str) -> None:
        self.follower, self.saved, self.name = follower, saved, name
        self.path, self.rereadable = follower.path, not isinstance(follower, PipeFollower)
        self.tail: PipeReader | TailReader | None = None

    @property
    def ended(self) -> bool:
        return self.follower.ended

    def version(self) -> object:
        return self.follower.version()

    def first_rows(self) -> list[Log]:
        return self.follower.first_rows()

    def begin(self, read: OpenReader, model: Model | None = None) -> None:
        def read_one(one: Log, titles: tuple[str, ...]) -> Reader:
            return read([one], titles)

        follower = self.follower
        if model:
            follower.layout = Layout.pick(model.layout.stated() | follower.layout.stated())
            follower.label = follower.label or model.schema.label
            follower.columns, follower.trained = model.schema.columns, bool(model.progressive.whole.rows)
        if isinstance(follower, PipeFollower):
            self.tail = PipeReader(follower, read_one)
        else:
            self.tail = TailReader(follower, read_one)
        if model and follower.trained and isinstance(follower, LogFollower) and not follower.record.state.began:
            self.take_over(follower, model)
        elif follower.trained and isinstance(follower, FolderFollower) and not follower.record.positions:
            log.info("the model has no record of its files, so it learns all of those in %s", follower.path)

    def take_over(self, follower: LogFollower, model: Model) -> None:
        """Begin to follow a log with a model that a plain `fit` trained."""
        assert isinstance(self.tail, TailReader)
        follower.version()
        with contextlib.suppress(DataError):  # the run will meet it again
            found = probe(follower.first_rows(), model.layout, model.schema.label)
            follower.record.state.titles = list(found.titles) if found else []
        entries = list(follower.unread())
        last_rows = take_last_rows(self.saved) if entries else None
        if last_rows is not None:
            self.tail.skip_past(entries[-1], last_rows)
        if known := [entry for entry in entries if entry.position]:
            name, line = known[-1].file.name, known[-1].place.line
            log.info("the model has learned %s as far as line %d, and goes on from there", name, line)
        else:
            log.info("the model has learned none of %s, so it learns that file from the top", follower.path)

    def __iter__(self) -> Iterator[Batch]:
        assert self.tail is not None
        return self.tail

    def idle_seconds(self) -> float:
        return time.monotonic() - self.follower.active

    def has_given_all(self) -> bool:
        """A folder never has, since its next file may have the clicks however late it is."""
        follower = self.follower
        if follower.behind and not os.path.exists(follower.path):
            log.info("impressions wait until %s is there", follower.path)
        return not (follower.behind or isinstance(follower, FolderFollower))

    def is_drained(self, seconds: float) -> bool:
        return True  # also if the log is missing

    def is_quiet(self, seconds: float) -> bool:
        return self.follower.is_quiet(seconds)

    def is_over(self, stopped: bool, idle: bool) -> bool:
        return self.follower.is_over(stopped, idle)

    def position(self) -> object:
        return to_json(self.follower.record.state)

    def save(self) -> dict[str, Saved]:
        return {self.name: self.follower.record.save()}

    def close(self) -> None:
        if self.tail is not None:
            self.tail.close()
        self.follower.close()
