"""Predicts rows in memory. One dict, or a context with candidates, is a request to a prepared model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from onlinectr.api.data import SOURCE, Frame, Row, dicts_log, is_frame
from onlinectr.api.spelling import as_json, as_request
from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.reading.memory import MemoryReader, checked
from onlinectr.model.model import Model
from onlinectr.serving.scoring.prepared import Answer, PreparedModel

MOST_SHAPES = 1000  # sets of keys that are checked for misspellings
CANDIDATES = 1024  # in each request of a longer list


class Shapes(set[int]):
    """The sets of keys that have been read as a log, which gives any warning about them."""

    def is_full(self) -> bool:
        return len(self) >= MOST_SHAPES

    def add(self, shape: int) -> None:
        if not self.is_full():
            super().add(shape)


class Predictor:
    """A model with its readers of rows in memory, for any number of threads."""

    def __init__(self, model: Model) -> None:
        self.model, self.shapes = model, Shapes()
        self._reader = MemoryReader(model.layout, model.schema)
        self.idle: list[PreparedModel] = []

    @property
    def reader(self) -> MemoryReader:
        """Learning may have changed the model's columns."""
        if self._reader.schema is not self.model.schema:
            self._reader = MemoryReader(self.model.layout, self.model.schema)
        return self._reader

    def predict(self, batches: Iterable[Batch]) -> list[Array]:
        return [self.model.predict(checked(batch)).probabilities for batch in batches]

    def predict_as_log(self, rows: list[Row], warn: bool = True) -> Array:
        return np.concatenate(self.predict(self.reader.over([dicts_log(rows)], False, warn)))

    def borrow(self) -> PreparedModel:
        try:
            return self.idle.pop()
        except IndexError:
            return PreparedModel(self.model, SOURCE)

    def give_back(self, prepared: PreparedModel) -> bool:
        """Returns whether its answer holds: not if learning has changed the model's columns meanwhile."""
        if current := prepared.schema is self.model.schema:
            self.idle.append(prepared)
        return current

    def warm(self) -> None:
        (prepared := self.borrow()).warm()
        self.give_back(prepared)

    def predict_one(self, row: Row) -> float:
        prepared = self.borrow()
        try:
            shape, probability = prepared.score_row(as_request(row))
        except (TypeError, DataError):
            probability = None
        if not self.give_back(prepared) or probability is None:
            return self.predict_as_log([row]).item()
        if shape not in self.shapes:
            self.check_keys(shape, [row])
        return probability

    def check_keys(self, shape: int, rows: list[Row]) -> None:
        if not self.shapes.is_full():
            self.predict_as_log(rows)
            self.shapes.add(shape)

    def rank(self, context: Row, candidates: Frame | Iterable[Row], explore: bool) -> Answer:
        rows, context = rows_of(candidates), as_dict(context)
        if len(rows) <= CANDIDATES:
            return self.answer(context, rows, explore)
        starts = range(0, len(rows), CANDIDATES)
        parts: list[Any] = [self.answer(context, rows[at : at + CANDIDATES], explore, at) for at in starts]
        probabilities, variances, own = map(np.hstack, zip(*parts, strict=True))
        return Answer(probabilities, variances, own if explore else None)

    def answer(self, context: Row, candidates: list[Row], explore: bool, before: int = 0) -> Answer:
        request = {"context": context, "candidates": candidates} | ({"explore": True} if explore else {})
        try:
            body = as_json(request)
        except (TypeError, RecursionError) as error:
            raise DataError(f"{SOURCE}: a value can't be read: {error.__cause__ or error}") from error
        prepared = self.borrow()
        try:
            answer, shape = prepared.answer(body, before), prepared.shape
        finally:
            current = self.give_back(prepared)
        if candidates and shape not in self.shapes:
            self.check_keys(shape, [context, *candidates])
        return answer if current else self.answer(context, candidates, explore, before)


def as_dict(row: Any) -> Any:
    return dict(row) if type(row) is not dict and hasattr(row, "keys") and not is_frame(row) else row


def rows_of(candidates: Any) -> list[Row]:
    if is_frame(candidates):
        import pyarrow

        return pyarrow.table(candidates).to_pylist()
    if isinstance(candidates, Mapping | str) or not isinstance(candidates, Iterable):
        raise UsageError(f"the candidates are a list of dicts or a DataFrame, not a {type(candidates).__name__}")
    rows = list(candidates)
    return rows if not rows or type(rows[0]) is dict else list(map(as_dict, rows))
