"""Parses a request once for several models, and hands each the values of its own columns."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.formats.jsonwalk import GATHERED, IN_LIST, hash_key
from onlinectr.logs.formats.keytable import key_table
from onlinectr.native.jit import kernel
from onlinectr.native.replay import bound
from onlinectr.schema import Schema
from onlinectr.serving.scoring.requests import Request

ReadRequest = Callable[[bytes], None]  # fills a model's own `Request`
COLUMN = np.dtype([("own", "i2"), ("gathered", "?")])  # what a shared column is to one model; `own` is -1 if nothing


class SharedParser:
    """`request` is parsed for the columns of all the schemas."""

    def __init__(self, schemas: Sequence[Schema]) -> None:
        self.names = sorted({name for schema in schemas for name in schema.columns})
        numbers = {name: number for number, name in enumerate(self.names)}
        titles = [(schema.title(name), numbers[name]) for schema in schemas for name in schema.columns]
        keys = [(key, number, 0) for key, number in (*numbers.items(), *titles)]
        self.request = Request(key_table(keys, hash_key))

    def reader_for(self, own: Request, schema: Schema) -> ReadRequest:
        """What fills a model's request, once `request` has been read from the same body."""
        numbers = {name: number for number, name in enumerate(schema.columns)}
        foreign = tuple(f"{name}." for name in self.names if name not in numbers)
        if any(name.startswith(foreign) for name in numbers):
            return own.read  # a list that this model looks into is one value to another
        columns = [(numbers.get(name, -1), name in schema.multi) for name in self.names]
        columns.append((-1, False))  # for column -1, an unknown key
        copy = bound(copy_values, self.request.arrays, np.array(columns, COLUMN), own.arrays)
        return functools.partial(copy_request, self.request, own, copy)


def copy_request(shared: Request, own: Request, copy: Callable[[], None], body: bytes) -> None:
    """Each model needs its own text, since encoding writes to it."""
    size = shared.state.free
    own.text[:size] = shared.text[:size]
    copy()


@kernel
def copy_values(shared: tuple, columns: Array, own: tuple) -> None:
    _, values, rows, states = shared
    _, own_values, own_rows, own_states = own
    own_states[0] = states[0]
    for r in range(states[0].count + 2):
        own_rows[r] = rows[r]
    for r in range(states[0].count + 1):
        for at in range(rows[r].first, rows[r].last):
            own_values[at] = values[at]
            value = own_values[at]
            if value.flags & IN_LIST and columns[value.column].gathered:
                value.flags |= GATHERED
            value.column = columns[value.column].own
            value.within = columns[value.within].own
