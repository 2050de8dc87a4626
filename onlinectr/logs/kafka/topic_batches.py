"""Turns a consumer's messages into batches, each with the position after it."""

import contextlib
import functools
import io
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.formats.blocks import BLOCK_BYTES, rows_per_block
from onlinectr.logs.kafka.consuming import TopicConsumer
from onlinectr.logs.kafka.merging import KafkaMessages
from onlinectr.logs.kafka.parsing import numbered, numbered_keys, parse, plan_for, times_of
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.support.wording import counted

log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    batch: Batch | None
    position: TopicPosition


class TopicBatches:
    """Without a `plan`, the first messages that have a format decide it."""

    def __init__(self, consumer: TopicConsumer, open_reader: Callable[[Log], Reader], plan: EncodingPlan | None):
        self.consumer, self.name = consumer, consumer.topic.name
        self.open_reader, self.plan = open_reader, plan
        self.unknown: UnknownColumns | None = None

    def next_deliveries(self) -> Iterator[Delivery]:
        consumer = self.consumer
        messages = consumer.next_messages(self._times)
        if plan := self._plan_for(messages) if len(messages) else None:
            yield from self._parsed(plan, messages)
        elif len(messages):
            log.warning("%s: skipped %s of no known format", self.name, counted(len(messages), "message"))
            consumer.position = consumer.position.moved(messages.next_offsets())
        yield Delivery(None, consumer.position)

    def _parsed(self, plan: EncodingPlan, messages: KafkaMessages) -> Iterator[Delivery]:
        consumer = self.consumer
        titles = consumer.position.titles if plan.format.keyed else plan.format.titles
        self.unknown = self.unknown or UnknownColumns(plan.schema)
        self.unknown.check_header(plan.format)
        for run in messages.split(rows_per_block(len(plan.format.titles)), BLOCK_BYTES):
            for part in parse(plan, run):
                before = consumer.position.rows
                position = consumer.position.moved(part.messages.next_offsets())
                consumer.position = replace(position, rows=before + len(part.batch), titles=titles)
                self.unknown.check_keys(self.name, numbered_keys(part.keys, before))
                yield Delivery(numbered(part, before) if len(part.batch) else None, consumer.position)

    def _times(self, messages: KafkaMessages) -> Array | None:
        plan = self._plan_for(messages)
        return times_of(plan, messages) if plan and plan.schema.time else None

    def _plan_for(self, messages: KafkaMessages) -> EncodingPlan | None:
        """A restart may begin at bad messages. Until one has a format they are read as JSON, which rejects them.

        Not even that can be done for clicks, whose columns are found anew at each start.
        """
        with contextlib.suppress(DataError):
            self.plan = self.plan or plan_for(self.name, messages, self.open_reader)
        with contextlib.suppress(DataError):
            empty_row = Log(self.name, functools.partial(io.BytesIO, b"{}\n"), rereadable=True)
            return self.plan or self.open_reader(empty_row).first_plan()
        return None
