"""`fit --follow`: the training loop over a log that has no end, with checkpoints and metrics on the way."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence

from onlinectr import store
from onlinectr.batch import Batch
from onlinectr.errors import DataError, ModelError, UsageError
from onlinectr.live import prometheus
from onlinectr.live.follower import Follower
from onlinectr.live.joined import live_reader
from onlinectr.live.metrics import RunMetrics
from onlinectr.live.readers import OFFSETS, new_model
from onlinectr.model import Model
from onlinectr.options.config import Config
from onlinectr.pipeline.leaks import LeakFilter
from onlinectr.pipeline.resuming import resume
from onlinectr.training import Summary

log = logging.getLogger(__name__)

POLL_SECONDS = 0.04

Stopped = Callable[[], bool]
Show = Callable[[Summary], None]


def follow(paths: Sequence[str], config: Config, stopped: Stopped, show: Show) -> Summary | None:
    """Learn until `stopped`, or until the log is quiet for long enough. None if that came before any model."""
    if len(paths) != 1 or paths[0] == "-":
        raise UsageError("--follow needs the path of one log; it finds that log's rotated files by itself")
    path, saving = paths[0], config.saving
    with store.writing(saving.model) if saving.model else contextlib.nullcontext():
        if not saving.model:
            log.warning("without --model, what is learned is lost when the run ends")
        resuming = saving.model and os.path.exists(saving.model) and not saving.overwrite
        if not (model := resume(str(saving.model), config) if resuming else first_model(path, config, stopped)):
            return None
        with contextlib.ExitStack() as files:
            return Service(path, model, config, files).run(stopped, show)


def first_model(path: str, config: Config, stopped: Stopped) -> Model | None:
    """Wait for the rows that decide the columns. Nothing is saved meanwhile, since they stay in the log."""
    follower, idle_exit, seen = Follower(path, []), config.following.idle_exit, None
    quiet_since = time.monotonic()
    while not stopped():
        entries = follower.entries()
        stamps = [entry.stamp for entry in entries]
        if changed := stamps != seen:
            seen, quiet_since = stamps, time.monotonic()
        idle = idle_exit is not None and time.monotonic() >= quiet_since + idle_exit
        if (changed or idle) and (model := new_model(follower, config, all_there_is=idle)):
            if older := [entry.name for entry in entries if not entry.live]:
                log.info("a new model learns the log's rotated files first, from %s on", older[0])
            return model
        if idle:
            raise DataError(f"{path} has no row to train on" if stamps else f"{path} has not appeared")
        if stamps:
            log.info("waiting for the first 1,000 rows of %s, which decide its columns' roles", path)
        else:
            log.info("waiting for %s to appear", path)
        time.sleep(5 * POLL_SECONDS)
    return None


class Service:
    """Follows a log: the training loop, with checkpoints and status reports between batches."""

    def __init__(self, path: str, model: Model, config: Config, files: contextlib.ExitStack) -> None:
        self.model, self.options, self.path = model, config.following, config.saving.model
        keep_cells = bool(config.reporting.predictions or config.noise.noise_out)
        self.reader = files.enter_context(contextlib.closing(live_reader(path, config, model, keep_cells)))
        self.metrics = RunMetrics(model, config, files)
        self.leaks = LeakFilter(model, config.roles)
        self.began, self.rows_before = time.monotonic(), self.metrics.counts.summary()["read"]
        self.saved: object = None  # the position of the last checkpoint
        self.shown: object = None
        self.last_row: float | None = None
        self.last_checkpoint: float | None = None
        self.checkpoint_seconds: float | None = None

    def run(self, stopped: Stopped, show: Show) -> Summary:
        metrics = self.metrics
        if metrics.outputs.is_new() if OFFSETS.key in self.model.notes else self.model.progressive.whole.rows:
            self.checkpoint()  # a restart must know where these outputs, or this log, were begun
        stream = metrics.validator.route(self.batches(stopped, show))
        for step in self.leaks.train(metrics.guard.route(stream)):
            metrics.add(step)
        if not stopped() and self.leaks.finish():
            self.saved = None
        self.checkpoint()
        return self.summary()

    def batches(self, stopped: Stopped, show: Show) -> Iterator[Batch]:
        """Checkpoints are made here, since the last batch has been fully learned when the loop asks for the next."""
        options = self.options
        next_checkpoint, next_status = self.began + options.checkpoint_every, self.began
        while not stopped():
            if (batch := next(iter(self.reader), None)) is not None:
                yield batch
                self.last_row = time.time()
            now = time.monotonic()
            if batch is None and options.idle_exit is not None and self.reader.is_quiet(options.idle_exit):
                return
            if now >= next_checkpoint:
                try:
                    self.checkpoint()
                except (ModelError, OSError) as error:
                    log.warning("no checkpoint was made: %s. Learning goes on, and it will be tried again", error)
                next_checkpoint, next_status = time.monotonic() + options.checkpoint_every, now
                self.metrics.validator.bad = 0  # so that more bad rows are named
            if now >= next_status and (batch is None or now > self.began + 1):
                if (state := (self.reader.position(), self.last_checkpoint)) != self.shown:
                    self.shown = state
                    show(self.summary())
                next_status = time.monotonic() + options.status_every
            if batch is None:
                time.sleep(POLL_SECONDS)

    def checkpoint(self) -> None:
        if not self.path or (position := self.reader.position()) == self.saved:
            return
        began = time.monotonic()
        self.model.notes |= position
        self.metrics.save()
        with self.reader.checkpointing():
            store.save(self.model, self.path)
        self.saved, self.last_checkpoint, self.checkpoint_seconds = position, time.time(), time.monotonic() - began

    def summary(self) -> Summary:
        """The metrics so far, which also go to the metrics file."""
        summary, seconds = self.metrics.summary() | self.reader.summary(), time.monotonic() - self.began
        summary["timing"] = {
            "seconds": seconds,
            "rows_per_second": (summary["rows"]["read"] - self.rows_before) / seconds,
            "last_row": self.last_row,
            "last_checkpoint": self.last_checkpoint,
            "checkpoint_seconds": self.checkpoint_seconds,
        }
        if path := self.options.metrics_file:
            try:
                prometheus.write(path, summary)
            except OSError as error:
                log.warning("can't write %s: %s", path, error.strerror)
        return summary
