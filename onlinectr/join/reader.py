"""Reads the two logs of a click join: impressions without a label, and clicks of which only the key and time matter."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch, Fault
from onlinectr.column_names import IDS, LABELS, TIME_LIKE, TIMES, find_names
from onlinectr.encoding.values import POINT, hash_value, trim
from onlinectr.errors import DataError, UsageError
from onlinectr.formats.tables import probe
from onlinectr.join.journal import Waiting
from onlinectr.join.matching import NO_EVENTS, Events
from onlinectr.join.window import Join, too_coarse
from onlinectr.native.jit import U32, U64, kernel
from onlinectr.options.config import Config
from onlinectr.options.live import Joining
from onlinectr.options.reading import Layout, Roles
from onlinectr.reading.base import BatchReader
from onlinectr.reading.reader import Reader
from onlinectr.schema import Schema, normalise
from onlinectr.sources.logs import Log, logs_at
from onlinectr.spool import Spool
from onlinectr.wording import listed, quoted

log = logging.getLogger(__name__)

GRAINS = {"YYMMDDHH": 3600, "YYYYMMDD": 86400}
TIME_OPTIONS = {"impression": "--time", "click": "--click-time"}
CLICK_TIMES = ("clicktime", "clicktimestamp", "clickts", "clickedat")
NAMED = 10  # bad rows of the click log


@kernel
def hash_keys(data: Array, starts: Array, ends: Array, column: int, keys: Array) -> None:
    """Each cell, tidied as a category is. Only an empty one gives 0."""
    for row in range(len(keys)):
        start, end = trim(data, np.int64(starts[row, column]), np.int64(ends[row, column]))
        high, low = hash_value(data, start, end, U32(1), POINT), hash_value(data, start, end, U32(0x9E3779B9), POINT)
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


def click_schema(logs: Sequence[Log], layout: Layout, options: Joining) -> Schema | None:
    """Only a click's key and time are read. None until there is a row."""
    key = normalise(options.join_on or "")
    if not (found := probe(logs, layout, key)):
        return None
    names = {normalise(title) for title in found.titles if title}
    guesses = find_names((*CLICK_TIMES, *TIMES), names) + sorted(filter(TIME_LIKE.fullmatch, names))
    time = normalise(options.click_time or next(iter(guesses), ""))
    for name, option in ((key, "--join-on"), (time, "--click-time")):
        if name not in names:
            raise DataError(f"{logs[0].name}: which column is that of {option}? There are {listed(found.titles)}")
    roles = Roles(label=key, time=time, ignore=tuple(sorted(names - {key, time})))
    schema = Reader(logs, replace(layout, columns=layout.columns or found.titles), roles, labelled=False).schema
    check_times("click", schema, options)
    return schema


class JoinReader(BatchReader):
    """Yields each impression with its label, once its wait is over. `all_clicks` is as for `Join`."""

    def __init__(
        self,
        readers: tuple[BatchReader, BatchReader],
        options: Joining,
        queue: Spool[Waiting],
        all_clicks: Callable[[], bool],
        keep_cells: bool,
    ) -> None:
        self.key, self.keep_cells = normalise(options.join_on or ""), keep_cells
        self.impressions, self.clicks = map(iter, readers)
        self.join = Join(self.next_impressions, self.next_clicks, all_clicks, queue, options.wait)
        self.rejected = 0

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.join.next_batch, None)

    def next_impressions(self) -> Waiting | None:
        if (batch := next(self.impressions, None)) is None:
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

    def summary(self, ended: bool = False) -> dict[str, Any]:
        counts = self.join.matcher.counts(ended)
        counts["clicks"] += self.rejected
        return {"join": counts | {"rejected": self.rejected, "waiting_impressions": self.join.waiting}}


class FileJoinReader(JoinReader):
    """A join of logs that have an end. Impressions that are still waiting then are yielded as pending."""

    def __init__(self, reader: Reader, config: Config, keep_cells: bool) -> None:
        check_times("impression", reader.schema, config.joining)
        logs, layout = logs_at([str(config.joining.clicks)]), replace(config.layout, columns=())
        if not (schema := click_schema(logs, layout, config.joining)):
            raise DataError(f"{logs[0].name} has no click")
        clicks = Reader(logs, layout, schema, labelled=False, keep_cells=True)
        super().__init__((reader, clicks), config.joining, Spool(), lambda: True, keep_cells)
        self.pending = 0

    def __iter__(self) -> Iterator[Batch]:
        yield from super().__iter__()
        self.pending, wait = self.join.waiting, self.join.wait
        log.info(
            f"the last {self.pending:,} impressions are skipped: the log ends before their wait of {wait:g} s does"
        )
        yield from (replace(batch, pending=True) for batch in iter(self.join.next_pending, None))
        counts = self.summary()["join"]
        if (bad := counts["rejected"]) > max(NAMED, counts["clicks"] / 100):
            raise DataError(f"{bad:,} bad rows among {counts['clicks']:,} clicks are too many")
        if counts["clicks"] and not counts["matched"]:
            raise DataError(
                f"none of the {counts['clicks']:,} clicks came within the wait of an impression: {counts['late']:,} "
                f"were late and {counts['orphan']:,} had none. Check --join-on, --wait and the logs' time zones"
            )

    def summary(self, ended: bool = True) -> dict[str, Any]:
        return {"join": super().summary(ended)["join"] | {"waiting_impressions": self.pending}}
