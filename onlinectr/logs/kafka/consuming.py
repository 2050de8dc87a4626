"""Consumes all of a topic's partitions in time order, through new partitions, outages and expired offsets."""

import logging
import math
import time
from dataclasses import dataclass, replace

from onlinectr.logs.kafka.merging import Merge
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.kafka.topic import Topic, UnavailableError
from onlinectr.logs.kafka.topic_rows import KafkaMessages, TopicRows, next_offsets
from onlinectr.support.wording import counted

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0  # between two requests for the partitions and their ends
STALL_SECONDS = 10.0  # for which the others wait for a partition that has messages and delivers none
HELD_BYTES = 1 << 26  # shared among the partitions. One that is ahead by more than its share is paused
LEAST_HELD_BYTES = 1 << 21


@dataclass
class PartitionState:
    next: int  # the offset after the last message that was fetched
    at_end: bool = False
    paused: bool = False
    out_of_range: bool = False
    silent: float = 0.0  # seconds for which it has been waited for


class TopicConsumer:
    """The caller adds the rows of the fetched messages to `merge`, and moves `position` past those that it takes."""

    def __init__(self, topic: Topic, position: TopicPosition) -> None:
        self.topic, self.position = topic, position
        self.partitions: dict[int, PartitionState] = {}
        self.ends: dict[int, int] = {}  # as of the last check
        self.problem: str | None = None  # why the last check failed
        self.answered = -math.inf  # when a check last succeeded
        self.merge, self._check_at = Merge(), 0.0

    def fetch(self) -> KafkaMessages:
        """The messages that have arrived, after a short wait."""
        if time.monotonic() >= self._check_at:
            self._check()
        self._pass_control_records()
        began = time.monotonic()
        fetched = self.topic.fetch()
        for state in self.partitions.values():
            state.silent += (time.monotonic() - began) * (not state.paused and not state.at_end)
        messages = KafkaMessages.of(fetched.messages)
        for partition, offset in next_offsets(messages).items():
            state = self.partitions[partition]
            state.next, state.at_end, state.silent = offset, False, 0.0
        for partition, end in fetched.ends.items():
            state = self.partitions[partition]
            state.at_end, state.next = end >= state.next, max(end, state.next)
        for partition in fetched.out_of_range:
            self.partitions[partition].out_of_range = True
            self._check_at = 0.0
        return messages

    def take(self) -> TopicRows | None:
        """The rows that are next in time, if that is known yet."""
        rows = self.merge.take(self.awaited())
        self._limit_memory()
        return rows

    def awaited(self) -> list[int]:
        """The partitions that have more to come."""
        return list(filter(self._is_awaited, self.partitions))

    def pause(self, partition: int) -> None:
        state = self.partitions[partition]
        if not state.paused:
            self.topic.pause(partition)
            state.paused, state.at_end = True, False

    def _is_awaited(self, partition: int) -> bool:
        state = self.partitions[partition]
        if state.out_of_range:
            return partition not in self.merge.held and state.silent < STALL_SECONDS
        return not state.at_end and state.silent < STALL_SECONDS

    def _limit_memory(self) -> None:
        most = max(HELD_BYTES // max(len(self.partitions), 1), LEAST_HELD_BYTES)
        for partition, state in self.partitions.items():
            memory = 0 if self.merge.is_short(partition) else self.merge.held[partition].memory
            if memory > most:
                self.pause(partition)
            elif state.paused and memory < most // 2:
                self.topic.resume(partition)
                state.paused = False

    def _pass_control_records(self) -> None:
        """A transaction's marker and a CSV header take an offset, and give no row."""
        drained = (partition for partition in self.partitions if partition not in self.merge.held)
        self.position = self.position.moved({partition: self.partitions[partition].next for partition in drained})

    def _check(self) -> None:
        try:
            self._take_up(self.topic.partitions())
            self.ends = self.topic.ends(self.partitions)
            for partition, state in self.partitions.items():
                state.at_end = state.next == self.ends[partition] and not state.paused
                if state.out_of_range and partition not in self.merge.held:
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
            self.partitions, self.merge = {}, Merge()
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
