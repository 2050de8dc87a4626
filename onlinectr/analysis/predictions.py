"""Predictions as CSV: a header, then one line for each data row, in order."""

import csv
import io
from typing import BinaryIO

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.native.jit import inline, kernel
from onlinectr.schema import Schema

DECIMALS = 9
SCALE = 10**DECIMALS
NUMBER_BYTES = 2 * DECIMALS + 3
COMMA, QUOTE, NEWLINE, RETURN, POINT, ZERO = b',"\n\r.0'
TRIPLES = np.frombuffer(b"".join(b"%03d" % number for number in range(1000)), np.uint8).reshape(1000, 3)

Ids = tuple[Array, Array, Array]  # bytes, and where each row's id starts and ends in them


@inline
def put_id(out: Array, at: int, cell: Array) -> int:
    special = False
    for i in range(len(cell)):
        byte = cell[i]
        out[np.uint64(at + i)] = byte
        special |= (byte == COMMA) | (byte == QUOTE) | (byte == NEWLINE) | (byte == RETURN)
    if not special:
        return at + len(cell)
    out[at] = QUOTE
    for byte in cell:
        out[at + 1] = out[at + 2] = byte  # the second copy stays only for a quote
        at += 2 if byte == QUOTE else 1
    out[at + 1] = QUOTE
    return at + 2


@inline
def put_number(out: Array, at: int, value: float) -> int:
    """Write in fixed point. The least value written is 1e-9, so a probability's logarithm is always finite."""
    whole, fraction = divmod(np.uint64(max(min(value, SCALE - 1) * SCALE + 0.5, 1)), np.uint64(SCALE))
    unit = np.uint64(1)
    while unit * np.uint64(10) <= whole:
        unit *= np.uint64(10)
    while unit > 1:
        out[at] = ZERO + np.int64(whole // unit)
        at, whole, unit = at + 1, whole % unit, unit // np.uint64(10)
    out[at], out[at + 1] = ZERO + np.int64(whole), POINT
    for group in range(3):
        fraction, last = divmod(fraction, np.uint64(1000))
        for digit in range(3):
            out[np.uint64(at + 8 - 3 * group + digit)] = TRIPLES[last, digit]
    return at + 2 + DECIMALS


@kernel
def put_lines(out: Array, data: Array, starts: Array, ends: Array, values: Array) -> int:
    """A line for each column of `values`, after the row's id if there are ids. NaN is an empty cell."""
    at = 0
    for row in range(values.shape[1]):
        line = at
        if len(starts):
            at = put_id(out, at, data[starts[row] : ends[row]])
            out[at] = COMMA
            at += 1
        for column in range(len(values)):
            if not np.isnan(values[column, row]):
                at = put_number(out, at, np.float64(values[column, row]))
            out[at] = COMMA
            at += 1
        if at == line + 1:  # CSV readers skip a blank line, and every later row would be off by one
            out[line] = out[line + 1] = QUOTE
            at += 2
        out[at - 1] = NEWLINE
    return at


def ids_of(batch: Batch, column: str | None) -> Ids | None:
    if not batch.cells or column not in batch.cells.names:
        return None
    at = batch.cells.names.index(column)
    return batch.cells.data, batch.cells.starts[:, at].copy(), batch.cells.ends[:, at].copy()


def lines(ids: Ids | None, values: Array) -> memoryview:
    """The text for `values`, float32 [columns, rows]."""
    data, starts, ends = ids or (np.empty(0, np.uint8), np.empty(0, np.int32), np.empty(0, np.int32))
    out = np.empty(2 * int((ends - starts).sum()) + values.shape[1] * 4 + values.size * NUMBER_BYTES, np.uint8)
    data = data.view()
    data.flags.writeable = False  # so that numba compiles one signature, wherever the bytes came from
    return out.data[: put_lines(out, data, starts, ends, values)]


class PredictionFile:
    """Writes predictions. The first batch decides if there is an id column; when appending, pass `with_ids`."""

    def __init__(
        self, file: BinaryIO, schema: Schema, more: tuple[str, ...] = (), with_ids: bool | None = None
    ) -> None:
        self.file = file
        self.schema = schema
        self.titles = (schema.title(schema.label), *more)
        self.with_ids = with_ids

    def write(self, ids: Ids | None, values: Array) -> None:
        self.begin(ids is not None)
        if self.with_ids and not ids:
            ids = np.empty(0, np.uint8), np.zeros(values.shape[1], np.int32), np.zeros(values.shape[1], np.int32)
        self.file.write(lines(ids if self.with_ids else None, values))
        self.file.flush()

    def begin(self, with_ids: bool) -> None:
        """Write the header, unless that has been done."""
        if self.with_ids is None:
            self.with_ids = with_ids
            text = io.StringIO()
            first = [self.schema.title(self.schema.id or "")] * with_ids
            csv.writer(text, lineterminator="\n").writerow([*first, *self.titles])
            self.file.write(text.getvalue().encode(errors="surrogateescape"))
