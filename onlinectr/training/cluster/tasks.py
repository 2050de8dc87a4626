"""What a worker does: read a log as a chain of tasks, each a fixed run of its rows.

A chunk hands its open reader to the next, which Dask runs on the same worker because that is where its input lies. A
chunk that was moved or recomputed has no reader, and the next opens the log again at the right place. Chunk k
has the same rows either way, so losing a worker loses nothing.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

from onlinectr.batch import Batch, Cells, Place
from onlinectr.errors import OnlinectrError
from onlinectr.logs.formats.format import Format, Keys
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.excerpt import Fingerprint
from onlinectr.logs.sources.logs import Log
from onlinectr.model import store
from onlinectr.model.model import Model
from onlinectr.model.scores import Scores
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status
from onlinectr.support.sampling import packed

CHUNK_CELLS = 1 << 22


class Job(NamedTuple):
    layout: Layout
    schema: Schema
    labelled: bool
    keep_cells: bool


class SharedModel:
    """A model as its file's bytes, which Dask can move between workers. A loaded one has locks, and can't be."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @functools.cached_property
    def model(self) -> Model:
        return store.loads(self.content)

    def __getstate__(self) -> dict[str, Any]:
        return {"content": self.content}


class Piece(NamedTuple):
    batch: Batch
    keys: Keys
    scores: Scores | None  # of the valid rows, where the workers have a model


@dataclasses.dataclass
class Chunk:
    place: Place = dataclasses.field(default_factory=Place)  # the last one between two blocks that has been passed
    beyond: int = 0  # rows past that place that are done with
    ended: bool = False
    consumed: int = 0
    fingerprint: Fingerprint | None = None
    events: list[Format | Piece | OnlinectrError] = dataclasses.field(default_factory=list)
    reading: "Reading | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"reading": None}

    def __sizeof__(self) -> int:
        """Dask uses this size to decide what to spill to disk, and whether to move a task's result."""
        batches = [event.batch for event in self.events if isinstance(event, Piece)]
        return 4 * CHUNK_CELLS * bool(batches) + sum(batch.cells.data.nbytes for batch in batches if batch.cells)


class Reading:
    """An open log, and what is left of the block in which the last chunk ended."""

    def __init__(self, log: Log, job: Job, after: Chunk) -> None:
        self.log = dataclasses.replace(log, start=after.place)
        options = {"labelled": job.labelled, "keep_cells": job.keep_cells}
        self.events = Reader([self.log], job.layout, job.schema, threads=1, **options).parsed()
        self.skip = after.beyond
        self.rest: tuple[Batch, Keys] | None = None

    def next(self) -> Format | tuple[Batch, Keys] | None:
        event, self.rest = self.rest or next(self.events, None), None
        return event


def next_chunk(before: Chunk, log: Log, job: Job, shared: SharedModel | None) -> Chunk:
    if before.ended:
        return Chunk(ended=True)
    reading, before.reading = before.reading or Reading(log, job, before), None
    chunk, room = Chunk(before.place, before.beyond, reading=reading), max(CHUNK_CELLS // len(job.schema.columns), 1)
    try:
        while room and (event := reading.next()):
            if not isinstance(event, tuple):
                chunk.events.append(event)
                continue
            block, keys = event
            start = min(reading.skip, len(block))
            stop = min(start + room, len(block))
            reading.skip, room = reading.skip - start, room - (stop - start)
            if stop < len(block):
                chunk.beyond, reading.rest = chunk.beyond + stop - start, (block[stop:], keys)
            else:
                chunk.place, chunk.beyond = block.end, reading.skip
            if start < stop:
                chunk.events.append(piece_of(block[start:stop], keys, job, shared.model if shared else None))
    except OnlinectrError as error:  # it comes after the rows before it, as it would in one process
        chunk.events.append(error)
    chunk.ended, chunk.consumed, chunk.fingerprint = room > 0, reading.log.consumed, reading.log.fingerprint
    return chunk


def piece_of(batch: Batch, keys: Keys, job: Job, model: Model | None) -> Piece:
    scores = model.predict(Routed.of(batch).rows(Status.TRAINED)) if model else None
    if model and not job.labelled:  # of the text, `predict` needs only the ids from here on
        batch = dataclasses.replace(batch, cells=batch.cells and only(batch.cells, job.schema.id))
    return Piece(batch, keys, scores)


def only(cells: Cells, column: str | None) -> Cells | None:
    """One column, without the text of the others."""
    return packed(cells, [column]) if column and column in cells.names else None
