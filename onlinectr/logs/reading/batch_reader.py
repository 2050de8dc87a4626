"""What every reader does."""

from collections.abc import Iterator
from typing import Any, Protocol

from onlinectr.batch import Batch


class BatchReader(Protocol):
    """Yields batches in the log's order: from files, a cluster, memory, a click join or a followed log."""

    def __iter__(self) -> Iterator[Batch]:
        """The rows that are there now. A followed log's iterator, like a file's, gives more once the log has grown."""

    def summary(self) -> dict[str, Any]:
        """What the reader adds to a run's summary."""
        return {}

    def close(self) -> None:
        """Release the logs, for a reader that isn't read to its end."""
        return
