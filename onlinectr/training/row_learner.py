"""Learning one row at a time: what the learning loop does for a batch, as calls that are recorded once."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from onlinectr.checks.check import FollowUp, StaleRecording
from onlinectr.logs.columns.masking import masked
from onlinectr.logs.encoding.encoder import MINUS_ONE
from onlinectr.model.features.horizon import advance
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.model.restoring import kept_whole
from onlinectr.native.replay import Recording, is_native
from onlinectr.serving.scoring.prepared import PreparedModel
from onlinectr.support.interrupts import uninterrupted
from onlinectr.training.loop import LearningLoop

RecordedCall = Callable[[], Any]
NEVER = -1  # no model's revision


class RowLearner:
    """Learns the row that `prepared` has last read. It is good for as long as the model's schema stays the same."""

    def __init__(self, loop: LearningLoop, source: str) -> None:
        self.model = loop.model
        self.checks = loop.checks
        self.prepared = PreparedModel(loop.model, source, labelled=True)
        self.tile = self.prepared.context
        self.labels = self.tile.batch.labels.data
        self.errors = self.tile.encoded.errors.data
        self.revision = NEVER  # of the model, when the calls were recorded

    def record(self) -> None:
        model, row = self.model, self.tile.batch
        run = Recording()
        scores = model.step(masked(row, model.schema, run), run, self.tile.room)
        self.follow_ups: list[FollowUp] = []
        if model.horizon:
            ends_epoch = run.result_of(advance, *model.horizon.arguments(row))
            self.follow_ups.append(FollowUp(ends_epoch, 0, model.end_epoch))
        checks = [check.record(row, run) for check in self.checks]
        self.follow_ups += [check.follow_up for check in checks if check.follow_up]
        self.tests = [check.needs_batch for check in checks if check.needs_batch]
        self.calls = run.steps
        self.probabilities = scores.probabilities.data
        self.revision = model.revision

    def is_usual(self, non_click: int | None) -> bool:
        """Whether the row needs nothing but the recorded calls. `non_click` is how the earlier rows wrote one."""
        if self.revision != self.model.revision:
            uninterrupted(self.record)
        try:
            for needs_batch in self.tests:
                if needs_batch():
                    return False
        except StaleRecording:
            self.revision = NEVER
            return self.is_usual(non_click)
        written = -1 if self.errors[0] == MINUS_ONE else 0
        return bool(self.labels[0]) or written == non_click

    def learn(self) -> float | None:
        """For a row that `is_usual`: the prediction from just before, or None if its lists are too long to learn.

        To change threads for each row would be too slow, so a row that is interrupted is finished afterwards.
        """
        calls = iter(self.calls)
        call = None
        try:
            for call in calls:
                call()
            for result, idle, _ in self.follow_ups:
                if result[0] != idle:
                    uninterrupted(self.follow_up)
        except RowTooLong:
            return None
        except BaseException:
            if call:
                uninterrupted(lambda: self.finish_row(call, calls))
            raise
        return self.probabilities[0]

    def finish_row(self, interrupted: RecordedCall, rest: Iterator[RecordedCall]) -> None:
        """Native code always runs to its end before an interrupt is raised. A call in Python is made again."""
        with kept_whole(self.model), contextlib.suppress(RowTooLong):
            if not is_native(interrupted):
                interrupted()
            for call in rest:
                call()
        self.follow_up()

    def follow_up(self) -> None:
        for result, idle, act in self.follow_ups:
            if result[0] != idle:
                result[0] = idle
                with kept_whole(self.model):
                    act()
