"""What every reader does."""

from collections.abc import Callable, Iterator

from onlinectr.batch import Batch
from onlinectr.support.saved import Component


class BatchReader(Component):
    """Yields batches in the log's order: from files, a cluster, memory, a click join or a followed log."""

    def __iter__(self) -> Iterator[Batch]:
        """The rows that are there now. A followed log's iterator, like a file's, gives more once the log has grown."""
        raise NotImplementedError

    def check_first(self, mark: Callable[[Batch], Batch]) -> None:
        """A source that holds rows back, as a join does, passes each batch through this as soon as it is read."""
        return

    def close(self) -> None:
        """Release the logs, for a reader that isn't read to its end."""
        return
