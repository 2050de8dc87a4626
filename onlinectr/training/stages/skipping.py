"""`--skip`: ranges of the log's time that are left out."""

from collections.abc import Iterator, Sequence

import numpy as np

from onlinectr.errors import UsageError
from onlinectr.options.running import TimeRange
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status


def skipping(stream: Iterator[Routed], ranges: Sequence[TimeRange], schema: Schema) -> Iterator[Routed]:
    if ranges and not schema.time:
        raise UsageError("--skip needs the time of each row, and the model has no time column; name one with --time")

    def route(routed: Routed) -> Routed:
        times = routed.batch.times
        return routed.divert(np.any([(start <= times) & (times < stop) for start, stop in ranges], 0), Status.SKIPPED)

    return map(route, stream) if ranges else stream
