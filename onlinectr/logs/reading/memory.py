"""Reads rows that are already in memory: DataFrames and dicts."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.formats.format import Format, Keys
from onlinectr.logs.formats.header import Expected
from onlinectr.logs.formats.tables import open_table
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.reader import MOST_THREADS
from onlinectr.logs.sources.logs import Log
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema, normalise
from onlinectr.support.cores import usable_cores
from onlinectr.support.wording import capped_rows, listed

log = logging.getLogger(__name__)

NO_HEADER = Expected(None, frozenset(), frozenset())


class MemoryReader(BatchReader):
    """A reader that is reused across calls, so that a small call is cheap and each warning comes once."""

    logs: Iterable[Log] = ()
    labelled = warn = True

    def __init__(self, layout: Layout, schema: Schema) -> None:
        self.layout, self.schema = layout, schema
        self.time_format = TimeFormat.of(layout.time_format, schema.time_style)
        self.plan = functools.lru_cache(16)(functools.partial(_plan, schema, self.time_format))
        self.unknown = UnknownColumns(schema)
        self.check_header = functools.lru_cache(16)(self.unknown.check_header)
        self.missed: set[str] = set()
        parents = {name[:at] for name in schema.needed for at, mark in enumerate(name) if mark == "."}
        self.read = schema.needed | parents | {f"{parent}." for parent in parents}

    def wants(self, title: str) -> bool:
        """Whether a column is read, or has one within it that is. With a final dot, only the latter."""
        return normalise(title) in self.read

    def wants_to_learn(self, title: str) -> bool:
        """As `wants`, with the id, by which a row is known again."""
        return self.wants(title) or f"{self.schema.id}.".startswith(normalise(title).removesuffix(".") + ".")

    def over(self, logs: Iterable[Log], labelled: bool, warn: bool = True) -> Self:
        reader = copy.copy(self)
        reader.logs, reader.labelled, reader.warn = logs, labelled, warn
        return reader

    def __iter__(self) -> Iterator[Batch]:
        return (batch for rows in self.logs for batch in self._read(rows))

    def _read(self, rows: Log) -> Iterator[Batch]:
        with open_table(rows, self.layout, NO_HEADER) as table:
            if table is None:
                return
            plan, keys = self.plan(table.format, self.labelled), []
            blocks = list(iter(functools.partial(table.next_block, len(self.schema.columns)), None))
            for batch, found in _parsed(plan, blocks):
                keys.append(found)
                yield batch
        if self.warn and keys:
            self.check_header(table.format)
            self._check_keys(rows.name, functools.reduce(Keys.followed_by, keys))

    def _check_keys(self, source: str, keys: Keys) -> None:
        """An absent key is a missing value, unless other keys stand where all of the model's should."""
        absent = keys.absent.intersection(self.schema.features)
        if keys.unknown and len(absent) == len(self.schema.features):
            raise DataError(
                f"{source} has none of the keys {listed(map(self.schema.title, self.schema.features))}, "
                f"which the model needs. Its keys are {listed(keys.unknown)}"
            )
        self.unknown.check_keys(source, keys)
        if new := sorted(absent - self.missed):
            self.missed.update(new)
            log.warning("%s: no row has the key %s, which the model uses", source, listed(map(self.schema.title, new)))


def _plan(schema: Schema, time_format: TimeFormat, format: Format, labelled: bool) -> EncodingPlan:
    """Not a method, since a reader that referred to itself would outlive its model until the next collection."""
    schema = dataclasses.replace(schema, serve_as={}, fingerprinted=True) if labelled else schema
    return EncodingPlan.of(format, schema, time_format, labelled, False)


def _parsed(plan: EncodingPlan, blocks: list[Any]) -> Iterator[tuple[Batch, Keys]]:
    if len(blocks) < 2:
        yield from map(plan.parse, blocks)
    else:
        with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS), "parser") as pool:
            yield from pool.map(plan.parse, blocks)


def checked(batch: Batch) -> Batch:
    if batch.faults:
        fault = batch.faults[min(batch.faults)]
        raise DataError(f"{batch.source}, line {fault.line}: {fault.reason}")
    if batch.counts is not None and len(capped := batch.lines[batch.counts[:, 0] > batch.counts[:, 1]]):
        log.warning("capped %s", capped_rows(len(capped), f"{batch.source}, line {capped[0]}"))
    return batch
