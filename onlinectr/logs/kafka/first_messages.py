"""A topic's first messages, from which its format and its columns are found."""

from confluent_kafka import Message

from onlinectr.logs.kafka.consuming import TopicConsumer
from onlinectr.logs.kafka.parsing import SAMPLE_MESSAGES


class FirstMessages:
    """Each partition's first messages are read, since a CSV header may be in any. This uses the consumer up."""

    def __init__(self, consumer: TopicConsumer) -> None:
        self.consumer = consumer
        self.start = consumer.position  # once the brokers have answered, with the offset of every partition
        self.messages: dict[int, list[Message]] = {}
        self.count = 0

    def values(self) -> list[bytes]:
        """Of those that have come so far, the earliest."""
        consumer = self.consumer
        while True:
            fetched = consumer.fetch()
            if not self.messages:
                self.start = consumer.position
            for message in fetched.originals:
                self._add(message)
            if not self._awaits_any():
                break
        every = (message for own in self.messages.values() for message in own)
        ordered = sorted(every, key=lambda message: (message.timestamp()[1], message.offset()))
        return [message.value() or b"" for message in ordered[:SAMPLE_MESSAGES]]

    def _add(self, message: Message) -> None:
        partition = message.partition() or 0
        own = self.messages.setdefault(partition, [])
        if self.count < SAMPLE_MESSAGES or len(own) <= SAMPLE_MESSAGES // len(self.consumer.partitions):
            own.append(message)
            self.count += 1
        else:
            self.consumer.pause(partition)

    def _awaits_any(self) -> bool:
        states = self.consumer.partitions
        return not self.consumer.problem and any(not states[one].paused for one in self.consumer.awaited())
