"""A batch whose arrays are used again and again, with a model's calls on it recorded once (`native/replay.py`)."""

import contextlib
from dataclasses import replace
from typing import Self

import numpy as np

from onlinectr.batch import Batch, Lists
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.model.model import Model
from onlinectr.model.scores import Scores
from onlinectr.native.replay import Recording

FIRST_ROOM = 1 << 10


class PreparedBatch:
    """`room` is the most features that a row's lists may add; past that, RowTooLong is raised."""

    def __init__(self, model: Model, batch: Batch, room: int) -> None:
        self.model, self.batch, self.room = model, batch, room
        self.revision = -1  # of the model, when the calls were recorded

    @classmethod
    def like(cls, model: Model, rows: Batch) -> Self:
        arrays = {name: np.zeros_like(array) for name, array in rows.arrays().items()}
        lists = Lists.unfilled(len(rows), len(rows) * FIRST_ROOM) if model.schema.lists else None
        return cls(model, replace(rows, **arrays, lists=lists, cells=None), FIRST_ROOM)  # type: ignore[arg-type]

    def predict(self) -> Scores:
        """Score the rows that the batch now holds. The next call writes over the result."""
        revision = self.model.revision
        if self.revision != revision:
            self.recording = Recording()
            self.scores = self.model.predict(self.batch, self.recording, self.room)
            self.revision = revision
        self.recording.replay()
        return self.scores

    def predict_copy(self, rows: Batch) -> Scores:
        """Score as many other rows."""
        if not (rows.lists and len(rows.lists.hashes) > self.room):
            rows.copy_to(self.batch)
            with contextlib.suppress(RowTooLong):
                return self.predict()
        return self.model.predict(rows)
