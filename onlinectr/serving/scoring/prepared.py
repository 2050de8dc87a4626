"""Answers a request from its bytes. The server, `rank` and `predict_one` all score this way."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.formats.jsonlines import JsonLines
from onlinectr.logs.reading.extra_columns import default_cells
from onlinectr.logs.reading.memory import MemoryReader
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.model.model import Model
from onlinectr.serving.scoring.batches import FIRST_ROOM
from onlinectr.serving.scoring.request_form import TooLarge
from onlinectr.serving.scoring.requests import Request
from onlinectr.serving.scoring.tiles import Tile

SMALL, LARGE = 8, 64  # the candidates in a tile
MAX_ROOM = 1 << 16  # features from one row's lists
MAX_INHERITED = 1 << 23  # the context's list items, times the candidates


class Answer(NamedTuple):
    probabilities: Array
    variances: Array
    own_variances: Array | None  # if the request explores among candidates: see `exploring.py`


class PreparedModel:
    """For one thread at a time, and for as long as the model's schema stays the same.

    `watch` is shown each tile's rows, and how many of them are the request's.
    """

    def __init__(self, model: Model, source: str, labelled: bool = False) -> None:
        self.model = model
        self.schema = model.schema
        format = JsonLines(source, ())
        self.plan = MemoryReader(model.layout, self.schema).plan(format, labelled)
        keys = format.for_schema(self.schema).keys
        self.request = Request(keys, default_cells(self.plan.format.names, self.plan.defaults, 0)[0])
        self.watch: Callable[[Batch, int], None] | None = None
        self.make_room(FIRST_ROOM)

    def make_room(self, room: int) -> None:
        if room > MAX_ROOM:
            raise TooLarge(f"a row's lists are past the limit of {MAX_ROOM:,} features or {MAX_ROOM >> 9} KiB")
        self.context = Tile(self.model, self.plan, self.request, 1, room)
        self.tiles: dict[int, Tile] = {}

    @property
    def shape(self) -> int:
        """A digest of which keys were unknown or absent in the last request."""
        return self.request.state.shape

    def read_row(self, body: bytes) -> int:
        """Encode a request without candidates into `context`, and return its `shape`."""
        self.request.read(body)
        self.context.encode()
        return self.request.state.shape

    def score_row(self, body: bytes) -> tuple[int, float]:
        """The `shape` and the probability of a request without candidates, a little sooner than by `answer`."""
        try:
            return self.read_row(body), self.context.predict().probabilities.item()
        except RowTooLong:
            probability = self.answer(body).probabilities.item()
            return self.shape, probability

    def answer(self, body: bytes, before: int = 0) -> Answer:
        """The next call may write over the result. In messages, so many candidates come `before` the request's."""
        return self.score(lambda: self.request.read(body), before)

    def score(self, read: Callable[[], None], before: int = 0) -> Answer:
        """As `answer`, with a function that fills `request`. It is called again if the lists need more room."""
        try:
            read()
            self.context.encode()
            if self.request.has_candidates:
                return self.score_candidates(self.request.state.count, before)
            return self.score_context()
        except RowTooLong:
            self.make_room(8 * self.context.room)
            return self.score(read, before)

    def score_context(self) -> Answer:
        scores = self.context.predict()
        if self.watch:
            self.watch(self.context.batch, 1)
        return Answer(scores.probabilities, scores.variance, None)

    def score_candidates(self, count: int, before: int) -> Answer:
        lists = self.context.batch.lists
        if lists and lists.starts[1] * count > MAX_INHERITED:
            raise TooLarge(f"the context's list items, times the candidates, are past the limit of {MAX_INHERITED:,}")
        explores = self.request.option("explore")
        probabilities, variances, own_variances = np.empty((3, count + LARGE), np.float32)
        done = 0
        while done < count:
            tile = self.tile(LARGE if count - done > LARGE - 3 * SMALL else SMALL)
            tile.encode(before + done + 1)
            scores = tile.predict()
            rows = slice(done, done + tile.rows)
            probabilities[rows] = scores.probabilities
            variances[rows] = scores.variance
            if explores:
                own_variances[rows] = tile.own_variance()
            if self.watch:
                self.watch(tile.batch, min(tile.rows, count - done))
            done += tile.rows
        return Answer(probabilities[:count], variances[:count], own_variances[:count] if explores else None)

    def tile(self, rows: int) -> Tile:
        if rows not in self.tiles:
            self.tiles[rows] = Tile(self.model, self.plan, self.request, rows, self.context.room, self.context)
        return self.tiles[rows]

    def warm(self) -> None:
        """Load every kernel, and record every call, that a request could need."""
        for candidates in b"null", b"[%s]" % b",".join([b"{}"] * (LARGE + 1)):
            self.answer(b'{"context":{},"candidates":%s,"explore":true}' % candidates)
