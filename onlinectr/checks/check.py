"""The interface of a check on the data. `training/loop.py` calls each method in the order in which they stand here."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onlinectr.batch import Batch
from onlinectr.model.steps import Callback
from onlinectr.native.replay import Recording
from onlinectr.support.routing import Routed


class FollowUp(NamedTuple):
    """What Python must do after a recorded kernel has run: call `act` if `result[0]` isn't `idle`."""

    result: memoryview
    idle: int
    act: Callable[[], None]


class RecordedCheck(NamedTuple):
    """What Python does around the calls that a check has recorded."""

    follow_up: FollowUp | None = None
    # Asked first: whether those calls won't do for the row, which then goes the way of a batch.
    needs_batch: Callable[[], bool] | None = None


class StaleRecording(Exception):
    """Raised by `needs_batch` to have the calls recorded again, since an array that they hold has been replaced."""


class Check(Callback):
    """Sees the rows before the model does. As a `Callback` it also sees their scores, and saves its own state.

    Every method lets the rows through unchanged, so a check overrides only what it needs.
    """

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        """All the rows in their order, perhaps with another status. It may hold some back until a later call."""
        return iter(stream)

    def flush(self) -> Iterator[Routed]:
        """The rows that it still holds back at the end of a log. This must be a generator, as it is called early."""
        yield from ()

    def replay(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        """This run's rows again, for a later pass, with the statuses that `route` gave them."""
        return iter(stream)

    def before_learning(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The training rows. Each batch is learned before the next is asked for, so the model may change in between."""
        return iter(batches)

    def conclude(self) -> bool:
        """Judge by the rows so far, since the log has ended. Returns whether that changed the model."""
        return False

    def record(self, row: Batch, run: Recording) -> RecordedCheck:
        """For `learn_one`: record the kernel calls that check one row. They are replayed after it has been learned."""
        return RecordedCheck()
