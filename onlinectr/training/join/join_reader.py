"""Reads the two logs of a click join: impressions without a label, and clicks of which only the key and time matter."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.encoding.fingerprints import DUPLICATE
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.outputs.stored_text import with_cells
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log, logs_at
from onlinectr.options.column_names import IDS, LABELS, TIME_LIKE, TIMES, find_names
from onlinectr.options.config import Config
from onlinectr.options.following import CLICK_WAIT, CONVERSION_WAIT, GivenLogs, Joining
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema, normalise
from onlinectr.support.spool import Spool
from onlinectr.support.wording import listed
from onlinectr.training.conversions.conversion_join import ColumnJoin, ConversionJoin
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.join.journal import JournalState, Waiting
from onlinectr.training.join.log_clock import too_coarse
from onlinectr.training.join.matching import NO_EVENTS, Events
from onlinectr.training.join.state import JoinCheckpoint, JoinState
from onlinectr.training.join.waiting import Feeds, WaitingRows
from onlinectr.training.join.window import ClickJoin

log = logging.getLogger(__name__)

GRAINS = {"YYMMDDHH": 3600, "YYYYMMDD": 86400}
TIME_OPTIONS = {"impression": "--time", "click": "--click-time", "conversion": "--click-time"}
CLICK_TIMES = ("clicktime", "clicktimestamp", "clickts", "clickedat")
CONVERSION_TIMES = ("conversiontime", "conversiontimestamp", "conversionts", "convertedat", "attributedtime")
NO_HEADER = ". If the click log has no header, name its columns with --click-columns"
NAMED = 10  # bad rows of the click log


def is_first_copy(batch: Batch) -> Array:
    """A mask of the rows that aren't marked as duplicates."""
    return np.ones(len(batch), bool) if batch.fingerprints is None else batch.fingerprints != DUPLICATE


def check_times(which: str, schema: Schema, options: Joining) -> None:
    if not schema.time:
        raise DataError(f"a join needs the time of each {which}; name its column with {TIME_OPTIONS[which]}")
    wait = options.wait or (CONVERSION_WAIT if options.late else CLICK_WAIT)
    if GRAINS.get(schema.time_style, 0) > wait:
        raise too_coarse(f"the {which} log", GRAINS[schema.time_style], wait)


def impression_reader(logs: Iterable[Log], config: Config) -> Reader:
    """A reader that finds the roles of a log without a label.

    The key stands in for one, being no feature either. A label that the log has anyway is left unread, and gives its
    name to the joined one.
    """
    roles, key = config.roles, normalise(config.joining.key or "")
    option = "--converted-at" if config.joining.converted_at else "--join-on"
    if roles.by_column().get(key, ["id"]) not in (["id"], ["ignore"]):
        raise UsageError(f"the column {key!r} of {option} can have no role but --id")
    key_is_id = normalise(roles.id or "") == key
    ignore = tuple(name for name in roles.ignore if normalise(name) != key)
    stand_in = replace(roles, label=key, id=None if key_is_id else roles.id, ignore=ignore)
    threads = config.parallel.threads
    reader = Reader(logs, config.layout, stand_in, labelled=False, keep_cells=True, threads=threads)
    try:
        found = reader.schema
    except DataError as error:
        error.args = (str(error).replace(" for --label.", f" for {option}."),)
        raise
    labels = find_names(LABELS, found.guessed)[:1]
    label = normalise(roles.label or label_name(labels, config.joining))
    unread = {label, *labels} if config.joining.late else {label}
    row_id: str | None = normalise(roles.id) if roles.id else next(iter(find_names(IDS, [key, found.id or key])), key)
    if config.joining.converted_at:
        row_id = found.id
    reader.schema = replace(
        found,
        label=label,
        id=row_id,
        categorical=tuple(name for name in found.categorical if name not in unread),
        numeric=tuple(name for name in found.numeric if name not in unread),
        ignored=tuple(sorted({*found.ignored, key, found.id or key, *unread} - {row_id or "", label})),
    )
    return reader


def label_name(found: Sequence[str], options: Joining) -> str:
    """That of the log's own label, if it has one of the right kind."""
    if not options.late:
        return found[0] if found else "click"
    name = found[0] if found and "cl" not in found[0] else "conversion"
    return "converted" if name == normalise(options.key or "") else name


def outcome_logs(options: Joining) -> list[Log]:
    path = options.outcome_log
    return list(path.logs) if isinstance(path, GivenLogs) else logs_at([str(path)])


def click_layout(config: Config) -> Layout:
    return replace(config.layout, columns=config.joining.click_columns)


def click_schema(logs: Sequence[Log], layout: Layout, options: Joining) -> Schema | None:
    """Only a click's key and time are read. None until there is a row."""
    key = normalise(options.join_on or "")
    try:
        found = probe(logs, layout, key)
    except DataError as error:
        error.args = (str(error).replace("--columns", "--click-columns"),)
        raise
    if not found:
        return None
    names = {normalise(title) for title in found.titles if title}
    guesses = find_names((*CLICK_TIMES, *TIMES), names) + sorted(filter(TIME_LIKE.fullmatch, names))
    if options.late:  # such a log may repeat the time of the click
        guesses = find_names(CONVERSION_TIMES, names) + [name for name in guesses if "click" not in name]
    time = normalise(options.click_time or next(iter(guesses), ""))
    for name, option in ((key, "--join-on"), (time, "--click-time")):
        if name not in names:
            raise DataError(
                f"{logs[0].name}: which column is that of {option}? There are {listed(found.titles)}" + NO_HEADER
            )
    roles = Roles(label=key, time=time, ignore=tuple(sorted(names - {key, time})))
    schema = Reader(logs, replace(layout, columns=layout.columns or found.titles), roles, labelled=False).schema
    check_times("conversion" if options.late else "click", schema, options)
    return schema


class JoinReader(BatchReader):
    """Yields each impression once its join releases it. For late conversions, it has a key in place of a label."""

    def __init__(
        self,
        impressions: Iterable[Batch],
        outcomes: Iterable[Batch],
        all_outcomes: Callable[[], bool],
        make_join: Callable[[Feeds], WaitingRows],
        config: Config,
        schema: Schema,
        keep_cells: bool,
    ) -> None:
        self.key = normalise(config.joining.key or "")
        self.schema = schema
        self.keep_cells = keep_cells
        self.impressions = iter(impressions)
        self.outcomes = iter(outcomes)
        self.ran_dry = False  # whether the impressions have had no batch to give
        self.join = make_join(Feeds(self.next_impressions, self.next_outcomes, all_outcomes))

    def __iter__(self) -> Iterator[Batch]:
        return map(self.with_cells, iter(self.join.next_batch, None))

    def check_first(self, mark: Callable[[Batch], Batch]) -> None:
        """A resent impression must not take a click, nor move the clock."""
        self.impressions = map(mark, self.impressions)

    def with_cells(self, batch: Batch) -> Batch:
        return with_cells(batch, self.schema) if self.keep_cells else batch

    def next_impressions(self) -> Waiting | None:
        if (batch := next(self.impressions, None)) is None:
            self.ran_dry = True
            return None
        batch, keys = self.join.keyed(batch, self.key)
        keys[~is_first_copy(batch)] = 0
        return batch if self.keep_cells else replace(batch, cells=None), keys

    def next_outcomes(self) -> Events | None:
        if (batch := next(self.outcomes, None)) is None:
            return None
        batch, keys = self.join.keyed(batch, self.key)
        for row in sorted(batch.faults)[: max(NAMED - self.join.rejected, 0)]:
            log.warning("%s, line %d: %s; %s skipped", batch.source, *batch.faults[row][:2], self.join.outcome)
        self.join.rejected += len(batch.faults)
        return Events(keys[keys != 0], batch.times[keys != 0]) if keys.any() else NO_EVENTS

    def state(self, journal: JournalState | None) -> JoinState:
        return JoinState(self.key, journal, self.join.taken, self.join.waiting, self.join.rejected)

    def checkpoint(self, journal: JournalState | None, ended: bool = False) -> JoinCheckpoint:
        return JoinCheckpoint(self.state(journal), self.join.clock, self.join.arrays(ended))

    def restore(self, checkpoint: JoinCheckpoint) -> None:
        """Continue a saved join, whose waiting impressions are already in the queue."""
        join, state = self.join, checkpoint.state
        join.clock = checkpoint.clock
        join.taken = state.taken
        join.waiting = state.waiting
        join.restore(checkpoint.matcher, same_logs=state.followed)
        if state.followed:
            join.rejected = state.rejected

    def summary(self) -> dict[str, Any]:
        return self.join.summary(self.join.waiting, ended=False)


def join_for(
    config: Config, time_format: TimeFormat, queue: Spool[Waiting], conversions: Conversions | None, feeds: Feeds
) -> WaitingRows:
    options = config.joining
    if conversions is None:
        guarded = config.guarding.guard is not False
        return ClickJoin(feeds, queue, normalise(options.key or ""), options.wait or CLICK_WAIT, guarded)
    if options.conversions:
        return ConversionJoin(feeds, queue, conversions)
    return ColumnJoin(feeds, queue, conversions, time_format, config.validation.backtest or not conversions.learns)
