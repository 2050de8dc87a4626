"""What `fit --follow` needs of a source of rows."""

from collections.abc import Callable, Sequence

from onlinectr.logs.reading.batch_reader import BatchReader
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model

OUTAGE_SECONDS = 60.0  # for which a run with `--idle-exit` waits for brokers or a store that have gone away

OpenReader = Callable[[Sequence[Log], tuple[str, ...]], Reader]  # takes column names, for logs without a header


class LiveSource(BatchReader):
    """A log with no end. Its iterator stops whenever there is nothing new, and must not block for long.

    `save` gives the position just after the last batch, and a new source goes on from such a saved position.
    """

    rereadable = True  # whether a restart can read the rows since the last checkpoint again

    def position(self) -> object:
        """A cheap value that differs from the last whenever there is something new to save."""
        raise NotImplementedError

    def is_quiet(self, seconds: float) -> bool:
        """Whether nothing has come for this long, for `--idle-exit`."""
        raise NotImplementedError

    def is_over(self, stopped: bool, idle: bool) -> bool:
        """Whether the run should end, given whether it was told to and whether it has just found nothing to read."""
        return stopped


class FollowedLog(LiveSource):
    """One source of impressions or of clicks: files, a table or a topic."""

    path: str  # for messages

    @property
    def ended(self) -> bool:
        """Only a pipe ends."""
        return False

    def version(self) -> object:
        """Something that changes when the log does. It is false while there is no log."""
        raise NotImplementedError

    def first_rows(self) -> list[Log]:
        """The first unread rows, from which to find the columns. If more follow, the last log has no `size`."""
        raise NotImplementedError

    def begin(self, read: OpenReader, model: Model | None = None) -> None:
        """Called once, before any batch is taken. A log of clicks gets no model."""
        raise NotImplementedError

    def idle_seconds(self) -> float:
        """How long ago the log was last seen to change."""
        raise NotImplementedError

    def has_given_all(self) -> bool:
        """For a log of clicks that has no batch: whether it is up to date, so that no click so far is still to come."""
        return False

    def is_drained(self, seconds: float) -> bool:
        """For a log of clicks that impressions wait for: whether `--idle-exit` may end that wait."""
        return self.is_quiet(seconds)
