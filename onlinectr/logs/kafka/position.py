"""How far a topic has been learned."""

from dataclasses import dataclass, replace
from typing import Self

from onlinectr.support.notes import stored


@dataclass(frozen=True)
class TopicPosition:
    cluster: str = stored("cluster", "")  # its id, since offsets mean nothing on another
    offsets: dict[str, int] = stored("offsets", dict)  # by partition: that of the next message
    rows: int = stored("rows", 0)  # so far. A row's number stands for its line in messages and outputs
    lost: int = stored("lost", 0)  # messages that expired before they were read
    titles: tuple[str, ...] = stored("titles", ())  # of CSV messages, whose header won't come again

    def moved(self, offsets: dict[int, int]) -> Self:
        return replace(self, offsets=self.offsets | {str(partition): offset for partition, offset in offsets.items()})

    def lag(self, ends: dict[int, int]) -> dict[int, int]:
        """By partition, the messages between the position and its end."""
        return {partition: max(end - self.offsets.get(str(partition), 0), 0) for partition, end in ends.items()}
