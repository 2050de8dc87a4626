"""A followed Kafka topic, which saves its position as offsets."""

import contextlib
import time
from dataclasses import replace
from typing import Self

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.kafka.followed_topic import FollowedTopic
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.kafka.settings import KafkaSettings
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.support.notes import from_json, restoring, to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.training.live.live_source import OUTAGE_SECONDS, FollowedLog, OpenReader
from onlinectr.training.live.log_files import CaughtUp


class TopicSource(FollowedLog):
    """Its entry, `name`, has the position in each topic that the model has followed. `titles` are from an option."""

    def __init__(self, settings: KafkaSettings, saved: SavedComponents, name: str, titles: tuple[str, ...]) -> None:
        self.path, self.topic, self.name = settings.name, settings.topic, name
        with restoring("the model's offsets"):
            self.positions: dict[str, TopicPosition] = from_json(dict[str, TopicPosition], saved.take(name).values)
        position = self.positions.get(self.topic, TopicPosition())
        self.followed = FollowedTopic(settings, replace(position, titles=titles or position.titles))

    def version(self) -> object:
        self.followed.first_rows()  # which asks the brokers
        return self.followed.position.offsets and [self.followed.active]

    def first_rows(self) -> list[Log]:
        return self.followed.first_rows()

    def begin(self, read: OpenReader, model: Model | None = None) -> None:
        self.read = lambda log, titles: read([log], titles)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        with contextlib.suppress(CaughtUp):  # a topic of clicks has only a header so far
            if (batch := self.followed.next_batch(self.read)) is not None:
                return batch
        raise StopIteration

    def idle_seconds(self) -> float:
        return time.monotonic() - self.followed.active

    def is_quiet(self, seconds: float) -> bool:
        """Brokers that are away say nothing about the topic, so the run waits for them, and then fails."""
        followed = self.followed
        if self.idle_seconds() < seconds:
            return False
        if followed.problem and time.monotonic() >= followed.answered + OUTAGE_SECONDS:
            raise DataError(f"can't read {self.path}: {followed.problem}")
        return followed.is_caught_up()

    def has_given_all(self) -> bool:
        return self.followed.is_caught_up()

    def position(self) -> object:
        return self.followed.position

    def save(self) -> dict[str, Saved]:
        return {self.name: Saved(to_json(self.positions | {self.topic: self.followed.position}))}

    def summary(self) -> Summary:
        return {self.name: {self.topic: self.followed.summary()}}

    def close(self) -> None:
        self.followed.close()
