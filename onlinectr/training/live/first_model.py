"""Makes a new model from the first rows of a followed log."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from onlinectr.checks.leaks.leak_filter import refuse_leaks
from onlinectr.errors import DataError, Restart
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.training.live.headers import split_at_headers
from onlinectr.training.live.live_source import FollowedLog
from onlinectr.training.live.log_files import CaughtUp
from onlinectr.training.stages.discovery import discover, restarting

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.2

T = TypeVar("T")


def first_model(source: FollowedLog, config: Config, stopped: Callable[[], bool]) -> Model | None:
    """Wait for the rows that decide the columns. Nothing is saved meanwhile, since they stay in the log."""
    path, idle_exit, seen = source.path, config.following.idle_exit, None
    quiet_since, is_pipe = time.monotonic(), not source.rereadable
    while not source.is_over(stopped(), idle=True):
        if changed := (version := source.version()) != seen:
            seen, quiet_since = version, time.monotonic()
        idle = source.ended or (idle_exit is not None and not is_pipe and time.monotonic() >= quiet_since + idle_exit)
        if (changed or idle) and (model := new_model(source, config, all_there_is=idle)):
            return model
        if stopped() and idle:
            break
        if idle:
            raise DataError(f"{path} has no row to train on" if version else f"{path} has not appeared")
        if version:
            log.info("waiting for the first 1,000 rows of %s, which decide its columns' roles", path)
        else:
            log.info("waiting for %s to appear", path)
        time.sleep(0 if is_pipe else WAIT_SECONDS)
    return None


def new_model(source: FollowedLog, config: Config, all_there_is: bool) -> Model | None:
    """A model of the columns that `fit` would find, once there are enough rows to find them."""

    def from_logs(logs: list[Log]) -> Model | None:
        return restarting(lambda config, _: model_of(logs, config, all_there_is), config)

    return from_first_rows(source, from_logs)


def from_first_rows(source: FollowedLog, decide: Callable[[list[Log]], T]) -> T:
    """Apply `decide` to a log's first rows, if necessary without the lines that a follower would skip."""
    logs = source.first_rows()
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
        refuse_leaks(model, config.roles, () if config.joining.outcome_log else reader)
    except Restart:
        raise
    except DataError:
        pass  # the run will meet it again, and deal with it then
    model.layout = replace(config.layout, columns=config.layout.columns or found.assumed_columns)
    return model
