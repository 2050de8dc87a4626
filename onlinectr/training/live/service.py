"""`fit --follow`: the training loop over a log that has no end, with checkpoints and metrics on the way."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence

from onlinectr.batch import Batch
from onlinectr.checks.leaks.leak_filter import LeakFilter
from onlinectr.errors import DataError, OnlinectrError, UsageError
from onlinectr.logs.outputs.files import write_errors
from onlinectr.logs.sources.logs import Log, logs_at
from onlinectr.logs.sources.record import FileRecord
from onlinectr.model import store
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import Config
from onlinectr.training.live import checkpoints
from onlinectr.training.live import metrics_file as prometheus
from onlinectr.training.live.follower import Follower
from onlinectr.training.live.joined import live_reader
from onlinectr.training.live.live_reader import follower_of, new_model
from onlinectr.training.live.pipe import PipeFollower
from onlinectr.training.live.run_metrics import RunMetrics
from onlinectr.training.stages.resuming import resume
from onlinectr.training.stages.skipping import skipping

log = logging.getLogger(__name__)

POLL_SECONDS = 0.04
LAG_SECONDS = 5.0  # at least, between two writes of the metrics file in which only the lag has changed

Stopped = Callable[[], bool]
Show = Callable[[Summary], None]


def follow(paths: Sequence[str], config: Config, stopped: Stopped, show: Show) -> Summary | None:
    """Learn until `stopped`, or until the log is quiet for long enough. None if that came before any model."""
    if len(paths) != 1 or "://" in paths[0]:
        raise UsageError("--follow needs the path of one log or folder, or - for a pipe. It finds rotated files itself")
    path, saving = paths[0], config.saving
    with store.writing(saving.model) if saving.model else contextlib.nullcontext():
        if not saving.model:
            log.warning("without --model, what is learned is lost when the run ends")
        resuming = saving.model and os.path.exists(saving.model) and not saving.overwrite
        model = resume(str(saving.model), config, lambda: files_now(path)) if resuming else None
        record = FileRecord.load(model.notes, model.extras) if model else FileRecord()
        follower = follower_of(path, record, config, stopped)
        if not (model := model or first_model(follower, config, stopped)):
            return None
        with contextlib.ExitStack() as files:
            return Service(follower, model, config, files).run(stopped, show)


def files_now(path: str) -> list[Log]:
    """The followed file, or a followed folder's files. A pipe has none."""
    with contextlib.suppress(DataError):
        return [one for one in logs_at([path]) if one.rereadable]
    return []


def first_model(follower: Follower, config: Config, stopped: Stopped) -> Model | None:
    """Wait for the rows that decide the columns. Nothing is saved meanwhile, since they stay in the log."""
    path, idle_exit, seen = follower.path, config.following.idle_exit, None
    quiet_since, is_pipe = time.monotonic(), isinstance(follower, PipeFollower)
    while not follower.is_over(stopped(), idle=True):
        if changed := (version := follower.version()) != seen:
            seen, quiet_since = version, time.monotonic()
        idle = follower.ended or (idle_exit is not None and not is_pipe and time.monotonic() >= quiet_since + idle_exit)
        if (changed or idle) and (model := new_model(follower, config, all_there_is=idle)):
            return model
        if stopped() and idle:
            break
        if idle:
            raise DataError(f"{path} has no row to train on" if version else f"{path} has not appeared")
        if version:
            log.info("waiting for the first 1,000 rows of %s, which decide its columns' roles", path)
        else:
            log.info("waiting for %s to appear", path)
        time.sleep(0 if is_pipe else 5 * POLL_SECONDS)
    return None


class Service:
    """Follows a log: the training loop, with checkpoints and status reports between batches."""

    def __init__(self, follower: Follower, model: Model, config: Config, files: contextlib.ExitStack) -> None:
        self.model, self.options, self.path = model, config.following, config.saving.model
        self.follower, self.skip = follower, config.skipping.skip
        keep_cells = bool(config.reporting.predictions or config.noise.noise_out)
        self.reader = files.enter_context(contextlib.closing(live_reader(follower, config, model, keep_cells)))
        self.metrics = RunMetrics(model, config, files)
        self.leaks = LeakFilter(model, config.roles)
        self.leaks.measures = True
        self.began, self.rows_before = time.monotonic(), self.metrics.counts.summary()["read"]
        self.saved: object = None  # the position of the last checkpoint
        self.shown: object = None
        self.written = self.began  # when the metrics file last was
        self.last_row: float | None = None
        self.last_checkpoint: float | None = None
        self.checkpoint_seconds: float | None = None

    def run(self, stopped: Stopped, show: Show) -> Summary:
        metrics = self.metrics
        if self.follower.trained or self.rows_before:
            self.try_checkpoint()  # a restart must know where these outputs, or this log, were begun
        stream = skipping(metrics.validator.route(self.batches(stopped, show)), self.skip, self.model.schema)
        try:
            for step in self.leaks.train(metrics.guard.route(stream)):
                metrics.add(step)
        except DataError:
            if isinstance(self.follower, PipeFollower):  # its rows can't be read again
                self.checkpoint()
            raise
        if not stopped() and self.leaks.finish():
            self.saved = None
        self.checkpoint()
        return self.summary()

    def batches(self, stopped: Stopped, show: Show) -> Iterator[Batch]:
        """Checkpoints are made here, since the last batch has been fully learned when the loop asks for the next."""
        options = self.options
        next_checkpoint, next_status = self.began + options.checkpoint_every, self.began
        idle = False
        while not self.follower.is_over(stopped(), idle):
            if (batch := next(iter(self.reader), None)) is not None:
                yield batch
                self.last_row = time.time()
            now, idle = time.monotonic(), batch is None
            if idle and options.idle_exit is not None and self.reader.is_quiet(options.idle_exit):
                return
            if now >= next_checkpoint:
                self.try_checkpoint()
                next_checkpoint, next_status = time.monotonic() + options.checkpoint_every, now
                self.metrics.validator.bad = 0  # so that more bad rows are named
            if now >= next_status and (idle or now > self.began + 1):
                if (state := (self.reader.position(), self.last_checkpoint)) != self.shown:
                    self.shown = state
                    show(self.summary())
                elif self.options.metrics_file and now >= self.written + LAG_SECONDS:
                    self.summary()
                next_status = time.monotonic() + options.status_every
            if idle:
                time.sleep(POLL_SECONDS)

    def try_checkpoint(self) -> None:
        try:
            self.checkpoint()
        except (OnlinectrError, OSError) as error:
            log.warning("no checkpoint was made: %s. Learning goes on, and it will be tried again", error)

    def checkpoint(self) -> None:
        if not self.path or (position := self.reader.position()) == self.saved:
            return
        began = time.monotonic()
        self.model.notes |= position
        self.metrics.save()
        with self.reader.checkpointing():
            store.save(self.model, self.path)
            if count := self.options.keep_checkpoints:
                with write_errors(str(checkpoints.folder_of(self.path))):
                    checkpoints.keep(self.path, self.metrics.counts.summary()["read"], count)
        self.saved, self.last_checkpoint, self.checkpoint_seconds = position, time.time(), time.monotonic() - began

    def summary(self) -> Summary:
        """The metrics so far, which also go to the metrics file."""
        summary, seconds = self.metrics.summary() | self.reader.summary(), time.monotonic() - self.began
        summary["column_rates"] = self.leaks.monitor.recent_rates(self.model.learned_slots)
        summary["timing"] = {
            "seconds": seconds,
            "rows_per_second": (summary["rows"]["read"] - self.rows_before) / seconds,
            "last_row": self.last_row,
            "log_time": self.metrics.state.log_time,
            "last_checkpoint": self.last_checkpoint,
            "checkpoint_seconds": self.checkpoint_seconds,
        }
        if path := self.options.metrics_file:
            self.written = time.monotonic()
            try:
                prometheus.write(path, summary, os.path.abspath(self.path or path))
            except OSError as error:
                log.warning("can't write %s: %s", path, error.strerror)
        return summary
