"""Puts files in time order, so that the last rows, which are to be held out, are also the latest."""

import contextlib
import functools
import io
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onlinectr.batch import Place
from onlinectr.errors import DataError
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.content import Content
from onlinectr.logs.sources.folders import natural
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.training.stages.open_reader import open_reader

log = logging.getLogger(__name__)


def in_time_order(logs: Sequence[Log], config: Config, model: Model | None) -> Sequence[Log]:
    """Files are moved only where their times, or else the numbers in their names, show that they are out of order."""
    if len(logs) < 2 or not all(one.rereadable and not one.in_memory for one in logs):
        return logs
    with contextlib.closing(open_reader(logs, config.updated(cluster=None), model)) as reader:
        schema, layout = reader.schema, reader.layout
    names, ordered = [one.name for one in logs], list(logs)
    if names == sorted(names):  # as a shell gives them
        ordered.sort(key=lambda one: natural(one.name))
    if schema.time:
        spans = {one.name: first_times(one, layout, schema) for one in logs}
        known = [span for one in ordered if (span := spans[one.name])]
        starts = itertools.accumulate((start for start, _ in known), max)
        if any(stop < start for start, (_, stop) in zip(starts, known[1:], strict=False)):
            ordered.sort(key=lambda one: (spans[one.name] or (-np.inf,))[0])
    if names != [one.name for one in ordered]:
        log.info("the files are read in time order, from %s to %s", ordered[0].name, ordered[-1].name)
    return ordered


def first_times(one: Log, layout: Layout, schema: Schema) -> tuple[float, float] | None:
    """The range of a file's first times, less the outer twentieths, which may be wrong."""
    content = Content(one := replace(one, start=Place()))
    if not content.parquet and (text := content.head[: content.head.rfind(b"\n") + 1]).count(b"\n") > 10:
        one = replace(one, opener=functools.partial(io.BytesIO, text))
    with contextlib.suppress(DataError):  # the run will meet it again, and report it then
        for batch in Reader([one], layout, schema, labelled=False, threads=1):
            if len(times := batch.times[:1000][np.isfinite(batch.times[:1000])]):
                start, stop = np.percentile(times, [5, 95], method="nearest")
                return start, stop
    return None
