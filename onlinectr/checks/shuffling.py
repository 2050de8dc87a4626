"""A log that is sorted by its outcome: the clicks followed by the other rows, or a report with its best rows first.

An online learner would end up knowing only the last rows. So such a log is noticed, and read again shuffled.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError, Restart
from onlinectr.options.config import IN_LOG_ORDER, Config
from onlinectr.schema import Schema
from onlinectr.support.cores import pieces
from onlinectr.support.routing import Routed, Status
from onlinectr.support.sampling import concatenated
from onlinectr.support.spool import Spool

RARELY = 1 / 20  # as often as in a log in random order
CHUNK_ROWS = 1 << 16  # so many rows are shuffled in memory
PILES = 32  # more rows are first dealt out among up to so many files


class Steps:
    """Counts how often a sequence goes up and down from one value to the next."""

    def __init__(self) -> None:
        self.ups = self.downs = 0
        self.last: float | None = None

    def add(self, values: Array) -> None:
        if self.last is not None:
            self.ups += int(values[0] > self.last)
            self.downs += int(values[0] < self.last)
        self.ups += int(np.count_nonzero(values[1:] > values[:-1]))
        self.downs += int(np.count_nonzero(values[1:] < values[:-1]))
        self.last = values[-1]

    def is_sorted(self) -> bool:
        """In random order there are as many steps up as down."""
        return 1 + min(self.ups, self.downs) < RARELY * max(self.ups, self.downs)


def unless_sorted(stream: Iterable[Routed], schema: Schema, config: Config) -> Iterator[Routed]:
    """The same rows, and then an error if they were grouped by their label, or sorted by a report's figures."""
    rows = clicked_rows = 0
    clicked, clicks, impressions, rates = Steps(), Steps(), Steps(), Steps()
    for routed in stream:
        batch = routed.batch
        if len(batch):
            has_click = batch.labels > 0
            rows += routed.count(Status.TRAINED)
            clicked_rows += int(np.count_nonzero(has_click))
            clicked.add(has_click)
        if len(batch) and schema.impressions:
            clicks.add(np.rint(batch.labels * batch.weights))
            impressions.add(batch.weights)
            rates.add(batch.labels)
        yield routed
    if config.validation.shuffle:
        return
    changes_by_chance = 2 * clicked_rows * (rows - clicked_rows) / max(rows, 1)
    if 0 < clicked.ups + clicked.downs < RARELY * changes_by_chance:
        refuse(f"grouped by {schema.title(schema.label)}", config)
    for name, steps in {"clicks": clicks, "impressions": impressions, "click rate": rates}.items():
        if steps.is_sorted():
            refuse(f"sorted by their {name}", config)


def refuse(order: str, config: Config) -> None:
    """Ask for a new start with --shuffle, unless an output must keep the log's order."""
    found = f"the rows are {order}, so a model would learn mostly from the last ones"
    if any(map(config.options().get, IN_LOG_ORDER)):
        raise DataError(f"{found}. Sort the log by time, or shuffle it")
    raise Restart(
        f"{found}. Sort the log by time, or give --shuffle",
        f"{found}. Starting again with --shuffle",
        {"shuffle": True},
    )


class Pile(Spool[Batch]):
    """Batches on disk. Many piles are open at once, so each takes little memory."""

    memory_bytes = 1 << 20
    rows = 0  # that have been pushed

    def push(self, batch: Batch) -> None:
        super().push(batch)
        self.rows += len(batch)

    def drain(self) -> Iterator[Batch]:
        while self:
            yield self.pop()


def shuffled(stream: Iterable[Routed]) -> Iterator[Routed]:
    """The training rows in random order, after all the other rows."""
    pile = Pile()
    for routed in stream:
        training = routed.mask(Status.TRAINED)
        if not training.all():
            yield Routed(routed.batch[~training], routed.statuses[~training])
        if training.any():
            pile.push(replace(routed.batch, cells=None)[training])
    yield from map(Routed.of, permuted(pile, np.random.default_rng(0)))


def permuted(pile: Pile, chance: np.random.Generator) -> Iterator[Batch]:
    """Rao and Sandelius's shuffle, in bounded memory: deal the rows out at random, and then shuffle each new pile."""
    chunks = (chunk[chance.permutation(len(chunk))] for chunk in in_chunks(pile.drain()))
    if pile.rows <= CHUNK_ROWS:
        yield from chunks
        return
    piles = [Pile() for _ in range(min(pile.rows // CHUNK_ROWS + 1, PILES))]
    for chunk in chunks:
        for smaller, share in zip(piles, pieces(len(chunk), len(piles)), strict=True):
            smaller.push(chunk[share])
    while piles:
        yield from permuted(piles.pop(), chance)


def in_chunks(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in batches of `CHUNK_ROWS`, however they were cut before. The last may be shorter."""
    parts: list[Batch] = []
    room = CHUNK_ROWS
    for batch in batches:
        while len(batch) >= room:
            yield concatenated([*parts, batch[:room]])
            batch = batch[room:]
            parts, room = [], CHUNK_ROWS
        if len(batch):
            parts.append(batch)
            room -= len(batch)
    if parts:
        yield concatenated(parts)
