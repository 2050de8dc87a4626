"""From logs to batches."""

import contextlib
import itertools
import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.options.reading import Layout, Roles
from onlinectr.parsing.ahead import ahead
from onlinectr.parsing.clocks import Clock
from onlinectr.parsing.header import Expected
from onlinectr.parsing.plan import Plan
from onlinectr.parsing.roles import SAMPLE_ROWS, Column, needs_sample, settle_roles
from onlinectr.parsing.tables import Table, open_table
from onlinectr.schema import Schema, normalise
from onlinectr.sources.logs import Log

log = logging.getLogger(__name__)

LOOK_AHEAD = 4  # batches

Piece = tuple[Table, Any]  # a table with one of its blocks, or with None just after its header


class Reader:
    """Reads logs once, in order, as one stream of batches. `logs` may be lazy and endless.

    Given `Roles`, the schema comes from the first rows. Without `labelled` no label, weight or count is read.
    """

    def __init__(
        self,
        logs: Iterable[Log],
        layout: Layout,
        roles: Roles | Schema,
        *,
        labelled: bool = True,
        keep_cells: bool = False,
    ) -> None:
        self._roles, self._layout = roles, layout
        self._labelled, self._keep_cells = labelled, keep_cells
        self._clock = Clock.of(layout.time_format)
        self._pieces = self._read(logs)
        self._sampled: deque[Piece] = deque()
        self._empty: list[str] = []

    @cached_property
    def schema(self) -> Schema:
        return self._roles if isinstance(self._roles, Schema) else self._settle(self._roles)

    @property
    def layout(self) -> Layout:
        """The layout to keep with a model, once `schema` is known."""
        return self._layout

    def __iter__(self) -> Iterator[Batch]:
        self.schema  # noqa: B018 - on the caller's thread, where Ctrl-C reaches it
        with contextlib.closing(ahead(self._parse(), LOOK_AHEAD)) as parsed:
            for batch, _ in parsed:
                if len(batch):
                    yield batch

    def _read(self, logs: Iterable[Log]) -> Generator[Piece, None, None]:
        for source in logs:
            with open_table(source, self._layout, self._expected()) as table:
                if table is None:
                    self._empty.append(source.name)
                    continue
                self._layout = replace(self._layout, columns=self._layout.columns or table.columns)
                yield table, None
                for block in table.blocks:
                    yield table, block

    def _expected(self) -> Expected:
        roles = self._roles
        if isinstance(roles, Roles):
            return Expected(roles.label and normalise(roles.label), frozenset(), frozenset())
        outcomes = frozenset(filter(None, (roles.label, roles.weight, roles.impressions)))
        return Expected(roles.label, outcomes.union(roles.features), frozenset() if self._labelled else outcomes)

    def _settle(self, roles: Roles) -> Schema:
        columns: dict[str, Column] = {}
        first, left = None, SAMPLE_ROWS
        for table, block in self._pieces:
            self._sampled.append((table, block))
            if first is None:
                first = table
                columns = {normalise(title): Column(title, {}) for title in table.format.titles}
                left = SAMPLE_ROWS if needs_sample(roles, list(columns)) else 1
            if block is not None:
                located = table.format.locate(block)
                rows = [row for row in range(min(left, len(located.lines))) if row not in located.flaws]
                places = [f"{table.source}, line {line}" for line in located.lines[rows].tolist()]
                cells = located.cells[rows]  # type: ignore[index]
                for name in columns.keys() & cells.names:
                    columns[name].add(cells.column(name), places)
                if (left := left - len(located.lines)) <= 0:
                    break
        if first is None:
            raise DataError(f"{', '.join(self._empty[:3]) or 'the log'} is empty")
        return settle_roles(
            first.source,
            roles,
            columns,
            decimal_comma=any(table.format.decimal_comma for table, _ in self._sampled),
            time_format=bool(self._layout.time_format),
        )

    def _parse(self) -> Generator[tuple[Batch, dict[str, int]], None, None]:
        schema = self.schema
        clock = Clock.of(self._layout.time_format, schema.time_style)
        sampled = (self._sampled.popleft() for _ in range(len(self._sampled)))
        with contextlib.closing(self._pieces):
            for table, block in itertools.chain(sampled, self._pieces):
                if block is None:
                    plan = Plan.of(
                        table.source, table.format, schema, clock, labelled=self._labelled, keep_cells=self._keep_cells
                    )
                else:
                    yield plan.parse(block)
