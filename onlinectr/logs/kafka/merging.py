"""Merges the messages of a topic's partitions in time order, while keeping each partition's own order."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from onlinectr.batch import Array, RowSelection

LOOK_AHEAD = 16  # a message counts as no later than so many after it, so that a wrong time holds no partition back
MESSAGE_BYTES = 100  # that Python needs for a message, beside its value


@dataclass(frozen=True)
class KafkaMessages:
    values: Array = field(default_factory=lambda: np.empty(0, object))  # bytes
    partitions: Array = field(default_factory=lambda: np.empty(0, np.int64))
    offsets: Array = field(default_factory=lambda: np.empty(0, np.int64))
    sizes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    times: Array = field(default_factory=lambda: np.empty(0))  # NaN where one isn't known

    @classmethod
    def concatenated(cls, parts: Sequence["KafkaMessages"]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: RowSelection) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    @property
    def memory(self) -> int:
        return int(self.sizes.sum()) + MESSAGE_BYTES * len(self)

    def next_offsets(self) -> dict[int, int]:
        """By partition, the offset after its last message."""
        after = np.zeros(self.partitions.max(initial=0) + 1, np.int64)
        np.maximum.at(after, self.partitions, self.offsets + 1)
        return {int(partition): int(after[partition]) for partition in np.flatnonzero(after)}

    def split(self, most: int, most_bytes: int) -> Iterator["KafkaMessages"]:
        """In runs of about equal length."""
        count = max(math.ceil(len(self) / most), math.ceil(self.sizes.sum() / most_bytes), 1)
        length = max(math.ceil(len(self) / count), 1)
        return (self[start : start + length] for start in range(0, len(self), length))


def sort_keys(messages: KafkaMessages) -> Array:
    """Rising keys for one partition's messages: the time, and then the offset, so that equal times take turns.

    They are complex numbers, which numpy orders by their real and then their imaginary parts.
    """
    times, span = messages.times.copy(), 1
    while span < LOOK_AHEAD:
        times[:-span] = np.fmin(times[:-span], times[span:])
        span *= 2
    keys = np.empty(len(times), complex)
    keys.real = np.maximum.accumulate(np.where(np.isnan(times), -math.inf, times))
    keys.imag = messages.offsets
    return keys


class Merge:
    """Holds each partition's messages until no other partition can bring earlier ones."""

    def __init__(self) -> None:
        self.held: dict[int, KafkaMessages] = {}  # only for the partitions that have any

    def add(self, messages: KafkaMessages) -> None:
        for partition in np.flatnonzero(np.bincount(messages.partitions)).tolist():
            own = messages[messages.partitions == partition]
            earlier = self.held.get(partition)
            self.held[partition] = KafkaMessages.concatenated([earlier, own]) if earlier else own

    def take(self, awaited: Collection[int]) -> KafkaMessages:
        """The messages that are next in time, given the partitions that have more to come."""
        if not self.held or any(len(self.held.get(partition, ())) < LOOK_AHEAD for partition in awaited):
            return KafkaMessages()
        keys = {partition: sort_keys(self.held[partition]) for partition in sorted(self.held)}
        limit = np.min([complex(math.inf), *(keys[partition][-LOOK_AHEAD] for partition in awaited)])
        parts, part_keys = [], []
        for partition, own_keys in keys.items():
            count, held = np.searchsorted(own_keys, limit, "right"), self.held.pop(partition)
            parts.append(held[:count])
            part_keys.append(own_keys[:count])
            if count < len(held):
                self.held[partition] = held[count:]
        return KafkaMessages.concatenated(parts)[np.argsort(np.concatenate(part_keys), kind="stable")]
