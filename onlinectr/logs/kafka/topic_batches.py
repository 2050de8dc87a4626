"""Turns a consumer's messages into batches, each with the position after it."""

import contextlib
import functools
import io
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.unknown import UnknownColumns
from onlinectr.logs.formats.blocks import BLOCK_BYTES, rows_per_block
from onlinectr.logs.kafka.consuming import TopicConsumer
from onlinectr.logs.kafka.parsing import numbered_keys, parse, plan_for, rows_of
from onlinectr.logs.kafka.position import TopicPosition
from onlinectr.logs.kafka.topic_rows import KafkaMessages, TopicRows, next_offsets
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
        messages = consumer.fetch()
        if len(messages) and self.plan is None:
            with contextlib.suppress(DataError):
                self.plan = plan_for(self.name, messages.values, self.open_reader)
        if self.plan:
            if not self.plan.format.keyed:
                consumer.position = replace(consumer.position, titles=self.plan.format.titles)
            for rows in self._parsed(self.plan, messages):
                consumer.merge.add(rows)
            if merged := consumer.take():
                yield from map(self._delivery, merged.split(rows_per_block(len(self.plan.format.titles))))
        elif len(messages):
            yield from self._rejected(messages)
        yield Delivery(None, consumer.position)

    def _parsed(self, plan: EncodingPlan, messages: KafkaMessages) -> Iterator[TopicRows]:
        self.unknown = self.unknown or UnknownColumns(plan.schema)
        self.unknown.check_header(plan.format)
        needs_timestamps = not plan.schema.time and len(self.consumer.partitions) > 1
        timestamps = messages.timestamps() if needs_timestamps else None
        blocks = math.ceil(sum(map(len, messages.values)) / BLOCK_BYTES)
        length = min(len(messages) // max(blocks, 1) + 1, rows_per_block(len(plan.format.titles)))
        for first in range(0, len(messages), length):
            for part in parse(plan, messages.values[first : first + length], first):
                self.unknown.check_keys(self.name, numbered_keys(part.keys, self.consumer.position.rows))
                yield rows_of(part, messages, timestamps)

    def _delivery(self, rows: TopicRows) -> Delivery:
        before = self.consumer.position
        self.consumer.position = replace(before.moved(next_offsets(rows)), rows=before.rows + len(rows))
        return Delivery(rows.numbered(before.rows), self.consumer.position)

    def _rejected(self, messages: KafkaMessages) -> Iterator[Delivery]:
        """A restart may begin at bad messages. Until one has a format they are read as JSON, which rejects them.

        Not even that can be done for clicks, whose columns are found anew at each start.
        """
        try:
            plan = self.open_reader(Log(self.name, functools.partial(io.BytesIO, b"{}\n"), True)).first_plan()
        except DataError:
            plan = None
        if plan:
            yield from map(self._delivery, filter(len, self._parsed(plan, messages)))
        else:
            log.warning("%s: skipped %s of no known format", self.name, counted(len(messages), "message"))
