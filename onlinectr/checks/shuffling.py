"""A log that is sorted by its label, as when the clicks and a sample of the rest are put end to end.

An online learner would end up knowing only the last group. So such a log is noticed, and read again shuffled.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Batch
from onlinectr.errors import DataError, Restart
from onlinectr.options.config import IN_LOG_ORDER, Config
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status
from onlinectr.support.sampling import concatenated
from onlinectr.support.spool import Spool

MIXED_ROWS = 1 << 16  # that are shuffled among themselves


def unless_sorted(stream: Iterable[Routed], schema: Schema, config: Config) -> Iterator[Routed]:
    """The same rows, and then an error if the label changed a twentieth as often as chance would have it."""
    rows = clicks = changes = 0
    last: Any = None
    for routed in stream:
        if len(clicked := routed.batch.labels > 0):
            rows, clicks = rows + routed.count(Status.TRAINED), clicks + int(np.count_nonzero(clicked))
            changes += int(np.count_nonzero(clicked[1:] != clicked[:-1])) + (last not in (None, clicked[0]))
            last = clicked[-1]
        yield routed
    if not config.validation.shuffle and 0 < changes < clicks * (rows - clicks) / max(rows, 1) / 10:
        found = f"the rows are grouped by {schema.title(schema.label)}, so a model would learn mostly the last group"
        if any(map(config.options().get, IN_LOG_ORDER)):
            raise DataError(f"{found}. Sort the log by time, or shuffle it")
        raise Restart(
            f"{found}. Sort the log by time, or give --shuffle",
            f"{found}. Starting again with --shuffle",
            {"shuffle": True},
        )


def shuffled(stream: Iterable[Routed]) -> Iterator[Routed]:
    """The training rows with their clicks spread evenly among them, after all the other rows."""
    queues = Queue(), Queue()
    for routed in stream:
        training = routed.mask(Status.TRAINED)
        if not training.all():
            yield Routed(routed.batch[~training], routed.statuses[~training])
        batch = replace(routed.batch, cells=None)
        for label, queue in enumerate(queues):
            queue.push(batch[training & ((batch.labels > 0) == label)])
    chance = np.random.default_rng(0)
    for parts_left in range(-(-sum(queue.rows for queue in queues) // MIXED_ROWS), 0, -1):
        rows = concatenated([piece for queue in queues for piece in queue.take(queue.rows // parts_left)])
        yield Routed.of(rows[chance.permutation(len(rows))])


class Queue:
    """Rows on disk, which come back in runs of any length."""

    def __init__(self) -> None:
        self.spool: Spool[Batch] = Spool()
        self.head: Batch | None = None
        self.rows = 0

    def push(self, batch: Batch) -> None:
        if len(batch):
            self.spool.push(batch)
            self.rows += len(batch)

    def take(self, rows: int) -> Iterator[Batch]:
        self.rows -= rows
        while rows > 0:
            batch = self.head or self.spool.pop()
            yield batch[:rows]
            self.head, rows = batch[rows:], rows - len(batch)
