"""The connection to a topic: its partitions and their ends, and their messages from offsets of the caller's choice."""

import itertools
import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from onlinectr.errors import DataError, UsageError
from onlinectr.logs.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

FETCHED_MESSAGES = 1 << 13  # at most, at a time: more would not fit in the processor's cache
FETCH_SECONDS = 0.04
REQUEST_SECONDS = 3.0
DEFAULTS = {
    "client.id": "onlinectr",
    "group.id": "onlinectr",  # the library demands one. The group is never joined
    "fetch.wait.max.ms": 50,  # a partition that is resumed waits for the fetch that is under way
    "fetch.queue.backoff.ms": 10,  # the default is a second's pause whenever the library's queue is full
    "queued.max.messages.kbytes": 32 << 10,
    "reconnect.backoff.max.ms": 2000,
    "log_level": 0,  # its errors are reported here, without any credentials
}
REQUIRED = {
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
}
REFUSALS = KafkaError._AUTHENTICATION, KafkaError.TOPIC_AUTHORIZATION_FAILED


class UnavailableError(Exception):
    """The brokers didn't answer, or don't have the topic, for now."""


class Fetched(NamedTuple):
    messages: list[Message]
    ends: dict[int, int]  # by partition that has been read to its end: that offset
    out_of_range: list[int]  # the partitions that have stopped, since the brokers don't have the next offset


class Topic:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings, self.name = settings, settings.name
        self.cluster = ""  # its id, once `partitions` has answered
        self._cause: KafkaError | None = None  # the latest reason why a connection failed
        properties: dict[str, Any] = DEFAULTS | settings.properties | REQUIRED
        try:
            self._consumer = Consumer(properties)
            self._admin = AdminClient(properties, error_cb=self._note)
        except KafkaException as error:
            raise UsageError(f"--kafka-config: {self._text(error.args[0])}") from None
        uncommitted = properties.get("isolation.level") == "read_uncommitted"
        self._isolation = IsolationLevel.READ_UNCOMMITTED if uncommitted else IsolationLevel.READ_COMMITTED

    def partitions(self) -> list[int]:
        try:
            metadata = self._admin.list_topics(self.settings.topic, timeout=REQUEST_SECONDS)
        except KafkaException as error:
            self._admin.poll(0)
            raise self._failure(self._cause or error.args[0]) from None
        self._admin.poll(0)
        self.cluster, self._cause = metadata.cluster_id or "", None
        topic = metadata.topics[self.settings.topic]
        if topic.error:
            raise self._failure(topic.error)
        return sorted(topic.partitions)

    def starts(self, partitions: Iterable[int]) -> dict[int, int]:
        """The offset of each partition's oldest message."""
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Iterable[int]) -> dict[int, int]:
        """The offset after each partition's newest message."""
        return self._offsets(partitions, OffsetSpec.latest())

    def _offsets(self, partitions: Iterable[int], which: OffsetSpec) -> dict[int, int]:
        if not (asked := dict.fromkeys(self._named(partitions), which)):
            return {}
        try:
            answers = self._admin.list_offsets(asked, isolation_level=self._isolation, request_timeout=REQUEST_SECONDS)
            return {named.partition: answer.result().offset for named, answer in answers.items()}
        except KafkaException as error:
            raise self._failure(error.args[0]) from None

    def read_from(self, offsets: dict[int, int]) -> None:
        """Begin these partitions, or begin them again."""
        assigned = {one.partition for one in self._consumer.assignment()}
        if again := self._named(assigned.intersection(offsets)):
            self._consumer.resume(again)
            self._consumer.incremental_unassign(again)
        self._consumer.incremental_assign([TopicPartition(self.settings.topic, *pair) for pair in offsets.items()])

    def pause(self, partition: int) -> None:
        self._consumer.pause(self._named([partition]))

    def resume(self, partition: int) -> None:
        self._consumer.resume(self._named([partition]))

    def fetch(self) -> Fetched:
        """What has arrived, after a short wait."""
        messages = self._consumer.consume(FETCHED_MESSAGES, FETCH_SECONDS)
        fetched = Fetched(messages, {}, [])
        events = list(itertools.compress(itertools.count(), map(Message.error, messages)))
        for event in [messages.pop(at) for at in reversed(events)][::-1]:
            self._handle(event, fetched)
        return fetched

    def _handle(self, event: Any, fetched: Fetched) -> None:
        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            fetched.ends[event.partition()] = event.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            fetched.out_of_range.append(event.partition())
        elif error.fatal():
            raise DataError(f"can't read {self.name}: {self._text(error)}")
        else:
            log.warning("%s: %s", self.name, self._text(error))

    def close(self) -> None:
        self._consumer.close()
        del self._admin  # which has no other way to close

    def _named(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self.settings.topic, partition) for partition in partitions]

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._cause = error

    def _failure(self, error: KafkaError) -> Exception:
        """Wrong credentials end a run that has never connected. Later they may be a broker's passing fault."""
        if error.code() in REFUSALS and not self.cluster:
            return DataError(f"can't read {self.name}: {self._text(error)}")
        return UnavailableError(self._text(error))

    def _text(self, error: KafkaError) -> str:
        return self.settings.redacted(error.str())
