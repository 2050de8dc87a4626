"""A followed topic as batches. A thread consumes and parses, and each batch comes with the position after it."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onlinectr.batch import Batch
from onlinectr.logs.kafka.consuming import TopicConsumer
from onlinectr.logs.kafka.first_messages import FirstMessages
from onlinectr.logs.kafka.parsing import SAMPLE_MESSAGES, plan_for, sample_log
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.kafka.settings import KafkaSettings
from onlinectr.logs.kafka.topic import FETCH_SECONDS, Topic, UnavailableError
from onlinectr.logs.kafka.topic_batches import Delivery, TopicBatches
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log

BATCHES_AHEAD = 4

OpenReader = Callable[[Log, tuple[str, ...]], Reader]  # takes the names of the columns, if there may be no header


class FollowedTopic:
    """`position` is just past the last batch that was given."""

    def __init__(self, settings: KafkaSettings, position: TopicPosition | None) -> None:
        self.name, self.position = settings.name, position or TopicPosition()
        self.active = time.monotonic()  # when a message last came
        self._topic = Topic(settings)
        self._consumer = TopicConsumer(self._topic, self.position)
        self._first_messages = FirstMessages(self._consumer)
        self._sample: list[bytes] = []
        self._ready: queue.Queue[Delivery | BaseException] = queue.Queue(BATCHES_AHEAD)
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def problem(self) -> str | None:
        return self._consumer.problem

    @property
    def answered(self) -> float:
        return self._consumer.answered

    def first_rows(self) -> list[Log]:
        """The first messages that have come so far, from which to find the columns. A full sample has no `size`."""
        if len(self._sample) < SAMPLE_MESSAGES:
            before, self._sample = self._sample, self._first_messages.values()
            self.position = self._first_messages.start
            if len(self._sample) > len(before):
                self.active = time.monotonic()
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
        """A topic that has given no row yet is sampled first, for its format."""
        if not self.position.rows and not self.first_rows():
            return False
        titles = self.position.titles
        plan = plan_for(self.name, self._sample, lambda log: open_reader(log, titles)) if len(self._sample) else None
        if self._consumer.partitions:  # it has been used for the sample
            self._topic.close()
            self._topic = Topic(self._topic.settings)
        self._consumer = TopicConsumer(self._topic, self.position)
        batches = TopicBatches(self._consumer, lambda log: open_reader(log, titles), plan)
        self._first_messages.messages.clear()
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
