"""`fit --follow`: the training loop over a log that has no end, with checkpoints and metrics on the way."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr import store
from onlinectr.batch import Batch
from onlinectr.columns.leakage import ROLES, SUSPICION, LeakDetector
from onlinectr.errors import DataError, ModelError, Restart, UsageError
from onlinectr.join import reader as joining
from onlinectr.live import prometheus
from onlinectr.live.follower import Follower
from onlinectr.live.metrics import RunMetrics
from onlinectr.live.readers import live_for, new_model
from onlinectr.model import Model
from onlinectr.options.declare import Given, flag
from onlinectr.options.live import Following
from onlinectr.options.reading import Roles
from onlinectr.options.running import Saving
from onlinectr.pipeline.resuming import check_options, resume
from onlinectr.schema import Schema, normalise
from onlinectr.training import Summary, train

log = logging.getLogger(__name__)

POLL_SECONDS = 0.04
YOUNG_ROWS = 2_000_000  # enough to show a column that gives the label away, even where clicks are rare
NEED_AN_END = ("holdout_day", "holdout_last", "learn_holdout", "passes", "denoise", "report", "by", "cluster")

Stopped = Callable[[], bool]
Show = Callable[[Summary], None]


def follow(paths: Sequence[str], given: Given, stopped: Stopped, show: Show) -> Summary | None:
    """Learn until `stopped`, or until the log is quiet for long enough. None if that came before any model."""
    path, saving = check(paths, given), Saving.pick(given)
    with contextlib.ExitStack() as files:
        if saving.model:
            files.enter_context(store.writing(saving.model))
        else:
            log.warning("without --model, what is learned is lost when the run ends")
        resuming = saving.model and os.path.exists(saving.model) and not saving.overwrite
        model = resume(str(saving.model), given) if resuming else first_model(path, given, stopped)
        while model:
            try:
                with contextlib.ExitStack() as outputs:
                    return Service(path, model, given, outputs).run(stopped, show)
            except Restart as leak:
                log.warning(leak.note)
                model = Model(model.layout, without(model.schema, Roles.pick(leak.options).ignore), model.options)
                if saving.model:
                    store.save(model, saving.model)
        return None


def without(schema: Schema, titles: Sequence[str]) -> Schema:
    """The schema with these columns ignored."""
    ignored = set(map(normalise, titles))
    kept: dict[str, Any] = {
        role: tuple(name for name in getattr(schema, role) if name not in ignored)
        for role in (*ROLES, "spaced", "guessed")
    }
    return replace(schema, **kept, ignored=tuple(sorted(ignored)), time=None if schema.time in ignored else schema.time)


def check(paths: Sequence[str], given: Given) -> str:
    """Refuse what makes no sense, and give the log's path."""
    if len(paths) != 1 or paths[0] == "-":
        raise UsageError("--follow needs the path of one log; it finds that log's rotated files by itself")
    for name in NEED_AN_END:
        if given.get(name):
            raise UsageError(f"{flag(name)} needs a log with an end, so it can't be used with --follow")
    check_options(given, os.path.exists(given.get("model", "")))
    if "clicks" in given:
        joining.check(given)
    return paths[0]


def first_model(path: str, given: Given, stopped: Stopped) -> Model | None:
    """Wait for the rows that decide the columns. Nothing is saved meanwhile, since they stay in the log."""
    follower, idle_exit, seen = Follower(path, []), Following.pick(given).idle_exit, None
    quiet_since = time.monotonic()
    while not stopped():
        entries = follower.entries()
        stamps = [entry.stamp for entry in entries]
        if changed := stamps != seen:
            seen, quiet_since = stamps, time.monotonic()
        idle = idle_exit is not None and time.monotonic() >= quiet_since + idle_exit
        if (changed or idle) and (model := new_model(follower, given, all_there_is=idle)):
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
    def __init__(self, path: str, model: Model, given: Given, files: contextlib.ExitStack) -> None:
        self.model, self.options, self.path = model, Following.pick(given), Saving.pick(given).model
        keep_cells = bool(given.get("predictions") or given.get("noise_out"))
        self.live = files.enter_context(contextlib.closing(live_for(path, given, model, keep_cells)))
        self.ledger = RunMetrics(model, given, files)
        if not (model.progressive.whole.rows or "marks" in model.notes):
            model.notes["born_live"] = True  # so all that it knows came from this log
        self.leaks = None if "clicks" in given else LeakDetector(model.schema)
        if self.leaks and "leaks" in model.extras:
            self.leaks.suspicions = model.extras["leaks"].view(SUSPICION)
        self.began, self.rows_before = time.monotonic(), self.ledger.counts.summary()["read"]
        self.saved: object = None  # the position of the last checkpoint
        self.shown: object = None
        self.last_row: float | None = None
        self.last_checkpoint: float | None = None
        self.pause: float | None = None

    def run(self, stopped: Stopped, show: Show) -> Summary:
        ledger = self.ledger
        notes = self.model.notes
        if ledger.outputs.is_new() if "marks" in notes else self.model.progressive.whole.rows:
            self.checkpoint()  # a restart must know where these outputs, or this log, were begun
        stream = ledger.screen.route(self.batches(stopped, show))
        for step in train(self.model, ledger.guard.route(stream) if ledger.guard else stream):
            ledger.add(step)
        self.checkpoint()
        return self.summary()

    def batches(self, stopped: Stopped, show: Show) -> Iterator[Batch]:
        """The loop asks for a batch once it has done with the last, which makes that the moment for a checkpoint."""
        options = self.options
        next_checkpoint, next_status = self.began + options.checkpoint_every, self.began
        while not stopped():
            if (batch := self.live.next_batch()) is not None:
                self.watch_for_leaks(batch)
                yield batch
                self.last_row = time.time()
            now = time.monotonic()
            if batch is None and options.idle_exit is not None and self.live.is_quiet(options.idle_exit):
                return
            if now >= next_checkpoint:
                try:
                    self.checkpoint()
                except (ModelError, OSError) as error:
                    log.warning("no checkpoint was made: %s. Learning goes on, and it will be tried again", error)
                next_checkpoint, next_status = time.monotonic() + options.checkpoint_every, now
                self.ledger.screen.bad = 0  # so that more bad rows are named
            if now >= next_status and (batch is None or now > self.began + 1):
                if (state := (self.live.position(), self.last_checkpoint)) != self.shown:
                    self.shown = state
                    show(self.summary())
                next_status = time.monotonic() + options.status_every
            if batch is None:
                time.sleep(POLL_SECONDS)

    def watch_for_leaks(self, batch: Batch) -> None:
        """A young model starts again without the column, as `fit` would. Any other knows too much to be thrown away."""
        try:
            if self.leaks:
                self.leaks.watch(batch)
        except Restart as leak:
            if self.model.notes.get("born_live") and self.model.progressive.whole.rows < YOUNG_ROWS:
                raise
            log.warning("%s, in a new model: this one's columns are fixed, so it goes on learning from it", leak)
            self.leaks = None

    def checkpoint(self) -> None:
        if not self.path or (position := self.live.position()) == self.saved:
            return
        began = time.monotonic()
        self.model.notes |= position
        self.ledger.note()
        if self.leaks:
            self.model.extras["leaks"] = self.leaks.suspicions.view(np.uint8)
        self.live.before_saving()
        store.save(self.model, self.path)
        self.live.after_saving()
        self.saved, self.last_checkpoint, self.pause = position, time.time(), time.monotonic() - began

    def summary(self) -> Summary:
        """The metrics so far, which also go to the metrics file."""
        summary, seconds = self.ledger.summary() | self.live.summary(), time.monotonic() - self.began
        summary["timing"] = {
            "seconds": seconds,
            "rows_per_second": (summary["rows"]["read"] - self.rows_before) / seconds,
            "last_row": self.last_row,
            "last_checkpoint": self.last_checkpoint,
            "checkpoint_seconds": self.pause,
        }
        if path := self.options.metrics_file:
            try:
                prometheus.write(path, summary)
            except OSError as error:
                log.warning("can't write %s: %s", path, error.strerror)
        return summary
