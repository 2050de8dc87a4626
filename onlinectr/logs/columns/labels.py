"""Tells whether a label of -1 is a non-click. It is only where no row says 0: beside 0, it may mean "unknown"."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch, Fault
from onlinectr.errors import DataError
from onlinectr.schema import Schema

MAX_STREAK = 1000  # non-clicks in a row that are written the other way, before a followed log has changed for good
NO_ROWS = np.empty(0, np.int64)


def mixed_labels(title: str, usual: int) -> str:
    return (
        f"{title} has '{-1 - usual}', and other rows have {usual}, so -1 may mean a non-click or an unknown. Leave out "
        "the rows without a label, or fit with --positive 1 if both mean a non-click"
    )


class NonClickCheck:
    """Finds the non-clicks that are written as -1 where the usual way is 0, or the reverse."""

    def __init__(self, schema: Schema, *, each_log: bool = False) -> None:
        """With `each_log`, a log's first non-click shows its usual way. Otherwise the model's first rows did."""
        self.title, self.each_log = schema.title(schema.label), each_log
        self.usual = schema.non_click
        self.source: str | None = None
        self.streak = 0

    def refuse(self, batch: Batch) -> None:
        if len(rows := self._unusual(batch)):
            raise self._error(batch, rows[0])

    def reject(self, batch: Batch) -> Batch:
        """The batch with such rows as bad ones, for a run that a few of them must not stop."""
        rows = self._unusual(batch)
        if not len(rows):
            self.streak *= bool(self.streak and batch.labels[batch.valid()].all())
            return batch
        usual = np.setdiff1d(np.flatnonzero((batch.labels == 0) & batch.valid()), rows)
        self.streak = int(np.count_nonzero(rows > usual[-1])) if len(usual) else self.streak + len(rows)
        if self.streak > MAX_STREAK:
            raise self._error(batch, rows[-1])
        reason, weights = mixed_labels(self.title, self.usual or 0), batch.weights.copy()
        weights[rows] = 0
        faults = {row: Fault(int(batch.lines[row]), reason, _text_of(batch, row)) for row in rows.tolist()}
        return replace(batch, weights=weights, faults=batch.faults | faults)

    def _unusual(self, batch: Batch) -> Array:
        if self.each_log and batch.source != self.source:
            self.source, self.usual = batch.source, None
        if batch.minus_ones is None and self.usual == 0:
            return NO_ROWS
        rows = np.flatnonzero((batch.labels == 0) & batch.valid())
        written = np.zeros(len(rows)) if batch.minus_ones is None else -1.0 * batch.minus_ones[rows]
        if self.usual is None and len(rows):
            self.usual = int(written[0])
        return rows[written != self.usual]

    def _error(self, batch: Batch, row: int) -> DataError:
        return DataError(f"{batch.source}, line {batch.lines[row]}: {mixed_labels(self.title, self.usual or 0)}")


def _text_of(batch: Batch, row: int) -> bytes:
    cells = batch.cells
    return b",".join(cells.cell(row, name) for name in cells.names) if cells else b""
