"""The noise that a first pass has found, pointed out and counted when the rows come by again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.noise.flags import NoiseDetector
from onlinectr.checks.noise.sources import SourceIndex
from onlinectr.checks.noise.unlikely_rows import trials
from onlinectr.model.scorecard import count
from onlinectr.support.routing import Routed, Status

REASONS = ("", "row", "stretch", "source")  # where several apply, the last is given
UNFLAGGED, ROW, STRETCH, SOURCE = range(4)
LISTED = 20  # sources, in the summary
SOURCE_TOTALS = np.dtype([("rows", np.int64), ("clicks", np.float64), ("trials", np.float64)])


class Flagged(NamedTuple):
    rows: Batch  # the training rows
    reasons: Array  # for each of them, an index into REASONS
    probabilities: Array  # and its progressive prediction


class Findings:
    """The sources' rows are counted, and their values known, only once the log has been replayed."""

    def __init__(self, search: NoiseDetector) -> None:
        self.search = search
        self.sources, self.stretches = search.sources_and_stretches()
        self.index = SourceIndex(self.sources)
        self.values = [""] * len(self.sources)  # as the log spells them
        self.totals = np.zeros(len(self.sources), SOURCE_TOTALS)
        self.counts = np.zeros(len(REASONS), np.int64)  # of rows, by reason
        self.counts[STRETCH] = sum(stretch.rows for stretch in self.stretches)
        self.counts[ROW] = self.unlikely_outside_stretches()

    def unlikely_outside_stretches(self) -> int:
        edges = [edge for stretch in self.stretches for edge in (stretch.start, stretch.stop)]
        outside = 0
        self.search.unlikely.rewind()
        while len(numbers := self.search.unlikely.read(1 << 20)):
            edges_passed = np.searchsorted(edges, numbers, "right")
            outside += int(np.count_nonzero(edges_passed % 2 == 0))
        return outside

    def replay(self, stream: Iterator[Routed]) -> Iterator[Flagged]:
        """The first pass's rows again, with their reasons."""
        self.search.tape.rewind()
        self.counts[:] = self.totals[:] = 0
        seen = 0
        for routed in stream:
            rows = routed.rows(Status.TRAINED)
            signed_probabilities = self.search.tape.read(len(rows))
            reasons = np.where(signed_probabilities < 0, np.uint8(ROW), np.uint8(UNFLAGGED))
            for stretch in self.stretches:
                reasons[stretch.within(seen)] = STRETCH
            if self.sources:
                reasons[self.count_sources(rows)] = SOURCE
            self.counts += [np.count_nonzero(reasons == reason) for reason in range(len(REASONS))]
            seen += len(rows)
            yield Flagged(rows, reasons, abs(signed_probabilities))

    def count_sources(self, batch: Batch) -> Array:
        """Add the sources' rows to their totals, and give the indices of those rows."""
        schema = self.search.schema
        rows, owners = self.index.matches(batch.hashes)
        for owner, first in zip(*np.unique(owners, return_index=True), strict=True):
            if batch.cells and not self.totals["rows"][owner]:
                column = schema.fields[self.sources[owner].field].column
                self.values[owner] = batch.cells.cell(rows[first], column).decode(errors="backslashreplace")
        counts = trials(batch, schema)[rows]
        self.totals["rows"] += np.bincount(owners, minlength=len(self.sources))
        self.totals["clicks"] += np.bincount(owners, counts * batch.labels[rows], len(self.sources))
        self.totals["trials"] += np.bincount(owners, counts, len(self.sources))
        return rows

    @property
    def flagged(self) -> int:
        return int(self.counts[ROW:].sum())

    def summary(self) -> dict[str, Any]:
        sources = [self.source_summary(at) for at in range(len(self.sources))]
        sources.sort(key=lambda source: source["expected_clicks"] - source["clicks"])
        return {
            "flagged": self.flagged,
            "expected_by_chance": self.search.rows.expected_by_chance,
            "reasons": dict(zip(REASONS[ROW:], self.counts[ROW:].tolist(), strict=True)),
            "stretches": [stretch.summary() for stretch in self.stretches],
            "sources_found": len(sources) if self.search.sources else None,
            "sources": sources[:LISTED],
        }

    def source_summary(self, at: int) -> dict[str, Any]:
        schema, source = self.search.schema, self.sources[at]
        rows, clicks, shown = self.totals[at].tolist()
        return {
            "column": schema.title(schema.fields[source.field].column),
            "value": self.values[at],
            "rows": rows,
            "clicks": count(clicks),
            "expected_clicks": round(source.expected_rate * shown, 3),
        }
