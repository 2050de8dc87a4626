"""Parses messages as the lines of a log. A bad message is a bad row, and affects no other message."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import orjson

from onlinectr.batch import Array, Batch, Fault, Place
from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import Block, count_lines
from onlinectr.logs.formats.delimited import Delimited
from onlinectr.logs.formats.format import Keys
from onlinectr.logs.formats.limits import ROW_BYTES
from onlinectr.logs.kafka.merging import KafkaMessages
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.native.bytes import PADDING

SAMPLE_MESSAGES = 2000
FALSE_STARTS = 8  # bad messages that may come before those from which the format is found


class ParsedMessages(NamedTuple):
    messages: KafkaMessages
    batch: Batch
    owners: Array  # for each row, the index of its message
    keys: Keys


def as_lines(value: bytes) -> bytes:
    """A message's rows without a last line end. A JSON object that is spread over lines is put on one."""
    value = value.rstrip(b"\r\n")
    if b"\n" in value and value.lstrip().startswith(b"{"):
        with contextlib.suppress(orjson.JSONDecodeError):
            orjson.loads(value)
            return b" ".join(value.splitlines())
    return value


def sample_log(name: str, messages: KafkaMessages) -> Log:
    """The text from which the format and the columns are found, without the messages that are plainly of another."""
    values = [as_lines(value) for value in messages.values[:SAMPLE_MESSAGES] if value.strip()]
    texts = [value for value in values if b"\0" not in value and len(value) < ROW_BYTES]
    if 2 * len(texts) < len(values):
        raise DataError(
            f"{name} has binary messages, such as Avro or Protobuf. They must be JSON, CSV or Vowpal Wabbit lines"
        )
    objects = [value for value in texts if value.lstrip().startswith(b"{")]
    others = [value for value in texts if not value.lstrip().startswith(b"{")]
    text = b"".join(value + b"\n" for value in max(objects, others, key=len))
    return Log(name, functools.partial(io.BytesIO, text), rereadable=True, size=len(text))


def plan_for(name: str, messages: KafkaMessages, open_reader: Callable[[Log], Reader]) -> EncodingPlan:
    """The plan for the format of some messages. Raises the first error if none of them is a usable row."""
    errors: list[DataError] = []
    for start in range(min(FALSE_STARTS, len(messages))):
        try:
            plan = open_reader(sample_log(name, messages[start:])).first_plan()
        except DataError as error:
            errors.append(error)
            continue
        if plan and (isinstance(plan.format, Delimited) or has_valid_row(plan, messages[:SAMPLE_MESSAGES])):
            return plan
    raise errors[0] if errors else DataError(f"{name}: no message is a row with the model's columns")


def has_valid_row(plan: EncodingPlan, messages: KafkaMessages) -> bool:
    return any(part.batch.valid().any() for part in parse(plan, messages))


def parse(plan: EncodingPlan, messages: KafkaMessages) -> Iterator[ParsedMessages]:
    """Messages are parsed together, and in halves if one of them stops the parser or runs on into the next."""
    block, first_lines = block_of(messages)
    try:
        batch, keys = plan.parse(block)
    except DataError as error:
        if len(messages) == 1:
            yield bad_message(plan, messages, getattr(error, "reason", str(error).partition(": ")[2]))
            return
    else:
        owners = np.searchsorted(first_lines, batch.lines, "right") - 1
        may_run_on = isinstance(plan.format, Delimited) and block.quoted and len(messages) > 1
        if not may_run_on or np.bincount(owners, minlength=len(messages)).all():
            yield ParsedMessages(messages, batch, owners, keys)
            return
    yield from parse(plan, messages[: len(messages) // 2])
    yield from parse(plan, messages[len(messages) // 2 :])


def block_of(messages: KafkaMessages) -> tuple[Block, Array]:
    """The messages' text, and the line on which each starts."""
    values = messages.values.tolist()
    if values[0].endswith(b"\n"):
        values = [value.rstrip(b"\r\n") for value in values]
    block = joined(values)
    if block.lines == len(values):
        return block, np.arange(1, len(values) + 1)
    values = list(map(as_lines, values))
    lines = np.array([max(len(value.splitlines()), 1) for value in values])
    return joined(values), lines.cumsum() - lines + 1


def joined(values: list[bytes]) -> Block:
    text = np.frombuffer(bytearray(b"\n").join([*values, bytes(PADDING)]), np.uint8)
    size, lines, quoted = count_lines(text, len(text) - PADDING, len(text))
    return Block(text, Place(), Place(size, lines), quoted, tolerant=True, keeps_blanks=True)


def bad_message(plan: EncodingPlan, message: KafkaMessages, reason: str) -> ParsedMessages:
    batch, keys = plan.parse(joined([b""]))
    batch = replace(batch, faults={0: Fault(1, reason, message.values[0])})
    return ParsedMessages(message, batch, np.zeros(1, np.int64), keys)


def times_of(plan: EncodingPlan, messages: KafkaMessages) -> Array:
    """The time of each message's last row, or NaN."""
    parts = []
    for part in parse(plan, messages):
        times = np.full(len(part.messages), np.nan)
        times[part.owners] = part.batch.times
        parts.append(times)
    return np.concatenate(parts)


def numbered(part: ParsedMessages, before: int) -> Batch:
    """The batch, with its rows numbered on from those `before`, and with the place of each bad message."""
    batch, messages, faults = part.batch, part.messages, {}
    for row, fault in batch.faults.items():
        owner = part.owners[row]
        reason = f"{fault.reason} (partition {messages.partitions[owner]}, offset {messages.offsets[owner]})"
        faults[row] = Fault(before + row + 1, reason, fault.text or messages.values[owner][:ROW_BYTES])
    after = before + len(batch)
    return replace(batch, lines=np.arange(before + 1, after + 1), faults=faults, end=Place(after, after))


def numbered_keys(keys: Keys, before: int) -> Keys:
    unknown = {title: before + line for title, line in keys.unknown.items()}
    repeated = {title: before + line for title, line in keys.repeated.items()}
    return Keys(unknown, keys.absent, repeated)
