"""The three kinds of noise together: found during a first pass, and pointed out when the rows come by again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.check import Check
from onlinectr.checks.noise.changes import ChangeDetector, Event
from onlinectr.checks.noise.guard import Guard, NoGuard
from onlinectr.checks.noise.reference import SampledRows, sample_size
from onlinectr.checks.noise.sources import Source, SourceCounter, SourceIndex, proved
from onlinectr.checks.noise.stretches import Stretch, noise_among
from onlinectr.checks.noise.unlikely_rows import RowFlags, trials
from onlinectr.model.learners.ensemble import Scores
from onlinectr.model.scorecard import count
from onlinectr.model.steps import Step
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status
from onlinectr.support.sampling import RowSample
from onlinectr.support.spool import Tape

REASONS = ("", "row", "stretch", "source")  # where several apply, the last is given
ROW, STRETCH, SOURCE = range(1, 4)
LISTED = 20
NOT_DENOISED = {"dropped": 0, "kept": "first", "first": None, "second": None}  # in the summary's `noise`


class Flagged(NamedTuple):
    rows: Batch  # the training rows
    reasons: Array  # for each of them, an index into REASONS
    probabilities: Array  # and its progressive prediction


class NoiseDetector(Check):
    """Looks on at a first pass. Only a `thorough` one seeks sources, and can be replayed.

    It numbers the training rows from 0. Only without a guard does it run a change detector itself.
    """

    def __init__(self, schema: Schema, threshold: float | None, thorough: bool, guard: NoGuard | None = None) -> None:
        self.schema = schema
        self.threshold = threshold
        self.rows = RowFlags(schema, threshold)
        self.guard = guard if isinstance(guard, Guard) else None
        self.changes = self.guard.detector if self.guard else ChangeDetector(schema)
        self.untrained = Tape(np.int64)  # the guard's numbers of the rows that were not learned
        self.next_number = self.guard.first if self.guard else 0
        self.ended: list[Stretch] = []
        self.sources = SourceCounter(schema) if thorough else None
        self.sample = RowSample(sample_size(schema))
        self.seen = 0
        self.unlikely = Tape(np.int64)  # the numbers of the flagged rows
        self.tape = Tape()  # each row's prediction, negated where the row is flagged

    def trained(self, step: Step) -> None:
        if self.guard:
            self.untrained.write(self.next_number + np.flatnonzero(~step.routed.mask(Status.TRAINED)))
            self.next_number += len(step.routed.batch)
        self.add(step.rows, step.scores)

    def add(self, batch: Batch, scores: Scores) -> None:
        flags = self.rows.flag(batch, scores)
        if not self.guard:
            self.ended += ended_in(batch, self.changes)
        if self.sources:
            self.sample.add(replace(batch, numbers=batch.numbers[:, :0], lists=None))
            self.sources.add(batch, trials(batch, self.schema))
            self.tape.write(np.where(flags, -scores.probabilities, scores.probabilities))
        if flags.any():
            self.unlikely.write(self.seen + np.flatnonzero(flags))
        self.seen += len(batch)

    def stretches(self) -> list[Stretch]:
        if self.guard:
            return self.renumbered(self.changes.noise(), self.guard.first)
        return noise_among(self.ended + self.changes.unended(), self.changes.rows)

    def renumbered(self, stretches: list[Stretch], first: int) -> list[Stretch]:
        """Number stretches by this run's training rows. The guard numbers all rows, and this run's from `first`."""
        edges = np.array([(stretch.start, stretch.stop) for stretch in stretches], np.int64).clip(first)
        numbers = edges - first
        self.untrained.rewind()
        while len(untrained := self.untrained.read(1 << 20)):
            numbers -= np.searchsorted(untrained, edges)
        pairs = zip(stretches, numbers.tolist(), strict=True)
        return [stretch._replace(start=start, stop=stop) for stretch, (start, stop) in pairs if start < stop]

    def outages_in(self, batches: Iterable[Batch]) -> list[Stretch]:
        """The outages among rows that come after the training rows, numbered from the first of those rows."""
        detector = ChangeDetector(self.changes.schema, self.changes.save())
        first = detector.rows
        stretches = [stretch for batch in batches for stretch in ended_in(batch, detector)]
        outages = [stretch for stretch in stretches + detector.unended() if stretch.is_outage]
        return [outage._replace(start=outage.start - first, stop=outage.stop - first) for outage in outages]

    def sources_and_stretches(self) -> tuple[list[Source], list[Stretch]]:
        if not self.sources:
            return [], self.stretches()
        (numbers, rows), stretches = self.sample.rows(), self.stretches()
        sample = SampledRows(numbers, rows.hashes, rows.labels, trials(rows, self.schema))
        if not (suspects := self.sources.suspects(sample)):
            return [], stretches
        innocent = ~SourceIndex(suspects).mask(sample.hashes)
        for stretch in stretches:
            innocent[sampled(stretch, sample)] = False
        sources = proved(suspects, sample, sample.expected(innocent))
        genuine = ~SourceIndex(sources).mask(sample.hashes)
        return sources, [stretch for stretch in stretches if stands_without_sources(stretch, sample, genuine)]


def ended_in(batch: Batch, detector: ChangeDetector) -> list[Stretch]:
    """Scan a batch, and give the stretches that end in it."""
    return [change.stretch for change in detector.scan(batch) if change.event == Event.ENDED]


def sampled(stretch: Stretch, sample: SampledRows) -> slice:
    return slice(*np.searchsorted(sample.numbers, [stretch.start, stretch.stop]))


def stands_without_sources(stretch: Stretch, sample: SampledRows, genuine: Array) -> bool:
    """A burst of bots is their doing alone, and the other rows of that time are sound."""
    rows = sampled(stretch, sample)
    counts, genuine = sample.counts[rows].astype(float), genuine[rows]
    trials, clicks = ((part[genuine].sum() + 1) / (part.sum() + 1) for part in (counts, counts * sample.labels[rows]))
    return stretch._replace(clicks=clicks * stretch.clicks, expected=trials * stretch.expected).is_far


class Findings:
    def __init__(self, search: NoiseDetector) -> None:
        self.search = search
        self.sources, self.stretches = search.sources_and_stretches()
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
            "stretches": [stretch.summary() for stretch in self.stretches],
            "sources_found": len(sources) if self.search.sources else None,
            "sources": sources[:LISTED],
        }
