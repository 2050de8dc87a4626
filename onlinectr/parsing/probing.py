"""A look at the columns of a log, before any has a role."""

from collections.abc import Iterable
from typing import NamedTuple

from onlinectr.options.reading import Layout
from onlinectr.parsing.header import Expected
from onlinectr.parsing.limits import COLUMNS
from onlinectr.parsing.sample import SAMPLE_ROWS
from onlinectr.parsing.tables import open_table
from onlinectr.schema import normalise
from onlinectr.sources.logs import Log


class Probe(NamedTuple):
    titles: tuple[str, ...]
    stand_ins: tuple[str, ...]  # the names that stood in for a header


def probe(logs: Iterable[Log], layout: Layout, known: str | None) -> Probe | None:
    """The columns of the first log with a row. `known` is one of them, unless a usual label is."""
    expected = Expected(known and normalise(known), frozenset(), frozenset())
    for log in logs:
        with open_table(log, layout, expected) as table:
            if table and (block := table.next_block(COLUMNS)) is not None:
                return Probe(table.format.surveyed(block, SAMPLE_ROWS).titles, table.columns)
    return None
