"""A followed topic as batches. A thread consumes and parses, and each batch comes with the position after it."""

import contextlib
import functools
import io
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.formats.blocks import BLOCK_BYTES, rows_per_block
from onlinectr.logs.kafka.consuming import TopicConsumer
from onlinectr.logs.kafka.merging import KafkaMessages
from onlinectr.logs.kafka.parsing import SAMPLE_MESSAGES, numbered, numbered_keys, parse, plan_for, sample_log, times_of
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.kafka.settings import KafkaSettings
from onlinectr.logs.kafka.topic import FETCH_SECONDS, Topic, UnavailableError
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log

BATCHES_AHEAD = 4

OpenReader = Callable[[Log, tuple[str, ...]], Reader]  # takes the names of the columns, if there may be no header


class Delivery(NamedTuple):
    batch: Batch | None
    position: TopicPosition


class TopicBatches:
    """Parses a consumer's messages, by the format of `first` or else of the first messages that have one."""

    def __init__(self, consumer: TopicConsumer, open_reader: OpenReader, first: KafkaMessages) -> None:
        self.consumer, self.name = consumer, consumer.topic.name
        self.open_reader: Callable[[Log], Reader] = lambda log: open_reader(log, consumer.position.titles)
        self.plan = plan_for(self.name, first, self.open_reader) if len(first) else None
        self.unknown: UnknownColumns | None = None

    def next_deliveries(self) -> Iterator[Delivery]:
        consumer = self.consumer
        messages = consumer.next_messages(self._times)
        if not len(messages):
            yield Delivery(None, consumer.position)
            return
        plan = self._plan_for(messages)
        titles = consumer.position.titles if plan.format.keyed else plan.format.titles
        for run in messages.split(rows_per_block(len(plan.format.titles)), BLOCK_BYTES):
            for part in parse(plan, run):
                before = consumer.position.rows
                position = consumer.position.moved(part.messages.next_offsets())
                consumer.position = replace(position, rows=before + len(part.batch), titles=titles)
                self.unknown = self.unknown or UnknownColumns(plan.schema)
                self.unknown.check_header(plan.format)
                self.unknown.check_keys(self.name, numbered_keys(part.keys, before))
                yield Delivery(numbered(part, before) if len(part.batch) else None, consumer.position)

    def _times(self, messages: KafkaMessages) -> Array | None:
        plan = self._plan_for(messages)
        return times_of(plan, messages) if plan.schema.time else None

    def _plan_for(self, messages: KafkaMessages) -> EncodingPlan:
        """A restart may begin at bad messages. Until one has a format they are read as JSON, which rejects them."""
        with contextlib.suppress(DataError):
            self.plan = self.plan or plan_for(self.name, messages, self.open_reader)
        plan = self.plan or self.open_reader(Log(self.name, functools.partial(io.BytesIO, b"{}\n"))).first_plan()
        assert plan
        return plan


class FollowedTopic:
    """`position` is just past the last batch that was given."""

    def __init__(self, settings: KafkaSettings, position: TopicPosition | None) -> None:
        self.name, self.position = settings.name, position or TopicPosition()
        self.active = time.monotonic()  # when a message last came
        self._topic = Topic(settings)
        self._consumer = TopicConsumer(self._topic, self.position)
        self._sample = KafkaMessages()
        self._ready: queue.Queue[Delivery | BaseException] = queue.Queue(BATCHES_AHEAD)
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def problem(self) -> str | None:
        return self._consumer.problem

    def first_rows(self) -> list[Log]:
        """The first messages that have come so far, from which to find the columns. A full sample has no `size`."""
        while len(self._sample) < SAMPLE_MESSAGES:
            messages = self._consumer.next_messages()
            if not len(self._sample):  # which fixes where a new model begins
                self.position = self._consumer.position
            if len(messages):
                self._sample, self.active = KafkaMessages.concatenated([self._sample, messages]), time.monotonic()
            elif not self._consumer.awaits_messages():
                break
        if not len(self._sample):
            return []
        log = sample_log(self.name, self._sample)
        return [replace(log, size=None) if len(self._sample) >= SAMPLE_MESSAGES else log]

    def next_batch(self, open_reader: OpenReader) -> Batch | None:
        """None if there are no new messages for now."""
        if not (self._thread or self._start(open_reader)):
            return None
        with contextlib.suppress(queue.Empty):
            while True:
                if isinstance(delivery := self._ready.get(timeout=FETCH_SECONDS), BaseException):
                    raise delivery
                self.position = delivery.position
                if delivery.batch is not None:
                    self.active = time.monotonic()
                    return delivery.batch
        return None

    def _start(self, open_reader: OpenReader) -> bool:
        """A topic that has given no row yet is sampled first, since a CSV header may be in any partition."""
        if not self.position.rows and not self.first_rows():
            return False
        if self._consumer.partitions:  # the sample is read again, so that it is merged by its rows' own times
            self._topic.close()
            self._topic = Topic(self._topic.settings)
        self._consumer = TopicConsumer(self._topic, self.position)
        batches = TopicBatches(self._consumer, open_reader, self._sample)
        self._sample = KafkaMessages()
        self._thread = threading.Thread(target=self._produce, args=[batches], name="kafka", daemon=True)
        self._thread.start()
        return True

    def _produce(self, batches: TopicBatches) -> None:
        delivered = self.position
        try:
            while not self._closing.is_set():
                for delivery in batches.next_deliveries():
                    if delivery.position != delivered:
                        self._put(delivery)
                        delivered = delivery.position
        except BaseException as error:
            self._put(error)

    def _put(self, item: Delivery | BaseException) -> None:
        while not self._closing.is_set():
            with contextlib.suppress(queue.Full):
                return self._ready.put(item, timeout=FETCH_SECONDS)
        return None

    def is_caught_up(self) -> bool:
        """Whether every message that the brokers have at this moment has been given."""
        if self.problem or not self._consumer.partitions:
            return False
        try:
            return not any(self.position.lag(self._topic.ends(self._consumer.partitions)).values())
        except UnavailableError:
            return False

    def summary(self) -> dict[str, Any]:
        lag = self.position.lag(self._consumer.ends)
        return {
            "topic": self._topic.settings.topic,
            "available": bool(self._consumer.ends) and not self.problem,
            "lag": sum(lag.values()),
            "partition_lags": {str(partition): messages for partition, messages in sorted(lag.items())},
            "lost": self.position.lost,
        }

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()
        self._topic.close()
