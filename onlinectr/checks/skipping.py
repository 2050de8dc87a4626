"""`--skip`: ranges of the log's time that are left out."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onlinectr.checks.check import Check
from onlinectr.errors import UsageError
from onlinectr.options.running import TimeRange
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status


class SkippedTimes(Check):
    def __init__(self, ranges: Sequence[TimeRange], schema: Schema) -> None:
        if not schema.time:
            raise UsageError(
                "--skip needs the time of each row, and the model has no time column; name one with --time"
            )
        self.ranges = ranges

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        for routed in stream:
            times = routed.batch.times
            within = [(start <= times) & (times < stop) for start, stop in self.ranges]
            yield routed.divert(np.any(within, axis=0), Status.SKIPPED)

    def replay(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        return self.route(stream)
