"""Teaches an ordinary model the probability p of a conversion within the wait, without waiting for it.

Each row is checked at a few ages (`CheckAges`). A row that has converted is learned as a success at the next check. So
by any age, the model has seen the share F of the successes that `DelayModel` estimates. It must see the same share of
the failures, or young campaigns would look bad. At check k, a row that hasn't converted is therefore learned as a
failure with the probability F[k] - F[k - 1]. It may still convert, so its weight is the chance that it never will:

    weight = (1 - p) / (1 - p F)

where p is the prediction that was made when the row came. At each check the expected successes and failures are then in
the ratio p : (1 - p), nothing has to be undone, and a row is learned about once. On simulated logs this does as well as
a discrete-time hazard, which learns a row at every check and needs a sum over the checks to predict.

Each check draws anew. If a row could be a failure only once, any row that came a second time would be a success, and
the model would learn that from a column such as the user's id, which tells it that it has seen the row before.

The checks are made whenever the log's time passes a tick, so the result depends on the two logs alone.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch, concatenated
from onlinectr.logs.columns.masking import rearranged
from onlinectr.model.learners.ensemble import Scores
from onlinectr.model.learners.head.sample import random_number
from onlinectr.model.model import Model
from onlinectr.model.restoring import kept_whole
from onlinectr.native.jit import kernel
from onlinectr.training.conversions.cohorts import Cohort, CohortRows, Cohorts
from onlinectr.training.conversions.feed_guard import FeedGuard, Finding
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.conversions.late_start import LateStart

ROUND_ROWS = 1 << 16  # of a cohort, at most, that are checked before the model learns
MOST_CHECKS = 64  # of a row; their ages double, so no wait has more


class Checked(NamedTuple):
    """For each row of a piece, at one check."""

    converted: Array  # bool: by now
    weights: Array  # float32: with which to learn it now, or 0


@kernel
def check_rows(
    flags: Array, first_row: int, check: int, shares: tuple[Array, Array], scored: Array, out: Checked
) -> None:
    """`flags` marks the rows that have been learned as successes. `shares` has F at the last check, and at this one."""
    before, now = shares
    for row in range(len(flags)):
        is_drawn = random_number((first_row + row) * MOST_CHECKS + check) < now[row] - before[row]
        p = scored[row, 0]
        out.weights[row] = is_drawn * (1 - p) / (1 - p * now[row])
        if out.converted[row]:
            out.weights[row] = not flags[row]
            flags[row] = 1


class Lesson(NamedTuple):
    """Rows to learn, and how far through its cohort each is, from 0 to 1."""

    rows: Batch
    places: Array


def picked(rows: Batch, chosen: Array, labels: Array, weights: Array) -> Batch:
    """Some rows, with only what the model learns from."""
    lines, hashes, numbers, times = (one.take(chosen, 0) for one in (rows.lines, rows.hashes, rows.numbers, rows.times))
    lists = rows.lists and rows.lists[chosen]
    return Batch(rows.source, lines, hashes, numbers, labels, weights, times, lists, arrangement=rows.arrangement)


class LateLearner:
    """`on_finished` gets each row with its final label and its first scores, once its wait is over."""

    def __init__(
        self,
        model: Model,
        conversions: Conversions,
        cohorts: Cohorts,
        guard: FeedGuard | None,
        on_finished: Callable[[Batch, Scores], None],
    ) -> None:
        self.model = model
        self.conversions = conversions
        self.schedule = conversions.schedule
        self.cohorts = cohorts
        self.guard = guard
        self.start = LateStart(len(self.schedule.ages))
        self.on_finished = on_finished
        self.tick = -math.inf  # of the newest cohort
        self.rows = 0  # that have come
        self.successes = 0
        self.due = [self.next_check(cohort) for cohort in cohorts.by_tick.values()]
        heapq.heapify(self.due)

    def next_check(self, cohort: Cohort) -> tuple[int, int]:
        """An entry of `due`: the tick at whose end the check is made, and the cohort's own."""
        return cohort.tick + self.schedule.ages[cohort.check], cohort.tick

    def add(self, rows: Batch) -> Iterator[Scores]:
        """Score new rows, and make the checks that their times bring on."""
        ticks = np.maximum(np.maximum.accumulate(np.floor(rows.times / self.schedule.tick)), self.tick)
        cuts = np.flatnonzero(np.diff(ticks)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(rows)]):
            if start < stop and ticks[start] not in self.cohorts.by_tick:
                self.begin(int(ticks[start]))
            part = rows[start:stop] if len(cuts) else rows
            scores = self.model.predict(part)
            if len(part):
                self.cohorts.add(part, scores)
                self.rows += len(part)
            yield scores

    def begin(self, tick: int) -> None:
        self.cohorts.write()
        while self.due and self.due[0][0] < tick:
            ended, cohorts = self.due[0][0], []
            while self.due and self.due[0][0] == ended:
                cohorts.append(self.cohorts.by_tick[heapq.heappop(self.due)[1]])
            self.check_together(cohorts, ended)
        self.move_to(tick)
        self.cohorts.open(tick, self.rows)
        heapq.heappush(self.due, self.next_check(self.cohorts.newest()))

    def move_to(self, tick: int) -> None:
        self.tick = tick
        self.conversions.forget_before((tick - self.schedule.ages[-1]) * self.schedule.tick)

    def check_together(self, cohorts: list[Cohort], tick: int) -> None:
        """The cohorts' rows are interleaved, so that errors in their shares cancel as they are learned."""
        last_check = len(self.schedule.ages) - 1
        rounds = math.ceil(max(cohort.rows for cohort in cohorts) / ROUND_ROWS)
        parts = [self.cohorts.parts(cohort, rounds, remove=cohort.check == last_check) for cohort in cohorts]
        for cohort in cohorts:
            if not cohort.check:
                cohort.flags = np.zeros(cohort.rows, np.uint8)
        for pieces in zip(*parts, strict=True):
            lessons = [self.check(cohort, own, tick) for cohort, own in zip(cohorts, pieces, strict=True) if own]
            self.learn([lesson for own in lessons for lesson in own], tick)
        for cohort in cohorts:
            if cohort.check == last_check:
                del self.cohorts.by_tick[cohort.tick]
            else:
                cohort.check += 1
                heapq.heappush(self.due, self.next_check(cohort))

    def check(self, cohort: Cohort, pieces: list[CohortRows], tick: int) -> list[Lesson]:
        schema, delays = self.model.schema, self.conversions.delays
        fields = schema.arrangement[0]
        lessons, converted_hashes, recent = [], [], []
        for piece in pieces:
            rows = rearranged(piece.rows, schema)
            converted = self.conversions.arrivals.delays(rows) <= self.schedule.seconds[cohort.check]
            weights = np.empty(len(rows), np.float32)
            flags = cohort.flags[piece.offset : piece.offset + len(rows)]
            shares = delays.shares(rows, fields, cohort.check - 1), delays.shares(rows, fields, cohort.check)
            first_row = cohort.first_row + piece.offset
            check_rows(flags, first_row, cohort.check, shares, piece.scored, Checked(converted, weights))

            successes = np.flatnonzero(converted)
            converted_hashes.append(rows.hashes.take(successes, axis=0))
            recent.append(weights[successes] > 0)
            chosen = np.flatnonzero(weights > 0)
            lesson = picked(rows, chosen, labels=converted[chosen].astype(np.float32), weights=weights[chosen])
            lessons.append(Lesson(lesson, (piece.offset + chosen + 0.5) / cohort.rows))
            if cohort.check == len(self.schedule.ages) - 1:
                self.on_finished(replace(rows, labels=converted.astype(np.float32)), piece.scores)

        is_recent = np.concatenate(recent)
        found = int(np.count_nonzero(is_recent))
        if self.guard:
            predicted = float(np.concatenate([piece.scored[:, 0] for piece in pieces]).sum(dtype=float))
            age_before = self.schedule.ages[cohort.check - 1] if cohort.check else 0
            start = (cohort.tick + age_before) * self.schedule.tick
            end = (tick + 1) * self.schedule.tick
            finding = Finding(cohort.check, found, predicted, start, end)
            quiet_since = self.conversions.arrivals.quiet_since(end)
            if not self.guard.allows(finding, sum(len(one.rows) for one in lessons), quiet_since):
                return []
            self.start.add(finding, sum(len(piece.rows) for piece in pieces))
        self.successes += found
        delays.learn(fields, cohort.check, np.concatenate(converted_hashes), is_recent)
        return lessons

    def learn(self, lessons: list[Lesson], tick: int) -> None:
        """The rows get the time at which they are learned, so that the model's clock only moves forward."""
        places = np.concatenate([np.empty(0), *(lesson.places for lesson in lessons)])
        if not len(places):
            return
        order = places.argsort(kind="stable")
        rows = concatenated([rearranged(lesson.rows, self.model.schema) for lesson in lessons])[order]
        with kept_whole(self.model):
            self.model.learn(replace(rows, times=(tick + places[order]) * self.schedule.tick), measured=False)
