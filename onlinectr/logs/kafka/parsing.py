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
from onlinectr.logs.kafka.topic_rows import KafkaMessages, TopicRows
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.native.bytes import PADDING

SAMPLE_MESSAGES = 2000
FALSE_STARTS = 8  # bad messages that may come before those from which the format is found


class ParsedMessages(NamedTuple):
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


def sample_log(name: str, values: list[bytes]) -> Log:
    """The text from which the format and the columns are found, without the messages that are plainly of another."""
    values = [as_lines(value) for value in values[:SAMPLE_MESSAGES] if value.strip()]
    texts = [value for value in values if b"\0" not in value and len(value) < ROW_BYTES]
    if 2 * len(texts) < len(values):
        raise DataError(
            f"{name} has binary messages, such as Avro or Protobuf. They must be JSON, CSV or Vowpal Wabbit lines"
        )
    objects = [value for value in texts if value.lstrip().startswith(b"{")]
    others = [value for value in texts if not value.lstrip().startswith(b"{")]
    text = b"".join(value + b"\n" for value in max(objects, others, key=len))
    return Log(name, functools.partial(io.BytesIO, text), rereadable=True, size=len(text))


def plan_for(name: str, values: list[bytes], open_reader: Callable[[Log], Reader]) -> EncodingPlan:
    """The plan for the format of some messages. Raises the first error if none of them is a usable row."""
    errors: list[DataError] = []
    for start in range(min(FALSE_STARTS, len(values))):
        try:
            plan = open_reader(sample_log(name, values[start:])).first_plan()
        except DataError as error:
            errors.append(error)
            continue
        if plan and (isinstance(plan.format, Delimited) or has_valid_row(plan, values[:SAMPLE_MESSAGES])):
            return plan
    raise errors[0] if errors else DataError(f"{name}: no message is a row with the model's columns")


def has_valid_row(plan: EncodingPlan, values: list[bytes]) -> bool:
    return any(part.batch.valid().any() for part in parse(plan, values))


def parse(plan: EncodingPlan, values: list[bytes], first: int = 0) -> Iterator[ParsedMessages]:
    """Messages are parsed together, and in halves if one of them stops the parser or runs on into the next."""
    block, first_lines = block_of(values)
    try:
        batch, keys = plan.parse(block)
    except DataError as error:
        if len(values) == 1:
            batch, keys = plan.parse(joined([b""]))
            fault = Fault(1, getattr(error, "reason", str(error).partition(": ")[2]), b"")
            yield ParsedMessages(replace(batch, faults={0: fault}), np.array([first]), keys)
            return
    else:
        owners = batch.lines - 1 if first_lines is None else np.searchsorted(first_lines, batch.lines, "right") - 1
        may_run_on = isinstance(plan.format, Delimited) and block.quoted and len(values) > 1
        if not may_run_on or np.bincount(owners, minlength=len(values)).all():
            yield ParsedMessages(batch, first + owners, keys)
            return
    half = len(values) // 2
    yield from parse(plan, values[:half], first)
    yield from parse(plan, values[half:], first + half)


def block_of(values: list[bytes]) -> tuple[Block, Array | None]:
    """The messages' text and, unless each is one line, the line on which each starts."""
    if values[0].endswith(b"\n"):
        values = [value.rstrip(b"\r\n") for value in values]
    block = joined(values)
    if block.lines == len(values):
        return block, None
    values = list(map(as_lines, values))
    lines = np.array([max(len(value.splitlines()), 1) for value in values])
    return joined(values), lines.cumsum() - lines + 1


def joined(values: list[bytes]) -> Block:
    text = np.frombuffer(bytearray(b"\n").join([*values, bytes(PADDING)]), np.uint8)
    size, lines, quoted = count_lines(text, len(text) - PADDING, len(text))
    return Block(text, Place(), Place(size, lines), quoted, tolerant=True, keeps_blanks=True)


def rows_of(part: ParsedMessages, messages: KafkaMessages, timestamps: Array | None) -> TopicRows:
    """The rows with their places, which the reasons of the bad ones name too. Without `timestamps`, their own times."""
    batch, owners, faults = part.batch, part.owners, {}
    for row, fault in batch.faults.items():
        owner = owners[row]
        reason = f"{fault.reason} (partition {messages.partitions[owner]}, offset {messages.offsets[owner]})"
        faults[row] = Fault(fault.line, reason, fault.text or messages.values[owner][:ROW_BYTES])
    times = batch.times if timestamps is None else timestamps[owners]
    return TopicRows(replace(batch, faults=faults), messages.partitions[owners], messages.offsets[owners], times)


def numbered_keys(keys: Keys, before: int) -> Keys:
    unknown = {title: before + line for title, line in keys.unknown.items()}
    repeated = {title: before + line for title, line in keys.repeated.items()}
    return Keys(unknown, keys.absent, repeated)
