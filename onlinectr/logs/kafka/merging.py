"""Merges the rows of a topic's partitions in time order, while keeping each partition's own order."""

import math
from collections import deque
from collections.abc import Collection, Iterator

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.kafka.topic_rows import TopicRows

LOOK_AHEAD = 16  # a row counts as no later than so many after it, so that a wrong time holds no partition back


class HeldRows:
    """The rows of one partition that wait for their turn."""

    def __init__(self) -> None:
        self.parts: deque[tuple[TopicRows, int]] = deque()  # each with its memory
        self.rows = self.memory = 0

    def add(self, rows: TopicRows) -> None:
        self.parts.append((rows, rows.memory))
        self.rows += len(rows)
        self.memory += self.parts[-1][1]

    def take(self, count: int) -> Iterator[TopicRows]:
        self.rows -= count
        while count:
            rows, memory = self.parts.popleft()
            if count < len(rows):
                self.parts.appendleft((rows[count:], memory))
                yield rows[:count]
                return
            count -= len(rows)
            self.memory -= memory
            yield rows

    def sort_keys(self) -> Array:
        """Rising keys: the time, and then the offset, so that partitions with equal times take turns.

        They are complex numbers, which numpy orders by their real and then their imaginary parts.
        """
        times = np.concatenate([rows.times for rows, _ in self.parts])
        offsets = np.concatenate([rows.offsets for rows, _ in self.parts])
        span = 1
        while span < LOOK_AHEAD:
            times[:-span] = np.fmin(times[:-span], times[span:])
            span *= 2
        times[np.isnan(times)] = -math.inf
        times[1:][offsets[1:] == offsets[:-1]] = -math.inf  # so that a message's rows all get the key of its first
        keys = np.empty(len(times), complex)
        keys.real, keys.imag = np.maximum.accumulate(times), offsets
        return keys


class Merge:
    """Holds each partition's rows until no other partition can bring earlier ones."""

    def __init__(self) -> None:
        self.held: dict[int, HeldRows] = {}  # only for the partitions that have any

    def add(self, rows: TopicRows) -> None:
        for partition, own in rows.by_partition():
            self.held.setdefault(partition, HeldRows()).add(own)

    def is_short(self, partition: int) -> bool:
        """Whether more of a partition's rows are needed before any can be placed."""
        return partition not in self.held or self.held[partition].rows < LOOK_AHEAD

    def take(self, awaited: Collection[int]) -> TopicRows | None:
        """The rows that are next in time, given the partitions that have more to come."""
        if not self.held or any(map(self.is_short, awaited)):
            return None
        keys = {partition: self.held[partition].sort_keys() for partition in sorted(self.held)}
        limit = np.min([complex(math.inf), *(keys[partition][-LOOK_AHEAD] for partition in awaited)])
        parts: list[TopicRows] = []
        taken_keys = []
        for partition, own_keys in keys.items():
            count = int(np.searchsorted(own_keys, limit, "right"))
            parts += self.held[partition].take(count)
            taken_keys.append(own_keys[:count])
            if count == len(own_keys):
                del self.held[partition]
        return TopicRows.concatenated(parts)[np.argsort(np.concatenate(taken_keys), kind="stable")]
