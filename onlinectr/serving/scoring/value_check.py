"""Refuses a request whose values a model would misread, and so score as unseen or missing without a sign of it."""

from typing import Any

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import DataError
from onlinectr.logs.encoding.sparse_cells import value_at
from onlinectr.logs.encoding.values import INVALID, trim
from onlinectr.logs.formats.jsonvalues import BRACKET, COLON, QUOTE, SPACE
from onlinectr.logs.formats.jsonwalk import N
from onlinectr.native.bytes import byte_at
from onlinectr.native.jit import I64, inline, kernel
from onlinectr.native.replay import bound
from onlinectr.native.scanning import find
from onlinectr.schema import Schema
from onlinectr.serving.scoring.requests import Request, row_name
from onlinectr.support.wording import listed

COLUMN = np.dtype(
    [
        ("feature", "?"),
        ("single", "?"),  # it takes one value, and no list
        ("leaf", "?"),  # it takes no object, other than one whose keys are all columns
        ("sparse", "?"),  # it takes features as text, or a list of names
        ("named", "?"),  # it takes a namespace's one feature, by name
    ]
)
FITS, NO_FEATURE, LIST, OBJECT, VALUED_ITEM, NOT_A_NAME = range(6)
MESSAGES = {
    LIST: "takes one value, not a list. If the log's cells are such text, send it as a string",
    OBJECT: "takes a value, not an object",
    VALUED_ITEM: 'takes a list of plain names. Send features with values as one string, such as "age:0.3 cars"',
    NOT_A_NAME: "takes one feature's name, without a value",
}


class ValueCheck:
    def __init__(self, request: Request, schema: Schema) -> None:
        names = schema.columns
        self.schema = schema
        columns = np.zeros(len(names), COLUMN)
        for column, name in zip(columns, names, strict=True):
            if name in schema.features:
                column["feature"] = True
                column["single"] = name not in schema.multi
                column["sparse"] = name in schema.sparse
                column["leaf"] = column["sparse"] or not any(other.startswith(f"{name}.") for other in names)
                column["named"] = bool(schema.sparse) and name in schema.categorical and name not in schema.text
        self.find_fault = bound(find_fault, *request.arrays, columns)

    def __call__(self) -> None:
        """Check the request that has just been read."""
        fault, row, column = self.find_fault()
        if fault == NO_FEATURE:
            titles = listed(map(self.schema.title, self.schema.features))
            raise DataError(f"the request has none of the keys {titles}, which the model needs")
        if fault != FITS:
            raise DataError(f"{row_name(row)}: {self.schema.title(self.schema.columns[column])} {MESSAGES[fault]}")


@kernel
def find_fault(data: Array, values: Array, rows: Array, states: Array, columns: Array) -> tuple[int, int, int]:
    """The first fault, with its row and its column."""
    any_value = any_feature = False
    for r in range(1 + states[0].count):
        for value in values[rows[r].first : rows[r].last]:
            filled = byte_at(data, value.start) != N
            any_value |= filled
            if value.column >= 0:
                any_feature |= columns[value.column].feature
                fault = _fault_of(data, I64(value.start), I64(value.end), columns[value.column])
                if fault != FITS:
                    return fault, r, I64(value.column)
            elif filled and value.within >= 0 and columns[value.within].leaf:
                return OBJECT, r, I64(value.within)
    return NO_FEATURE if any_value and not any_feature else FITS, 0, 0


@inline
def _fault_of(data: Array, start: int, end: int, column: Any) -> int:
    first = byte_at(data, start)
    if first == BRACKET and column.single:
        return LIST
    if first == BRACKET and column.sparse and _has_value(data, start, end):
        return VALUED_ITEM
    if column.named and first == QUOTE:
        start, end = trim(data, start + 1, end - 1)
        if find(data, start, end, (SPACE,)) < end or _has_value(data, start, end):
            return NOT_A_NAME
    return FITS


@inline
def _has_value(data: Array, at: int, end: int) -> bool:
    """Whether the text holds a feature of the form name:number."""
    at = find(data, at, end, (COLON,))
    while at < end:
        stop = find(data, at, end, (QUOTE, SPACE))
        if value_at(data, at + 1, stop) != INVALID:
            return True
        at = find(data, stop, end, (COLON,))
    return False
