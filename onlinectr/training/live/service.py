"""`fit --follow`: the learning loop over a log that has no end, with checkpoints and metrics on the way."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence

from onlinectr.batch import Batch
from onlinectr.errors import DataError, OnlinectrError, OutputError, UsageError
from onlinectr.logs.lake.table_folders import TableInFolder
from onlinectr.logs.sources.logs import Log, logs_at
from onlinectr.model import store
from onlinectr.model.export.exporting import check_export, format_for
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import Config
from onlinectr.support.saved import SavedComponents
from onlinectr.training.conversions.late_labels import Conversions, conversions_for
from onlinectr.training.join.state import JOIN, read_state
from onlinectr.training.live import metrics_file as prometheus
from onlinectr.training.live.checkpointer import Checkpointer
from onlinectr.training.live.exporter import Exporter
from onlinectr.training.live.file_source import FileSource
from onlinectr.training.live.first_model import first_model
from onlinectr.training.live.joined import LiveJoinReader
from onlinectr.training.live.live_slicer import LiveSlicer
from onlinectr.training.live.live_source import FollowedLog, LiveSource
from onlinectr.training.live.opening import open_impressions
from onlinectr.training.live.run_metrics import RunMetrics
from onlinectr.training.stages.comparers import comparers
from onlinectr.training.stages.loops import loop_for
from onlinectr.training.stages.open_reader import open_reader
from onlinectr.training.stages.resuming import resume

log = logging.getLogger(__name__)

POLL_SECONDS = 0.04
CREATION_SECONDS = 1.0  # for a new table's first commit to be written
LAG_SECONDS = 5.0  # at least, between two writes of the metrics file in which only the lag has changed

Stopped = Callable[[], bool]
Show = Callable[[Summary], None]


def follow(paths: Sequence[str], config: Config, stopped: Stopped, show: Show) -> Summary | None:
    """Learn until `stopped`, or until the log is quiet for long enough. None if that came before any model."""
    if len(paths) != 1:
        raise UsageError(
            "--follow needs one log, folder, table or topic, or - for a pipe. It finds rotated files itself"
        )
    path, saving = paths[0], config.saving
    with store.writing(saving.model) if saving.model else contextlib.nullcontext():
        if not saving.model:
            log.warning("without --model, what is learned is lost when the run ends")
        try:
            return run_service(path, config, stopped, show)
        except TableInFolder as found:
            if os.path.abspath(found.folder) != os.path.abspath(path):
                raise
            time.sleep(CREATION_SECONDS)  # the folder that was being followed has just become a table
            return run_service(path, config, stopped, show)


def run_service(path: str, config: Config, stopped: Stopped, show: Show) -> Summary | None:
    saving = config.saving
    model: Model | None = None
    saved = SavedComponents()
    if saving.model and os.path.exists(saving.model) and not saving.overwrite:
        model, saved = resume(saving.model, config, lambda: files_now(path))
    with contextlib.ExitStack() as files:
        impressions = open_impressions(path, config, model.schema if model else None, saved, stopped)
        files.callback(impressions.close)
        model = model or first_model(impressions, config, stopped)
        if model is None:
            return None
        conversions = conversions_for(config, saved, learns=True)
        source = labelled_source(impressions, config, model, saved, files, conversions)
        return Service(source, model, saved, config, files, conversions).run(stopped, show)


def labelled_source(
    impressions: FollowedLog,
    config: Config,
    model: Model,
    saved: SavedComponents,
    files: contextlib.ExitStack,
    conversions: Conversions | None,
) -> LiveSource:
    """The impressions, with their own labels or with those of a log of clicks."""
    with_columns = functools.lru_cache(4)(lambda titles: config.updated(columns=titles) if titles else config)
    keep_cells = outputs_need_cells(config) or isinstance(impressions, FileSource)  # whose headers are found in them
    impressions.begin(lambda logs, titles: open_reader(logs, with_columns(titles), model, keep_cells=keep_cells), model)
    if config.joining.outcome_log:
        joined = LiveJoinReader(impressions, config, model, saved, outputs_need_cells(config), conversions)
        return files.enter_context(contextlib.closing(joined))
    state = read_state(saved[JOIN])
    if state and state.followed:
        raise UsageError("the model has impressions waiting for clicks; give --clicks and --join-on as before")
    return impressions


def outputs_need_cells(config: Config) -> bool:
    return bool(config.reporting.predictions or config.reporting.by or config.noise.noise_out)


def files_now(path: str) -> list[Log]:
    """The followed file, or a followed folder's files. A pipe and a topic have none."""
    with contextlib.suppress(DataError, UsageError):
        return [one for one in logs_at([path]) if one.rereadable]
    return []


@contextlib.contextmanager
def warning_of_failure() -> Iterator[None]:
    try:
        yield
    except (OnlinectrError, OSError) as error:
        log.warning("no checkpoint was made: %s. Learning goes on, and it will be tried again", error)


class Service:
    """Runs the learning loop on a live source, with checkpoints and status reports between batches."""

    def __init__(
        self,
        source: LiveSource,
        model: Model,
        saved: SavedComponents,
        config: Config,
        files: contextlib.ExitStack,
        conversions: Conversions | None = None,
    ) -> None:
        self.source = source
        self.options = config.following
        self.path = config.saving.model
        self.loop, guard = loop_for(model, saved, config, conversions, outputs_need_cells(config))
        source.check_first(self.loop.duplicates.mark)
        self.metrics = RunMetrics(self.loop, saved, guard, config, files)
        self.comparers = comparers(model, config)  # these cover the rows since the last restart
        if config.reporting.by:
            self.comparers.append(LiveSlicer(model, config))
        self.loop.attach(source, self.metrics, self.metrics.monitor, *self.comparers)
        if self.path and config.saving.export:
            check_export(model, format_for(config.saving.export))
            exporter = Exporter(self.path, config.saving.export)
            self.loop.attach(exporter)
            files.callback(exporter.finish)
        self.checkpointer = Checkpointer(self.loop, self.path, self.options.keep_checkpoints, files)

        self.began = time.monotonic()
        self.rows_before = self.loop.counts.summary()["read"]
        self.shown: object = None
        self.written = self.began  # when the metrics file last was
        self.last_row: float | None = None

    def run(self, stopped: Stopped, show: Show) -> Summary:
        if self.loop.model.progressive.whole.rows or self.rows_before:
            with warning_of_failure():
                self.checkpoint()  # a restart must know where these outputs, or this log, were begun
        try:
            for _ in self.loop.run(self.metrics.validator.route(self.batches(stopped, show))):
                self.metrics.outputs.check()
            self.checkpoint(has_changed=not stopped() and self.loop.conclude())
        except (DataError, OutputError):
            if not self.source.rereadable:
                self.metrics.outputs.give_up_failed()
                self.checkpoint()
            raise
        return self.summary()

    def batches(self, stopped: Stopped, show: Show) -> Iterator[Batch]:
        """Checkpoints begin here, since the last batch has been fully learned when the loop asks for the next."""
        options = self.options
        next_checkpoint, next_status = self.began + options.checkpoint_every, self.began
        idle = False
        while not self.source.is_over(stopped(), idle):
            batch = next(iter(self.source), None)
            if batch is not None:
                yield batch
                self.last_row = time.time()
            now, idle = time.monotonic(), batch is None
            if idle and options.idle_exit is not None and self.source.is_quiet(options.idle_exit):
                return
            if now >= next_checkpoint and self.advance_checkpoint():
                next_checkpoint, next_status = time.monotonic() + options.checkpoint_every, now
                self.metrics.validator.bad = 0  # so that more bad rows are named
            if now >= next_status and (idle or now > self.began + 1):
                state = self.source.position(), self.checkpointer.finished
                if state != self.shown:
                    self.shown = state
                    show(self.summary())
                elif self.options.metrics_file and now >= self.written + LAG_SECONDS:
                    self.summary()
                next_status = time.monotonic() + options.status_every
            if idle:
                time.sleep(POLL_SECONDS)

    def advance_checkpoint(self) -> bool:
        """Go on with the checkpoint that is due. Returns whether it is over."""
        with warning_of_failure():
            self.checkpointer.advance(self.source.position())
        return not self.checkpointer.is_under_way

    def checkpoint(self, has_changed: bool = False) -> None:
        """Make one and wait for it, if there are new rows or the model `has_changed` without any."""
        with warning_of_failure():
            self.checkpointer.finish()
        if has_changed:
            self.checkpointer.position = None
        self.checkpointer.save(self.source.position())

    def summary(self) -> Summary:
        """The metrics so far, which also go to the metrics file."""
        summary = self.loop.summary()
        for comparer in self.comparers:
            comparer.finish(self.loop.model, summary)
        seconds = time.monotonic() - self.began
        summary["timing"] = {
            "seconds": seconds,
            "rows_per_second": (summary["rows"]["read"] - self.rows_before) / seconds,
            "last_row": self.last_row,
            "log_time": self.metrics.state.log_time,
            "last_checkpoint": self.checkpointer.finished,
            "checkpoint_seconds": self.checkpointer.pause,
        }
        if path := self.options.metrics_file:
            self.written = time.monotonic()
            try:
                prometheus.write(path, summary, os.path.abspath(self.path or path))
            except OSError as error:
                log.warning("can't write %s: %s", path, error.strerror)
        return summary
