"""Leaves out what ad platforms add to a report's table: totals, which would count its clicks twice, and a footer."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator

import numpy as np

from onlinectr.batch import Array, Batch, Cells, cells_of
from onlinectr.errors import DataError

log = logging.getLogger(__name__)

NAMED_TOTAL = re.compile(rb"\s*((grand |sub)?totals?\s*(:|$)|-*\s*$)", re.IGNORECASE)  # a likely total's first cell
TOTAL_WORD = re.compile(rb"\b(sub)?totals?\b", re.IGNORECASE)  # as in a spreadsheet's "Brand Total"
BLANK = re.compile(rb"(?i)[\s-]*|\(?all\)?|null")  # as SQL's ROLLUP leaves the columns that it sums over
HEADING = b"Total: "  # as Google Ads starts a cell of each total, also of rows that the report doesn't list
ANY_HEADING = re.compile(rb"[^\s\d:]+ ?: ")  # the same in any language
MIN_ROWS = 10  # that a row must add up, to be their total whatever its first cell says
MIN_IMPRESSIONS = 100  # that it must add up instead, if all that marks it is a blank cell
NEAR = 256  # rows that are searched first after a total, since another may come soon
MOST_WAITING = 100_000  # rows that are held back while the first may prove to be their total


def without_totals(batches: Iterable[Batch]) -> Iterator[Batch]:
    """One aggregated log's rows of data."""
    return filter(len, map(Totals().without, _without_summary(_without_group_heads(batches))))


class Totals:
    """Follows one log. A row is a total if it has a total's heading, or its counts are the sums of the rows above."""

    def __init__(self) -> None:
        self.headings = {HEADING}
        self.whole, self.group = Sums(), Sums()  # of the rows so far, and of those since the last total
        self.line, self.gap = 0, 0  # of the last row, and from the row before it
        self.past_table = False  # the last row was left out
        self.named = 0

    def without(self, batch: Batch) -> Batch:
        kept = np.ones(len(batch), bool) if batch.counts is None else self._data_rows(batch.counts, cells_of(batch))
        totals = batch.lines[~kept]
        self._leave_out_footer(batch, kept)
        for line in totals[: max(MIN_ROWS - self.named, 0)]:
            log.info("%s, line %d: a row of totals is left out", batch.source, line)
        self.named += len(totals)
        self.past_table = not kept[-1]
        return batch if kept.all() else batch[kept]

    def _data_rows(self, counts: Array, cells: Cells) -> Array:
        """A mask of the rows that are no totals."""
        kept, start, step = np.ones(len(counts), bool), 0, len(counts)
        while start < len(counts):
            rows = slice(start, start + step)
            for row in sorted({start + row for heading in self.headings for row in _rows_with(cells[rows], heading)}):
                follows_total = not kept[row - 1] if row else self.past_table
                kept[row] &= not (follows_total or _is_sparse(cells, row))
            own = counts[rows] * kept[rows, None]
            before = min(sums.first_total(own, kept[rows], cells[rows]) for sums in (self.whole, self.group))
            for sums in (self.whole, self.group):
                sums.add(own[:before][kept[rows][:before]])
            start, step = start + before, 2 * step
            if before < len(own):
                self.headings.update(_headings_in(_row(cells, start)))
                self.group, kept[start] = Sums(), False
                start, step = start + 1, NEAR
        return kept

    def _leave_out_footer(self, batch: Batch, kept: Array) -> None:
        """A footer is the lines without counts that follow a total, or a blank line where rows were adjacent."""
        gaps = np.diff(batch.lines, prepend=self.line or batch.lines[0] - 1)
        after_blank = gaps > np.append(self.gap or gaps[0], gaps[:-1])
        self.line, self.gap = int(batch.lines[-1]), int(gaps[-1])
        notes = ~batch.valid() if batch.counts is None else _without_counts(batch, batch.counts)
        for row in np.flatnonzero(notes & kept).tolist():
            follows = not kept[row - 1] if row else self.past_table
            if after_blank[row]:
                log.info("%s, line %d: a footer is left out", batch.source, batch.lines[row])
            kept[row] = not (follows or after_blank[row])


class Sums:
    """The clicks and impressions of some rows."""

    def __init__(self) -> None:
        self.rows, self.counts = 0, np.zeros(2)

    def add(self, counts: Array) -> None:
        self.rows += len(counts)
        self.counts = self.counts + counts.sum(axis=0)

    def first_total(self, counts: Array, kept: Array, cells: Cells) -> int:
        """The first of some further rows that adds up all before it, or else their number."""
        above = self.counts + counts.cumsum(axis=0) - counts
        is_enough = (counts[:, 0] >= above[:, 0]) & (counts[:, 1] >= above[:, 1]) & (above[:, 1] > 0)
        for row in np.flatnonzero(kept & is_enough).tolist():
            rows = self.rows + int(kept[:row].sum())
            if np.array_equal(counts[row], above[row]):
                if _is_total(counts[row], rows, _row(cells, row)):
                    return row
            elif rows >= MIN_ROWS and _says_only_total(_row(cells, row)):  # also of rows that the report omits
                return row
        return len(counts)


def _is_total(counts: Array, rows: int, cells: list[bytes]) -> bool:
    """Whether it is more than chance that a row has the sums of so many others."""
    clicks, impressions = counts
    if impressions <= rows:
        return False
    if any(map(TOTAL_WORD.search, cells)) and rows >= 1:
        return True
    if NAMED_TOTAL.match(cells[0]) or (impressions >= MIN_IMPRESSIONS and any(map(BLANK.fullmatch, cells))):
        return rows >= 2
    return bool(rows >= MIN_ROWS and clicks >= MIN_ROWS)


def _says_only_total(cells: list[bytes]) -> bool:
    """Whether its only words are such as "Grand Total", and a cell is blank. A campaign may be called "Total"."""
    words = [cell for cell in cells if re.search(rb"[A-Za-z]", cell)]
    return len(words) == 1 and bool(NAMED_TOTAL.match(words[0])) and any(map(BLANK.fullmatch, cells))


def _without_group_heads(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Leave out subtotals that stand above their groups. Rows wait until the first group shows whether they do."""
    batches = filter(len, batches)
    if (first := next(batches, None)) is None:
        return
    waiting = [first]
    heads = 0 if first.counts is None else _leading_heads(cells_of(first))
    if heads:
        subtotal = SummaryRow(first[heads - 1 :])
        yield from subtotal.wait_for(batches, waiting)
    rows: Iterator[Batch] = itertools.chain(waiting, batches)
    if heads and subtotal.is_total:
        log.info("%s, line %d: totals above their rows are left out", first.source, first.lines[0])
        rows = map(SubtotalGroups(cells_of(first), heads).without_heads, rows)
    yield from rows


def _marks(cells: Cells, row: int) -> frozenset[int]:
    """The columns that the row may sum over."""
    own = enumerate(_row(cells, row))
    return frozenset(column for column, cell in own if BLANK.fullmatch(cell) or TOTAL_WORD.search(cell))


def _leading_heads(cells: Cells) -> int:
    """How many of the first rows may be totals, each of fewer columns than the one above it."""
    if _headings_in(_row(cells, 0)):  # `Totals` goes by those
        return 0
    row = 0
    while row + 1 < len(cells.starts) and _marks(cells, row) > _marks(cells, row + 1):
        row += 1
    return row


class SubtotalGroups:
    """Follows a log in which each group starts with its subtotal, and ends when its rows add up to that."""

    def __init__(self, cells: Cells, heads: int) -> None:
        self.columns = _marks(cells, heads - 1) - _marks(cells, heads)  # that every subtotal sums over
        self.remaining = 0.0  # impressions of the latest group
        self.above: frozenset[int] = frozenset()  # the marks of the row above, if that was a subtotal

    def without_heads(self, batch: Batch) -> Batch:
        if batch.counts is None:
            return batch
        cells, impressions = cells_of(batch), batch.counts[:, 1].tolist()
        kept = np.ones(len(batch), bool)
        for row, own in enumerate(impressions):
            marks = _marks(cells, row) if self.remaining <= 0 or self.above else frozenset()
            if self.columns <= marks and (marks < self.above or not self.above):
                kept[row], self.remaining, self.above = False, own, marks
            else:
                self.remaining, self.above = self.remaining - own, frozenset()
        return batch[kept]


def _without_summary(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Leave out a first row that is the total of those below it. Rows wait until their sums reach its counts."""
    batches = filter(len, batches)
    if (first := next(batches, None)) is None:
        return
    if first.counts is None:
        yield first
        yield from batches
        return
    summary, waiting = SummaryRow(first), [first]
    yield from summary.wait_for(batches, waiting)
    too_many = summary.is_total is None and summary.below.rows >= MOST_WAITING
    if left_out := bool(summary.is_total or (too_many and NAMED_TOTAL.match(summary.cells[0]))):
        log.info("%s, line %d: a row of totals is left out", first.source, first.lines[0])
        waiting[0] = first[1:]
    yield from filter(len, waiting)
    for batch in batches:
        summary.add(batch)
        yield batch
    if summary.is_total is not None and summary.is_total != left_out:
        raise DataError(
            f"{first.source}, line {first.lines[0]}: this row has more impressions than the next {MOST_WAITING:,} "
            "together, and may be their total. Export the report without its summary row, or in another order"
        )


class SummaryRow:
    """A log's first row, which may be the total of the rows below it."""

    def __init__(self, first: Batch) -> None:
        assert first.counts is not None
        self.counts, self.cells, self.below = first.counts[0], _row(cells_of(first), 0), Sums()
        self.is_total: bool | None = None if self.counts[1] > 2 else False  # None until those rows reach its counts
        self.add(first[1:])

    def wait_for(self, batches: Iterator[Batch], waiting: list[Batch]) -> Iterator[Batch]:
        """Add batches to `waiting` until they decide it. They are yielded only if the log ends with an error."""
        try:
            while self.is_total is None and self.below.rows < MOST_WAITING and (batch := next(batches, None)):
                self.add(batch)
                waiting.append(batch)
        except DataError:  # as at the end of a followed file
            yield from waiting
            raise

    def add(self, batch: Batch) -> None:
        if self.is_total is None and batch.counts is not None:
            reached = np.flatnonzero(self.below.counts[1] + batch.counts[:, 1].cumsum() >= self.counts[1])
            self.below.add(batch.counts[: reached[0] + 1 if len(reached) else None])
            if len(reached):
                equal = np.array_equal(self.below.counts, self.counts)
                self.is_total = equal and _is_total(self.counts, self.below.rows, self.cells)


def _without_counts(batch: Batch, counts: Array) -> Array:
    """A mask of the rows that count nothing, and are bad or mostly blank."""
    cells, found = cells_of(batch), (counts[:, 0] == 0) & (counts[:, 1] == 0)
    rows = np.flatnonzero(found & batch.valid())
    found[rows] = 2 * np.count_nonzero(cells.ends[rows] > cells.starts[rows], axis=1) <= len(cells.names)
    return found


def _row(cells: Cells, row: int) -> list[bytes]:
    return [cells.data[start:end].tobytes() for start, end in zip(cells.starts[row], cells.ends[row], strict=True)]


def _headings_in(total: list[bytes]) -> list[bytes]:
    return [found[0] for found in map(ANY_HEADING.match, total) if found]


def _rows_with(cells: Cells, heading: bytes) -> list[int]:
    """Those in which a cell starts so."""
    starts = cells.starts.ravel()
    found = np.flatnonzero(cells.data.take(starts) == heading[0])
    found = found[cells.ends.ravel()[found] - starts[found] >= len(heading)]
    for at, byte in enumerate(heading):
        found = found[cells.data[starts[found] + at] == byte]
    return (found // len(cells.names)).tolist()


def _is_sparse(cells: Cells, row: int) -> bool:
    """Whether, beside the heading, no more cells hold words than are blank. A campaign may be called "Total: Gym"."""
    return sum(bool(re.search(rb"[A-Za-z]", cell)) - (not cell.strip(b" -")) for cell in _row(cells, row)) <= 1
