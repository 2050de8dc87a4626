"""The reader of a followed log, which keeps its position in the model."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from onlinectr.batch import Batch
from onlinectr.errors import DataError, Restart
from onlinectr.formats.tables import probe
from onlinectr.live.files import CaughtUp, FileOffset
from onlinectr.live.follower import Follower
from onlinectr.live.headers import split_at_headers
from onlinectr.live.tail import TailReader
from onlinectr.model import Model
from onlinectr.notes import Note, Notes
from onlinectr.options.config import Config
from onlinectr.pipeline.discovery import discover, restarting
from onlinectr.pipeline.leaks import refuse_leaks
from onlinectr.pipeline.readers import open_reader
from onlinectr.reading.base import BatchReader
from onlinectr.reading.reader import Reader
from onlinectr.sources.logs import Log

log = logging.getLogger(__name__)

T = TypeVar("T")

OFFSETS = Note("marks", list[FileOffset])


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


class LiveReader(BatchReader):
    """A followed log, from where the model's last checkpoint left off."""

    def __init__(self, path: str, config: Config, model: Model) -> None:
        def read(one: Log, titles: tuple[str, ...]) -> Reader:
            return open_reader([one], with_columns(titles), model, keep_cells=True)

        with_columns = functools.lru_cache(4)(lambda titles: config.updated(columns=titles) if titles else config)
        self.model, offsets = model, OFFSETS.read(model.notes)
        self.tail = TailReader(Follower(path, offsets or []), read)
        if offsets is None and model.progressive.whole.rows:
            self.tail.follower.skip_rotated()
            if "bookmark" in model.extras and (line := self.tail.skip_past(model.extras["bookmark"])):
                log.info("the model was fitted on %s as far as line %d, and goes on from there", path, line - 1)
            else:
                log.info("the model's last rows aren't in %s, so it learns that file from the top", path)

    def __iter__(self) -> Iterator[Batch]:
        return self.tail

    def is_quiet(self, seconds: float) -> bool:
        return self.tail.follower.is_quiet(seconds)

    def position(self) -> Notes:
        """Notes for the model, which differ whenever there is something new to save."""
        return OFFSETS.entry(self.tail.follower.positions)

    def checkpointing(self) -> contextlib.AbstractContextManager[None]:
        """The context in which the model is saved."""
        return contextlib.nullcontext()

    def close(self) -> None:
        self.tail.close()
