"""Looks for the three kinds of noise during a first pass: unlikely rows, stretches and sources."""

import logging
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.check import Check
from onlinectr.checks.noise.changes import ChangeDetector, Event, warn
from onlinectr.checks.noise.guard import Guard, NoGuard
from onlinectr.checks.noise.reference import SampledRows, sample_size
from onlinectr.checks.noise.sources import Source, SourceCounter, SourceIndex, proved
from onlinectr.checks.noise.stretches import Stretch, noise_among
from onlinectr.checks.noise.unlikely_rows import RowFlags, trials
from onlinectr.model.scores import Scores
from onlinectr.model.steps import Step
from onlinectr.schema import Schema
from onlinectr.support.routing import Status
from onlinectr.support.sampling import UniformSample
from onlinectr.support.spool import Tape

log = logging.getLogger(__name__)

RECENT_SHARE = 0.01  # of the rows: a stretch that ends among the last ones may still sway the model
NOT_DENOISED = {"dropped": 0, "kept": "first", "first": None, "second": None}  # in the summary's `noise`


class NoiseDetector(Check):
    """Collects the noise of a first pass. If `thorough`, it also seeks sources, and keeps each row's prediction.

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
        self.sample = UniformSample(sample_size(schema))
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
            for change in self.changes.scan(batch):
                if change.event == Event.ENDED:
                    self.ended.append(change.stretch)
                elif change.event == Event.ONE_VALUE and not self.sources:  # or it will be listed
                    warn(change, batch)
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

    def stretches_in(self, batches: Iterable[Batch]) -> list[Stretch]:
        """The noisy stretches among rows that come after the training rows, numbered from the first of those rows."""
        detector = ChangeDetector(self.changes.schema, self.changes.save())
        first = detector.rows
        for batch in batches:
            deque(detector.scan(batch), 0)
        later = (stretch for stretch in detector.noise() if stretch.stop > first)
        return [stretch.shifted(-first) for stretch in later]

    def sources_and_stretches(self) -> tuple[list[Source], list[Stretch]]:
        """The sources that the reference model confirms, and the stretches that their rows don't explain."""
        if not self.sources:
            return [], self.stretches()
        stretches = self.stretches()
        numbers, rows = self.sample.rows()
        sample = SampledRows(numbers, rows.hashes, rows.labels, trials(rows, self.schema))
        suspects = self.sources.suspects(sample)
        if not suspects:
            return [], stretches
        innocent = ~SourceIndex(suspects).mask(sample.hashes)
        for stretch in stretches:
            innocent[sampled(stretch, sample)] = False
        sources = proved(suspects, sample, sample.expected(innocent))
        genuine = ~SourceIndex(sources).mask(sample.hashes)
        return sources, [stretch for stretch in stretches if remains_without_sources(stretch, sample, genuine)]


def sampled(stretch: Stretch, sample: SampledRows) -> slice:
    """The sampled rows that lie in a stretch."""
    return slice(*np.searchsorted(sample.numbers, [stretch.start, stretch.stop]))


def remains_without_sources(stretch: Stretch, sample: SampledRows, genuine: Array) -> bool:
    """Whether the anomaly remains without the sources' rows. `genuine` is a mask of the other sampled rows."""
    rows = sampled(stretch, sample)

    def genuine_share(amounts: Array) -> float:
        return float(amounts[rows][genuine[rows]].sum(dtype=float) + 1) / float(amounts[rows].sum(dtype=float) + 1)

    clicks = stretch.clicks * genuine_share(sample.clicks)
    expected = stretch.expected * genuine_share(sample.counts)
    rest = stretch._replace(clicks=clicks, expected=expected)
    return rest.is_far and rest.log_ratio * stretch.log_ratio > 0


def warn_of_last_rows(stretches: Iterable[Stretch], rows: int) -> None:
    """Warn of a stretch at the end of the training rows, since a model is most like the rows that it learned last."""
    for stretch in stretches:
        if rows - stretch.stop <= max(stretch.rows, RECENT_SHARE * rows):
            kind, error = ("a burst of", "many") if stretch.log_ratio > 0 else ("a lack of", "few")
            log.warning(
                f"the training rows end with {kind} clicks: from row {stretch.start + 1:,}, {stretch}. "
                f"Unless that lasts, the model may predict too {error}"
            )
