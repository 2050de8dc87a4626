"""Consumes all of a topic's partitions in time order, through new partitions, outages and expired offsets."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from confluent_kafka import Message

from onlinectr.batch import Array
from onlinectr.logs.kafka.merging import LOOK_AHEAD, KafkaMessages, Merge
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.kafka.topic import Topic, UnavailableError
from onlinectr.support.wording import counted

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0  # between two requests for the partitions and their ends
STALL_SECONDS = 10.0  # for which the others wait for a partition that has messages and delivers none
HELD_BYTES = 1 << 26  # shared among the partitions. One that is ahead by more than its share is paused
LEAST_HELD_BYTES = 1 << 21

Timer = Callable[[KafkaMessages], Array | None]


@dataclass
class PartitionState:
    next: int  # the offset after the last message that was fetched
    at_end: bool = False
    paused: bool = False
    out_of_range: bool = False
    silent: float = 0.0  # seconds for which it has been waited for


class TopicConsumer:
    """`position` is just past the messages that have been given. The caller moves it, as it passes them on."""

    def __init__(self, topic: Topic, position: TopicPosition) -> None:
        self.topic, self.position = topic, position
        self.partitions: dict[int, PartitionState] = {}
        self.ends: dict[int, int] = {}  # as of the last check
        self.problem: str | None = None  # why the last check failed
        self.answered = -math.inf  # when a check last succeeded
        self._merge, self._check_at = Merge(), 0.0

    def next_messages(self, timer: Timer = lambda _: None) -> KafkaMessages:
        """The next messages, if there are any. Their times are from `timer`, or else are Kafka's timestamps."""
        if time.monotonic() >= self._check_at:
            self._check()
        self._pass_control_records()
        began = time.monotonic()
        fetched = self.topic.fetch()
        for state in self.partitions.values():
            state.silent += (time.monotonic() - began) * (not state.paused and not state.at_end)
        if fetched.messages:
            self._add(fetched.messages, timer)
        for partition, end in fetched.ends.items():
            state = self.partitions[partition]
            state.at_end, state.next = end >= state.next, max(end, state.next)
        for partition in fetched.out_of_range:
            self.partitions[partition].out_of_range = True
            self._check_at = 0.0
        messages = self._merge.take([partition for partition in self.partitions if self._is_awaited(partition)])
        self._limit_memory()
        return messages

    def awaits_messages(self) -> bool:
        return not self.problem and any(map(self._is_awaited, self.partitions))

    def _add(self, fetched: list[Message], timer: Timer) -> None:
        messages = as_arrays(fetched)
        if len(self.partitions) > 1:
            times = timer(messages)
            messages = replace(messages, times=timestamps(fetched) if times is None else times)
        for partition, offset in messages.next_offsets().items():
            state = self.partitions[partition]
            state.next, state.at_end, state.silent = offset, False, 0.0
        self._merge.add(messages)

    def _is_awaited(self, partition: int) -> bool:
        state = self.partitions[partition]
        if state.out_of_range:
            return partition not in self._merge.held and state.silent < STALL_SECONDS
        return not state.at_end and state.silent < STALL_SECONDS

    def _limit_memory(self) -> None:
        most = max(HELD_BYTES // max(len(self.partitions), 1), LEAST_HELD_BYTES)
        for partition, state in self.partitions.items():
            held = self._merge.held.get(partition, KafkaMessages())
            memory = held.memory if len(held) >= LOOK_AHEAD else 0
            if not state.paused and memory > most:
                self.topic.pause(partition)
                state.paused, state.at_end = True, False
            elif state.paused and memory < most // 2:
                self.topic.resume(partition)
                state.paused = False

    def _pass_control_records(self) -> None:
        """A transaction's marker takes an offset, and is no message."""
        drained = (partition for partition in self.partitions if partition not in self._merge.held)
        self.position = self.position.moved({partition: self.partitions[partition].next for partition in drained})

    def _check(self) -> None:
        try:
            self._take_up(self.topic.partitions())
            self.ends = self.topic.ends(self.partitions)
            for partition, state in self.partitions.items():
                state.at_end = state.next == self.ends[partition] and not state.paused
                if state.out_of_range and partition not in self._merge.held:
                    self._skip_loss(partition)
        except UnavailableError as error:
            if not self.problem:
                log.warning("waiting for %s: %s", self.topic.name, error)
            self.problem = str(error)
        else:
            if self.problem:
                log.info("%s is available again, as of %s", self.topic.name, time.strftime("%H:%M:%S"))
            self.problem, self.answered = None, time.monotonic()
        self._check_at = time.monotonic() + CHECK_SECONDS

    def _take_up(self, partitions: list[int]) -> None:
        """Begin the partitions that aren't being read yet."""
        if self.position.cluster != self.topic.cluster:
            if self.position.offsets:
                log.warning("%s is on another cluster than before, so the saved offsets are dropped", self.topic.name)
            self.position = replace(self.position, cluster=self.topic.cluster, offsets={})
            self.partitions, self._merge = {}, Merge()
        saved = {int(partition): offset for partition, offset in self.position.offsets.items()}
        new = [partition for partition in partitions if partition not in self.partitions]
        unknown = [partition for partition in new if partition not in saved]
        from_end = self.topic.settings.properties.get("auto.offset.reset") in ("latest", "largest", "end")
        saved |= self.topic.ends(unknown) if from_end and not saved else self.topic.starts(unknown)
        self._start({partition: saved[partition] for partition in new})

    def _start(self, offsets: dict[int, int]) -> None:
        if offsets:
            self.topic.read_from(offsets)
            self.partitions = self.partitions | {number: PartitionState(offset) for number, offset in offsets.items()}
            self.position = self.position.moved(offsets)

    def _skip_loss(self, partition: int) -> None:
        """Go on from the nearest offset that the brokers have."""
        wanted, name = self.partitions[partition].next, f"{self.topic.name}, partition {partition}"
        start, end = self.topic.starts([partition])[partition], self.ends[partition]
        if wanted < start:
            lost = start - wanted
            log.warning("%s: %s expired unread, from offset %d on", name, counted(lost, "message"), wanted)
            self.position = replace(self.position, lost=self.position.lost + lost)
        elif wanted > end:
            log.warning(
                "%s ends at offset %d, before the model's %d, so it was truncated or made anew. Its %s may have been "
                "learned, and are left out",
                *(name, end, wanted, counted(end - start, "message")),
            )
        self._start({partition: min(max(wanted, start), end)})


def as_arrays(fetched: list[Message]) -> KafkaMessages:
    count, values = len(fetched), list(map(Message.value, fetched))
    if not all(values):
        values = [value or b"" for value in values]
    return KafkaMessages(
        np.fromiter(values, object, count),
        np.fromiter(map(Message.partition, fetched), np.int64, count),
        np.fromiter(map(Message.offset, fetched), np.int64, count),
        np.fromiter(map(len, values), np.int64, count),  # type: ignore[arg-type]
        np.full(count, np.nan),
    )


def timestamps(fetched: list[Message]) -> Array:
    return np.fromiter(map(itemgetter(1), map(Message.timestamp, fetched)), float, len(fetched)) / 1000
