"""Reads the two logs of a click join: impressions without a label, and clicks of which only the key and time matter."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch, Cells, Fault
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.encoding.values import POINT, hash_value, trim
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import U32, U64, kernel
from onlinectr.options.column_names import IDS, LABELS, TIME_LIKE, TIMES, find_names
from onlinectr.options.config import Config
from onlinectr.options.following import Joining
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import NORMALISATION, Schema, normalise
from onlinectr.support.spool import Spool
from onlinectr.support.wording import listed, quoted
from onlinectr.training.join.clock import too_coarse
from onlinectr.training.join.health import cause
from onlinectr.training.join.journal import JournalState, Waiting
from onlinectr.training.join.matching import NO_EVENTS, Events
from onlinectr.training.join.state import JoinCheckpoint, JoinState
from onlinectr.training.join.window import Join

log = logging.getLogger(__name__)

GRAINS = {"YYMMDDHH": 3600, "YYYYMMDD": 86400}
TIME_OPTIONS = {"impression": "--time", "click": "--click-time"}
CLICK_TIMES = ("clicktime", "clicktimestamp", "clickts", "clickedat")
NO_HEADER = ". If the click log has no header, name its columns with --click-columns"
NAMED = 10  # bad rows of the click log


@kernel
def hash_keys(data: Array, starts: Array, ends: Array, column: int, keys: Array) -> None:
    """Each cell, tidied as a category is. Only an empty one gives 0."""
    for row in range(len(keys)):
        start, end = trim(data, np.int64(starts[row, column]), np.int64(ends[row, column]))
        high = hash_value(data, start, end, U32(1), POINT, NORMALISATION)
        low = hash_value(data, start, end, U32(0x9E3779B9), POINT, NORMALISATION)
        keys[row] = U64(high) << U64(32) | U64(low) | U64(1) if start < end else U64(0)


def keyed(batch: Batch, key: str) -> Waiting:
    """The rows with their keys. One without a key or a time is bad."""
    keys, cells = np.zeros(len(batch), U64), batch.cells
    if cells:
        if key not in cells.names:
            raise DataError(f"{batch.source} has no column {quoted(key)} for --join-on")
        hash_keys(cells.data, cells.starts, cells.ends, cells.names.index(key), keys)
    faults = dict(batch.faults)
    for row in np.flatnonzero(((keys == 0) | np.isnan(batch.times)) & batch.valid()).tolist():
        text = b",".join(cells.cell(row, name) for name in cells.names) if cells else b""
        faults[row] = Fault(int(batch.lines[row]), f"{'its time' if keys[row] else key} is empty", text)
    keys[list(faults)] = 0
    return replace(batch, faults=faults), keys


def check_times(which: str, schema: Schema, options: Joining) -> None:
    if not schema.time:
        raise DataError(f"a join needs the time of each {which}; name its column with {TIME_OPTIONS[which]}")
    if GRAINS.get(schema.time_style, 0) > options.wait:
        raise too_coarse(f"the {which} log", GRAINS[schema.time_style], options.wait)


def impression_reader(logs: Iterable[Log], config: Config) -> Reader:
    """A reader that finds the roles of a log without a label.

    The key stands in for one, being no feature either. A label that the log has anyway is left unread, and gives its
    name to the joined one.
    """
    roles, key = config.roles, normalise(config.joining.join_on or "")
    if roles.by_column().get(key, ["id"]) not in (["id"], ["ignore"]):
        raise UsageError(f"the column {key!r} of --join-on can have no role but --id")
    key_is_id = normalise(roles.id or "") == key
    ignore = tuple(name for name in roles.ignore if normalise(name) != key)
    stand_in = replace(roles, label=key, id=None if key_is_id else roles.id, ignore=ignore)
    threads = config.parallel.threads
    reader = Reader(logs, config.layout, stand_in, labelled=False, keep_cells=True, threads=threads)
    try:
        found = reader.schema
    except DataError as error:
        error.args = (str(error).replace(" for --label.", " for --join-on."),)
        raise
    label = normalise(roles.label or next(iter(find_names(LABELS, found.guessed)), "click"))
    row_id = normalise(roles.id) if roles.id else next(iter(find_names(IDS, [key, found.id or key])), key)
    reader.schema = replace(
        found,
        label=label,
        id=row_id,
        categorical=tuple(name for name in found.categorical if name != label),
        numeric=tuple(name for name in found.numeric if name != label),
        ignored=tuple(sorted({*found.ignored, key, found.id or key} - {row_id, label})),
    )
    return reader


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
    time = normalise(options.click_time or next(iter(guesses), ""))
    for name, option in ((key, "--join-on"), (time, "--click-time")):
        if name not in names:
            raise DataError(
                f"{logs[0].name}: which column is that of {option}? There are {listed(found.titles)}" + NO_HEADER
            )
    roles = Roles(label=key, time=time, ignore=tuple(sorted(names - {key, time})))
    schema = Reader(logs, replace(layout, columns=layout.columns or found.titles), roles, labelled=False).schema
    check_times("click", schema, options)
    return schema


class JoinReader(BatchReader):
    """Yields each impression with its label, once its wait is over. `all_clicks` is as for `Join`."""

    def __init__(
        self,
        readers: tuple[BatchReader, BatchReader],
        config: Config,
        schema: Schema,
        queue: Spool[Waiting],
        all_clicks: Callable[[], bool],
        keep_cells: bool,
    ) -> None:
        self.key, self.schema, self.keep_cells = normalise(config.joining.join_on or ""), schema, keep_cells
        self.impressions, self.clicks = map(iter, readers)
        guarded = config.guarding.guard is not False
        self.join = Join(self.next_impressions, self.next_clicks, all_clicks, queue, config.joining.wait, guarded)
        self.rejected = self.released = 0
        self.ran_dry = False  # whether the impressions have had no batch to give
        self.trouble = ""  # where and why the join last paused

    def __iter__(self) -> Iterator[Batch]:
        matcher = self.join.matcher
        for batch in iter(self.join.next_batch, None):
            self.released += len(batch)
            place = f"{batch.source}, line {batch.lines[-1]}"
            if matcher.paused and not (batch.pending and self.trouble):
                self.trouble = f"Clicks stopped matching by {place}: {cause(matcher.health, self.key)}"
                log.warning("the join is paused, and skips impressions. %s", self.trouble)
            elif batch.pending and not matcher.paused:
                log.info("%s: clicks match again, and the join resumes", place)
            yield self.with_cells(batch)

    def with_cells(self, batch: Batch) -> Batch:
        """Impressions that began to wait in a run that kept no text get empty cells, if this run wants cells."""
        if batch.cells or not self.keep_cells:
            return batch
        names, bounds = tuple(self.schema.columns), np.zeros((len(batch), len(self.schema.columns)), np.int32)
        titles = tuple(map(self.schema.title, names))
        return replace(batch, cells=Cells(names, titles, np.zeros(PADDING, np.uint8), bounds, bounds))

    def next_impressions(self) -> Waiting | None:
        if (batch := next(self.impressions, None)) is None:
            self.ran_dry = True
            return None
        batch, keys = keyed(batch, self.key)
        return batch if self.keep_cells else replace(batch, cells=None), keys

    def next_clicks(self) -> Events | None:
        if (batch := next(self.clicks, None)) is None:
            return None
        batch, keys = keyed(batch, self.key)
        for row in sorted(batch.faults)[: max(NAMED - self.rejected, 0)]:
            log.warning("%s, line %d: %s; click skipped", batch.source, *batch.faults[row][:2])
        self.rejected += len(batch.faults)
        return Events(keys[keys != 0], batch.times[keys != 0]) if keys.any() else NO_EVENTS

    def state(self, journal: JournalState | None) -> JoinState:
        return JoinState(self.key, journal, self.join.taken, self.join.waiting, self.rejected)

    def checkpoint(self, journal: JournalState | None) -> JoinCheckpoint:
        return JoinCheckpoint(self.state(journal), self.join.clock, self.join.matcher.arrays())

    def restore(self, checkpoint: JoinCheckpoint) -> None:
        """Continue a saved join, whose waiting impressions are already in the queue."""
        join, state = self.join, checkpoint.state
        join.clock = checkpoint.clock
        join.taken = state.taken
        join.waiting = state.waiting
        join.matcher.restore(checkpoint.matcher)
        if state.followed:
            self.rejected = state.rejected
        else:
            join.matcher.start_click_log()

    def summary(self, ended: bool = False) -> dict[str, Any]:
        matcher = self.join.matcher
        counts = matcher.counts(ended)
        counts["clicks"] += self.rejected
        pause = {"paused": matcher.paused, "skipped": int(matcher.health["skipped"])}
        return {"join": counts | {"rejected": self.rejected, "waiting_impressions": self.join.waiting} | pause}
