"""Leaves out the rows of totals that ad platforms add to a report, which would count its clicks twice."""

import logging
import re

import numpy as np

from onlinectr.batch import Array, Batch, Cells, cells_of
from onlinectr.errors import DataError

log = logging.getLogger(__name__)

NAMED_TOTAL = re.compile(rb"\s*((grand |sub)?totals?\s*(:|$)|-*\s*$)", re.IGNORECASE)  # a likely total's first cell
HEADING = b"Total: "  # as Google Ads starts each total, also of rows that the report doesn't list
MIN_ROWS = 10  # that a row must add up, to be their total whatever its first cell says


class Totals:
    """Follows one aggregated log. A row is a total if its clicks and impressions are the sums of the rows above."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.rows, self.sums = 0, np.zeros(2)
        self.first: tuple[int, Array] | None = None  # the first row's line and counts

    def without(self, batch: Batch) -> Batch:
        if batch.counts is None or not len(batch):
            return batch
        cells, kept = cells_of(batch), np.ones(len(batch), bool)
        kept[[row for row in _starting_with(cells, HEADING) if _is_sparse(cells, row)]] = False
        while (row := self._first_sum(batch.counts, kept, cells)) is not None:
            kept[row] = False
        self.first = self.first or (int(batch.lines[0]), batch.counts[0] * kept[0])
        self.rows, self.sums = self.rows + int(kept.sum()), self.sums + kept @ batch.counts
        for line in batch.lines[~kept][:MIN_ROWS]:
            log.info("%s, line %d: a row of totals is left out", self.source, line)
        return batch if kept.all() else batch[kept]

    def finish(self) -> None:
        """A total above its rows is known only after it has been learned."""
        if self.first and self.rows > MIN_ROWS and self.sums[0] and np.array_equal(2 * self.first[1], self.sums):
            raise DataError(
                f"{self.source}, line {self.first[0]}: this row is the total of those below it, so each click would "
                "count twice. Remove it, or export the report without its summary row"
            )

    def _first_sum(self, counts: Array, kept: Array, cells: Cells) -> int | None:
        own = counts * kept[:, None]
        above = self.sums + own.cumsum(axis=0) - own
        for row in np.flatnonzero(kept & (counts[:, 1] == above[:, 1]) & (counts[:, 0] == above[:, 0])).tolist():
            rows, named = self.rows + kept[:row].sum(), NAMED_TOTAL.match(_cell(cells, row, 0))
            if counts[row, 1] > rows and (rows >= 2 if named else rows >= MIN_ROWS and counts[row, 0] >= MIN_ROWS):
                return row
        return None


def _cell(cells: Cells, row: int, column: int) -> bytes:
    return cells.data[cells.starts[row, column] : cells.ends[row, column]].tobytes()


def _starting_with(cells: Cells, text: bytes) -> list[int]:
    rows = np.flatnonzero(cells.data[cells.starts[:, 0]] == text[0])
    for at, byte in enumerate(text):
        rows = rows[cells.data[cells.starts[rows, 0] + at] == byte]
    return rows.tolist()


def _is_sparse(cells: Cells, row: int) -> bool:
    """Whether no more of a row's other cells hold words than are blank. A campaign may be called "Total: Gym"."""
    others = [_cell(cells, row, column) for column in range(1, len(cells.names))]
    return sum(bool(re.search(rb"[A-Za-z]", cell)) - (not cell.strip(b" -")) for cell in others) <= 0
