"""What `fit --follow` needs of a source of rows."""

from onlinectr.logs.reading.batch_reader import BatchReader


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
