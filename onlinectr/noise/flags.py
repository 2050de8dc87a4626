"""The three kinds of noise together: found during a first pass, and pointed out when the rows come by again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.evaluation.metrics import count
from onlinectr.learners.ensemble import Scores
from onlinectr.noise.rows import RowFlags, trials
from onlinectr.noise.sample import Rows, sample_size
from onlinectr.noise.sources import Source, SourceIndex, Sources, proved
from onlinectr.noise.stretches import PROOF, Stretch, Stretches, settled, strength
from onlinectr.routing import Routed, Status
from onlinectr.sampling import Sample
from onlinectr.schema import Schema
from onlinectr.spool import Tape

REASONS = ("", "row", "stretch", "source")  # where several apply, the last is given
ROW, STRETCH, SOURCE = range(1, 4)
LISTED = 20
FAR = 1.6  # the least factor between a stretch's clicks and those expected


class Flagged(NamedTuple):
    rows: Batch  # the training rows
    reasons: Array  # for each of them, an index into REASONS
    probabilities: Array  # and its progressive prediction


class NoiseDetector:
    """Looks on at a first pass. Only a `thorough` one seeks sources, and can be replayed."""

    def __init__(self, schema: Schema, threshold: float | None, thorough: bool) -> None:
        self.schema = schema
        self.threshold = threshold
        self.rows = RowFlags(schema, threshold)
        self.stretches = Stretches()
        self.sources = Sources(schema) if thorough else None
        self.sample = Sample(sample_size(schema))
        self.seen = 0
        self.unlikely = Tape(np.int64)  # the numbers of the flagged rows
        self.tape = Tape()  # each row's prediction, negated where the row is flagged

    def add(self, batch: Batch, scores: Scores) -> None:
        counts, flags = trials(batch, self.schema), self.rows.flag(batch, scores)
        self.stretches.add(scores.probabilities, batch.labels, counts, batch.times)
        self.sample.add(replace(batch, numbers=batch.numbers[:, :0], lists=None))
        if self.sources:
            self.sources.add(batch, counts)
            self.tape.write(np.where(flags, -scores.probabilities, scores.probabilities))
        if flags.any():
            self.unlikely.write(self.seen + np.flatnonzero(flags))
        self.seen += len(batch)

    def conclude(self) -> tuple[list[Source], list[Stretch]]:
        (numbers, rows), stretches = self.sample.rows(), self.stretches.suspects()
        sample = Rows(numbers, rows.hashes, rows.labels, trials(rows, self.schema))
        sources = self.sources.suspects(sample) if self.sources else []
        if not (sources or stretches):
            return [], []
        innocent = ~SourceIndex(sources).mask(sample.hashes)
        for stretch in stretches:
            innocent[sampled(stretch, sample)] = False
        expected = sample.expected(innocent)
        sources = proved(sources, sample, expected)
        genuine = ~SourceIndex(sources).mask(sample.hashes)
        judged = (unexplained(stretch, sample, expected, genuine) for stretch in stretches)
        return sources, settled(filter(None, judged), self.seen)


def sampled(stretch: Stretch, sample: Rows) -> slice:
    return slice(*np.searchsorted(sample.numbers, [stretch.start, stretch.stop]))


def unexplained(stretch: Stretch, sample: Rows, expected: Array, genuine: Array) -> Stretch | None:
    """The stretch with its expected clicks, unless its traffic or the sources in it account for it.

    Where the sample has few of its rows, the progressive predictions stand in.
    """
    rows = sampled(stretch, sample)
    counts, genuine = sample.counts[rows].astype(float), genuine[rows]
    trials, clicks = ((part[genuine].sum() + 1) / (part.sum() + 1) for part in (counts, counts * sample.labels[rows]))
    rate = ((counts * expected[rows])[genuine].sum() + stretch.expected / stretch.trials) / (counts[genuine].sum() + 1)
    seen, due = clicks * stretch.clicks, trials * stretch.trials * rate
    if due / FAR < seen < due * FAR or strength(seen, due) < PROOF / 2:
        return None
    return stretch._replace(expected=float(stretch.trials * rate))


class Findings:
    def __init__(self, search: NoiseDetector) -> None:
        self.search = search
        self.sources, self.stretches = search.conclude()
        self.index = SourceIndex(self.sources)
        self.edges = np.array([edge for stretch in self.stretches for edge in stretch[:2]], np.int64)
        self.values = [""] * len(self.sources)
        self.totals = np.zeros((3, len(self.sources)))  # each source's rows, clicks and trials
        # Until a replay finds the sources' rows.
        in_stretches = sum(stretch.stop - stretch.start for stretch in self.stretches)
        alone = 0
        search.unlikely.rewind()
        while len(numbers := search.unlikely.read(1 << 20)):
            alone += int((~self.in_stretch(numbers)).sum())
        self.counts = np.array([search.seen - alone - in_stretches, alone, in_stretches, 0])

    def in_stretch(self, numbers: Array) -> Array:
        return np.searchsorted(self.edges, numbers, "right") % 2 == 1

    def replay(self, stream: Iterator[Routed]) -> Iterator[Flagged]:
        """The first pass's rows again, with their reasons. This is also how the sources are named and counted."""
        self.search.tape.rewind()
        self.counts[:], self.totals[:] = 0, 0
        for routed in stream:
            rows, seen = routed.rows(Status.TRAINED), int(self.counts.sum())
            signed = self.search.tape.read(len(rows))
            reasons = (signed < 0).view(np.uint8)
            for stretch in self.stretches:
                reasons[stretch.within(seen)] = STRETCH
            if self.sources:
                reasons[self.count_sources(rows)] = SOURCE
            self.counts += [np.count_nonzero(reasons == reason) for reason in range(len(REASONS))]
            yield Flagged(rows, reasons, abs(signed))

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
        sources: list[dict[str, Any]] = [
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
    start, stop = (
        None if math.isnan(t) else str(np.datetime64(int(t), "s")) for t in (stretch.start_time, stretch.stop_time)
    )
    return {
        "first_row": stretch.start + 1,
        "last_row": stretch.stop,
        "from": start,
        "to": stop,
        "rows": stretch.stop - stretch.start,
        "clicks": count(stretch.clicks),
        "expected_clicks": stretch.expected,
    }
