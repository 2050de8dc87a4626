"""From logs to batches."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.first_rows import FirstRows
from onlinectr.logs.columns.namespaces import sparse_schema
from onlinectr.logs.columns.roles import infer_schema
from onlinectr.logs.columns.totals import without_totals
from onlinectr.logs.columns.unknown import UnknownColumns, allowing_for
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.formats.format import Format, Keys
from onlinectr.logs.formats.header import Expected
from onlinectr.logs.formats.limits import COLUMNS
from onlinectr.logs.formats.partitioned import Partitioned, dated, with_partition
from onlinectr.logs.formats.tables import Table, open_table, probe
from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.prefetch import prefetched
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.partitions import DATE, Partition
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema, normalise
from onlinectr.support.cores import usable_cores

LOOK_AHEAD = 6  # batches, beside one for each thread
HUNGRY = 1  # with so few blocks on their way, the consumer is about to idle, and may as well parse the next itself
MOST_THREADS = 4  # unless more are asked for: so many outrun any learner

Piece = tuple[Table, Log, Any]  # a table with one of its blocks, or with None just after its header
Parsed = tuple[Batch, Keys]
Pending = Parsed | Callable[[], Parsed]


class Reader(BatchReader):
    """Reads logs once, in order, as one stream of batches. `logs` may be lazy and endless.

    Given `Roles`, the schema comes from the first rows: just one where every role is stated, unless `full_sample`.
    Without `labelled` no label, weight or count is read. Of several `threads`, one reads and decompresses and the
    others parse; by default there are up to four parsers. Two cores are too few for any: the thread that reads shares
    the parsing with the consumer.
    """

    def __init__(
        self,
        logs: Iterable[Log],
        layout: Layout,
        roles: Roles | Schema,
        *,
        labelled: bool = True,
        keep_cells: bool = False,
        threads: int | None = None,
        full_sample: bool = False,
    ) -> None:
        self._full_sample = full_sample
        self._roles, self._layout = roles, layout
        self._labelled, self._keep_cells, self._threads = labelled, keep_cells, threads
        self._parsers = threads - 1 if threads else min(usable_cores() - 1, MOST_THREADS) * (usable_cores() > 2)
        self._logs, self._pieces = logs, self._read(logs)
        self._sampled: deque[Piece] = deque()
        self._waiting: deque[None] = deque()  # an entry for each block on its way to the consumer
        self._empty: list[str] = []
        self._width = COLUMNS  # until the schema is known

    @cached_property
    def schema(self) -> Schema:
        return self._roles if isinstance(self._roles, Schema) else self._settle(self._roles)

    @property
    def layout(self) -> Layout:
        """The layout to keep with a model, once `schema` is known."""
        return self._layout

    @cached_property
    def unknown(self) -> UnknownColumns:
        return UnknownColumns(self.schema)

    def __iter__(self) -> Iterator[Batch]:
        with contextlib.closing(self.parsed()) as results:
            for is_header, of_log in itertools.groupby(results, lambda result: isinstance(result, Format)):
                batches = self._checked(of_log)
                yield from without_totals(batches) if self.schema.impressions and not is_header else batches
        self.unknown.finish()

    def _checked(self, results: Iterable[Format | Parsed]) -> Iterator[Batch]:
        """The batches with rows, after warnings of the columns that differ from the model's."""
        for result in results:
            if isinstance(result, Format):
                self.unknown.check_header(result)
            elif len(result[0]):
                batch, keys = result
                self.unknown.check_keys(batch.source, keys)
                yield batch

    def parsed(self) -> Generator[Format | Parsed, None, None]:
        """Each log's format and then its blocks, parsed a little ahead on other threads."""
        with contextlib.closing(prefetched(self._parse(self.schema), LOOK_AHEAD + self._parsers)) as results:
            for headers, result in results:
                yield from headers
                if result:
                    self._waiting.pop()
                    yield result() if callable(result) else result

    def first_plan(self) -> EncodingPlan | None:
        """The plan by which the first log is parsed, for a caller that has blocks of its own. None if it is empty."""
        with contextlib.closing(self._pieces):
            for table, _, _ in self._pieces:
                time_format = TimeFormat.of(self._layout.time_format, self.schema.time_style)
                return EncodingPlan.of(table.format, self.schema, time_format, self._labelled, self._keep_cells)
        return None

    def close(self) -> None:
        self._sampled.clear()
        self._pieces.close()

    def _read(self, logs: Iterable[Log]) -> Generator[Piece, None, None]:
        for log in logs:
            with open_table(log, self._layout, self._expected(log.partition)) as table:
                if table is None:
                    self._empty = [*self._empty[:2], log.name]
                    continue
                self._layout = replace(self._layout, columns=self._layout.columns or table.columns)
                yield table, log, None
                while (block := table.next_block(self._width)) is not None:
                    yield table, log, block

    def _expected(self, partition: Partition) -> Expected:
        roles = self._roles
        if isinstance(roles, Roles):
            return Expected(roles.label and normalise(roles.label), frozenset(), frozenset())
        outcomes = frozenset(filter(None, (roles.label, roles.weight, roles.impressions, roles.rate_column)))
        needed = outcomes.union(roles.features).difference(roles.serve_as)
        given = roles.optional.union(map(normalise, [*partition.values, DATE] if partition.values else ()))
        return Expected(roles.label, needed, given if self._labelled else given | outcomes)

    def _settle(self, roles: Roles) -> Schema:
        sample = None
        for table, log, block in self._pieces:
            self._sampled.append((table, log, block))
            wanted = {*map(normalise, log.partition.columns), *roles.by_column()}
            format = with_partition(table.format, log.partition, wanted, roles.time)
            sample = sample or FirstRows(format, roles, self._labelled, self._full_sample)
            if block is not None:
                sample.add(format, block)
            if sample.full:
                break
        if sample is None:
            raise DataError(f"there is nothing in {', '.join(self._empty) or 'the log'}: it is empty")
        _, first, _ = self._sampled[0]
        if first.may_lack_columns and (lacking := sample.lacking()):
            sample.titles |= self._in_later_logs(lacking, roles)
        infer = sparse_schema if sample.first.sparse else infer_schema
        return dated(infer(sample, time_format=bool(self._layout.time_format)), first.partition)

    def _in_later_logs(self, names: set[str], roles: Roles) -> dict[str, str]:
        """The titles of those of these columns that a later log has, or may have if the logs are yet to come."""
        if not isinstance(self._logs, Sequence):
            return {name: name for name in names}
        found: dict[str, str] = {}
        for log in reversed(self._logs):
            if log.rereadable and found.keys() < names and (columns := probe([log], self._layout, roles.label)):
                found |= {normalise(title): title for title in columns.titles if normalise(title) in names}
        return found

    def _parse(self, schema: Schema) -> Generator[tuple[list[Format], Pending | None], None, None]:
        """Each block, with the headers since the last. As items of their own, they would halve the look-ahead."""
        self._width = len(schema.columns)
        time_format = TimeFormat.of(self._layout.time_format, schema.time_style)
        headers: list[Format] = []
        plan: EncodingPlan | None = None
        sampled = (self._sampled.popleft() for _ in range(len(self._sampled)))
        with contextlib.closing(self._pieces), ThreadPoolExecutor(self._parsers or 1, "parser") as pool:
            for table, log, block in itertools.chain(sampled, self._pieces):
                if block is None:
                    format = with_partition(table.format, log.partition, schema.columns, schema.time)
                    plan = plan and plan.reused_for(format)
                    if not plan:
                        own = allowing_for(format, schema) if log.may_lack_columns else schema
                        plan = EncodingPlan.of(format, own, time_format, self._labelled, self._keep_cells)
                    table.narrow(plan.format.inner if isinstance(plan.format, Partitioned) else plan.format)
                    headers.append(format)
                    continue
                assert plan
                self._waiting.append(None)
                if self._parsers:
                    yield headers, pool.submit(plan.parse, block).result
                elif len(self._waiting) <= HUNGRY and not self._threads:
                    yield headers, functools.partial(plan.parse, block)
                else:
                    yield headers, plan.parse(block)
                headers = []
        yield headers, None
