"""`--backtest`: each day is scored by the model as it stood at the start of that day, and is then learned.

A day's rows wait in a spool until the day is complete. They are then scored, and learned as the next day is read.
"""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from onlinectr.analysis.evaluation.as_served import as_served
from onlinectr.analysis.evaluation.comparison import Comparison, Evaluation
from onlinectr.analysis.evaluation.holdout import date_of, days_of
from onlinectr.batch import Array, Batch
from onlinectr.checks.bad_rows import TOLERATED
from onlinectr.checks.noise.guard import NoGuard
from onlinectr.errors import DataError
from onlinectr.logs.reading.prefetch import prefetched
from onlinectr.model.features.transform import time_column
from onlinectr.model.scorecard import Metrics
from onlinectr.model.steps import Step
from onlinectr.options.config import Config
from onlinectr.support.cores import usable_cores
from onlinectr.support.routing import Routed, Status
from onlinectr.support.spool import Spool
from onlinectr.support.wording import counted
from onlinectr.training.loop import LearningLoop

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 4
AHEAD = 4  # batches
LATE_SHARE = 0.01  # of the rows, which may come after a later day has begun
LATE_ROWS = 10_000  # more than this many, and more than their share, end the run at once


class DayRows(NamedTuple):
    routed: Routed
    scored: Array  # a mask of the usable rows that are the day's own


def without_undated(routed: Routed) -> Routed:
    """Rows without a time are skipped, as they are by `--holdout-day`."""
    return routed.divert(np.isnan(routed.batch.times), Status.SKIPPED)


class Backtest:
    """The last stage of a stream whose consumer teaches the loop each batch before it asks for the next."""

    def __init__(self, loop: LearningLoop, config: Config) -> None:
        time_column(loop.model.schema, "--backtest")
        self.loop = loop
        self.model = loop.model
        self.config = config
        self.days: list[Metrics] = []
        self.rows = self.late = 0
        self.first_late = ""

    def route(self, stream: Iterator[Routed], guard: NoGuard) -> Iterator[Routed]:
        """The stream comes from the `guard`, whose skipped rows are scored too, as a hold-out's are."""
        before: Iterator[Routed] = iter(())
        spools = itertools.cycle([Spool[DayRows](), Spool[DayRows]()])
        for day, parts in itertools.groupby(self.by_day(stream, guard), lambda part: part[0]):
            (spool := next(spools)).clear()
            for _ in in_background(spool.push, (part for _, part in parts), threads=1):
                yield from itertools.islice(before, 1)
            yield from before
            if self.loop.has_learned:
                self.score(day, spool)
            before = prefetched((part.routed for part in spool), AHEAD)
        self.check_order()
        yield from before

    def by_day(self, stream: Iterator[Routed], guard: NoGuard) -> Iterator[tuple[float, DayRows]]:
        """The stream, cut wherever a later day begins, with that day."""
        latest = -np.inf
        for routed in stream:
            usable = routed.mask(Status.TRAINED) | (False if guard.skipped is None else guard.skipped)
            days = np.where(usable, days_of(routed), np.nan)
            if (days > latest).any():
                reached = np.fmax.accumulate(np.append(latest, days))[1:]
            else:
                reached = np.full(len(days), latest)
            self.count_late(routed.batch, days, reached)
            cuts = np.flatnonzero(reached[1:] != reached[:-1]) + 1
            for start, stop in itertools.pairwise([0, *cuts, len(days)] if len(days) else []):
                part = routed.part(slice(start, stop)) if len(cuts) else routed
                yield (latest := reached[start]), DayRows(part, days[start:stop] == latest)

    def count_late(self, batch: Batch, days: Array, reached: Array) -> None:
        if (late := days < reached).any() and not self.late:
            row = late.argmax()
            found = f"{date_of(days[row])} comes after {date_of(reached[row])}"
            self.first_late = f"{batch.source}, line {batch.lines[row]}: {found}"
        if late.any():
            so_far = self.late + late.cumsum()
            if (so_far > np.maximum(LATE_ROWS, LATE_SHARE * (self.rows + np.arange(len(days))))).any():
                raise self.out_of_order()
        self.rows, self.late = self.rows + len(days), self.late + int(np.count_nonzero(late))

    def out_of_order(self) -> DataError:
        return DataError(
            f"--backtest needs a log in time order, and over {LATE_SHARE:.0%} of the rows come after a later day has "
            f"begun. The first is {self.first_late}. Sort the log by time, or use --holdout-day"
        )

    def check_order(self) -> None:
        if self.late > max(LATE_SHARE * self.rows, TOLERATED):
            raise self.out_of_order()
        if self.late:
            log.warning(
                f"--backtest learned but did not score {counted(self.late, 'row')} that came after a later day had "
                f"begun. The first is {self.first_late}"
            )
        if not self.days:
            log.warning("--backtest scored no day: it needs two or more, since the first has no model to score it")

    def score(self, day: float, spool: Spool[DayRows]) -> None:
        grouped, base_rate = bool(self.config.roles.group), self.model.base_rate
        evaluation = Evaluation(grouped)
        comparison = Comparison(self.model.schema, grouped) if self.config.roles.baseline else None
        served = as_served(self.model, self.config)
        batches = (routed.batch if own.all() else routed.batch[own] for routed, own in spool if own.any())
        threads = min(usable_cores(), MOST_THREADS)  # nothing is read or learned meanwhile
        labels = self.loop.frozen_labels()
        for rows, scores in in_background(lambda rows: (rows, self.model.predict(rows)), batches, threads):
            step = labels(Step(Routed.of(rows, Status.HELD_OUT), rows, scores))
            if served:
                step = served.frozen(step)
            evaluation.add(step.rows, scores.probabilities, step.ranked_by)
            if comparison:
                comparison.add(step)
        if evaluation.tally.rows:
            compared = {"baseline": comparison.metrics(base_rate)} if comparison else {}
            self.days.append({"day": date_of(day)} | evaluation.metrics(base_rate) | labels.summary() | compared)


def in_background(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on other threads, a few items ahead."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "backtest") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > AHEAD + threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
