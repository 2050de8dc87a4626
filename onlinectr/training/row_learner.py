"""Learning one row at a time: what `LeakFilter.learn` does for a batch, as calls that are recorded once."""

from onlinectr.checks.column_monitor import watch_rows
from onlinectr.checks.leaks.leak_filter import LeakFilter
from onlinectr.checks.leaks.screening import screen
from onlinectr.logs.columns.masking import masked
from onlinectr.logs.encoding.encoder import MINUS_ONE
from onlinectr.model.features.horizon import advance
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.native.replay import Recording
from onlinectr.serving.scoring.prepared import PreparedModel


class RowLearner:
    """Learns the row that `prepared` has last read. It is good for as long as the model's schema stays the same."""

    def __init__(self, leaks: LeakFilter, source: str) -> None:
        self.leaks, self.model, self.prepared = leaks, leaks.model, PreparedModel(leaks.model, source, labelled=True)
        self.tile = tile = self.prepared.context
        self.labels, self.errors, self.revision = tile.batch.labels.data, tile.encoded.errors.data, -1

    def record(self) -> None:
        batch, self.revision, run = self.tile.batch, self.model.revision, Recording()
        scores = self.model.step(masked(batch, self.model.schema, run), run, self.tile.room)
        self.model.progressive.add(batch, scores.probabilities, scores.members, run)
        horizon, detector = self.model.horizon, self.leaks.detector
        self.advanced = run.result_of(advance, *horizon.arguments(batch)) if horizon else [0]
        self.watched = run.result_of(watch_rows, *self.leaks.monitor.arguments(batch))
        self.screened = run.result_of(screen, *detector.arguments(batch), 0) if detector.columns else [0, 0]
        self.step, self.probabilities = run.replay, scores.probabilities.data

    def is_usual(self, non_click: int | None) -> bool:
        """Whether the row needs nothing but kernels. `non_click` is how the earlier rows wrote one."""
        detector = self.leaks.detector
        if detector.numbers and detector.last_to_compare(self.tile.batch) is not None:
            return False
        return bool(self.labels[0]) or -(self.errors[0] == MINUS_ONE) == non_click

    def learn(self) -> float | None:
        """The prediction from just before, or None if the row's lists are too long, and nothing was learned."""
        if self.revision != self.model.revision:
            self.record()
        try:
            self.step()
        except RowTooLong:
            return None
        if self.advanced[0]:
            self.model.end_epoch()
        if self.watched[0] >= 0:
            self.leaks.monitor.warn(self.tile.batch, 0)
        if self.screened[1]:
            self.leaks.leave_out(self.leaks.detector.judge_due())
            self.leaks.mask()
        return self.probabilities[0]
