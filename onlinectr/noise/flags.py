"""The three kinds of noise together: found during a first pass, and pointed out when the rows come by again."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.evaluation.metrics import count
from onlinectr.learners.ensemble import Scores
from onlinectr.noise.rows import RowFlags, trials
from onlinectr.noise.sources import SourceIndex, Sources
from onlinectr.noise.stretches import Stretch, Stretches
from onlinectr.routing import Fate, Routed
from onlinectr.schema import Schema
from onlinectr.spool import Spool, Tape

REASONS = ("", "row", "stretch", "source")  # where several apply, the last is given
ROW, STRETCH, SOURCE = range(1, 4)
LISTED = 20


class Flagged(NamedTuple):
    routed: Routed
    rows: Batch  # the training rows
    reasons: Array  # for each of them, an index into REASONS
    probabilities: Array  # and its progressive prediction


class Search:
    """Looks on at a first pass. Only a `thorough` one seeks sources, and can be replayed."""

    def __init__(self, schema: Schema, threshold: float | None, thorough: bool) -> None:
        self.schema = schema
        self.threshold = threshold
        self.rows = RowFlags(schema, threshold)
        self.stretches = Stretches()
        self.sources = Sources(schema) if thorough else None
        self.seen = 0
        self.unlikely: Spool[Array] = Spool()  # the numbers of the flagged rows
        self.tape = Tape()  # each row's prediction, negated where the row is flagged

    def add(self, batch: Batch, scores: Scores) -> None:
        counts, flags = trials(batch, self.schema), self.rows.flag(batch, scores)
        self.stretches.add(scores.probabilities, batch.labels, counts, batch.times)
        if self.sources:
            self.sources.add(batch, counts)
            self.tape.write(np.where(flags, -scores.probabilities, scores.probabilities))
        if flags.any():
            self.unlikely.push(self.seen + np.flatnonzero(flags))
        self.seen += len(batch)


class Findings:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.sources = search.sources.found() if search.sources else []
        self.index = SourceIndex(self.sources)
        self.stretches = [stretch for stretch in search.stretches.found() if not self.made_by_sources(stretch)]
        self.edges = np.array([edge for stretch in self.stretches for edge in stretch[:2]], np.int64)
        self.values = [""] * len(self.sources)
        self.totals = np.zeros((3, len(self.sources)))  # each source's rows, clicks and trials
        # Until a replay finds the sources' rows.
        in_stretches = sum(stretch.stop - stretch.start for stretch in self.stretches)
        alone = sum(int((~self.in_stretch(numbers)).sum()) for numbers in search.unlikely)
        self.counts = np.array([search.seen - alone - in_stretches, alone, in_stretches, 0])

    def in_stretch(self, numbers: Array) -> Array:
        return np.searchsorted(self.edges, numbers, "right") % 2 == 1

    def made_by_sources(self, stretch: Stretch) -> bool:
        """Whether a bot that starts or stops is most of why the clicks rose or fell."""
        if not (self.sources and self.search.sources):
            return False
        numbers, hashes, labels, counts = self.search.sources.sample.columns()
        clicks, genuine = labels * counts, ~self.index.mask(hashes)
        inside = (stretch.start <= numbers) & (numbers < stretch.stop)
        lead_up = (numbers < stretch.start) & (numbers >= 4 * stretch.start - 3 * stretch.stop)
        within, before = ((clicks[rows & genuine].sum() + 1) / (clicks[rows].sum() + 1) for rows in (inside, lead_up))
        ratio = (stretch.clicks + 1) / stretch.expected
        return 0.72 < ratio * within / before < 1.44 or math.log(ratio) * math.log(ratio * within / before) < 0

    def replay(self, stream: Iterator[Routed]) -> Iterator[Flagged]:
        """The first pass's rows again, with their reasons. This is also how the sources are named and counted."""
        self.search.tape.rewind()
        self.counts[:], self.totals[:] = 0, 0
        for routed in stream:
            rows, seen = routed.rows(Fate.TRAINED), int(self.counts.sum())
            signed = self.search.tape.read(len(rows))
            reasons = (signed < 0).view(np.uint8)
            for stretch in self.stretches:
                reasons[max(stretch.start - seen, 0) : max(stretch.stop - seen, 0)] = STRETCH
            if self.sources:
                reasons[self.count_sources(rows)] = SOURCE
            self.counts += [np.count_nonzero(reasons == reason) for reason in range(len(REASONS))]
            yield Flagged(routed, rows, reasons, abs(signed))

    def count_sources(self, batch: Batch) -> Array:
        rows, owners = self.index.matches(batch.hashes)
        counts = trials(batch, self.search.schema)[rows]
        new = self.totals[0, owners] == 0
        for owner, row in dict(zip(owners[new][::-1], rows[new][::-1], strict=True)).items():
            if batch.cells:
                column = self.search.schema.fields[self.sources[owner].field].column
                self.values[owner] = batch.cells.cell(row, column).decode(errors="backslashreplace")
        self.totals += [
            np.bincount(owners, part, len(self.sources)) for part in (None, counts * batch.labels[rows], counts)
        ]
        return rows

    @property
    def flagged(self) -> int:
        return int(self.counts[1:].sum())

    def summary(self) -> dict[str, Any]:
        schema = self.search.schema
        sources = [
            {
                "column": schema.title(schema.fields[source.field].column),
                "value": value,
                "rows": int(rows),
                "clicks": count(clicks),
                "expected_clicks": round(source.expected_rate * shown, 3),
            }
            for source, value, (rows, clicks, shown) in zip(
                self.sources, self.values, self.totals.T.tolist(), strict=True
            )
        ]
        sources.sort(key=lambda source: source["expected_clicks"] - source["clicks"])
        return {
            "flagged": self.flagged,
            "expected_by_chance": self.search.rows.expected_by_chance,
            "reasons": dict(zip(REASONS[1:], self.counts[1:].tolist(), strict=True)),
            "stretches": [described(stretch) for stretch in self.stretches],
            "sources_found": len(sources) if self.search.sources else None,
            "sources": sources[:LISTED],
        }


def described(stretch: Stretch) -> dict[str, Any]:
    start, stop = (None if math.isnan(t) else str(np.datetime64(int(t), "s")) for t in stretch[2:4])
    return {
        "first_row": stretch.start + 1,
        "last_row": stretch.stop,
        "from": start,
        "to": stop,
        "rows": stretch.stop - stretch.start,
        "clicks": count(stretch.clicks),
        "expected_clicks": stretch.expected,
    }
