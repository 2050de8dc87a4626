"""The 64-bit key by which a join matches the rows of its two logs."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch, Fault
from onlinectr.errors import DataError
from onlinectr.logs.encoding.values import POINT, hash_value, trim
from onlinectr.native.jit import U32, U64, kernel
from onlinectr.schema import NORMALISATION
from onlinectr.support.wording import quoted
from onlinectr.training.join.journal import Waiting


@kernel
def hash_keys(data: Array, starts: Array, ends: Array, column: int, keys: Array) -> None:
    """Each cell, tidied as a category is. Only an empty one gives 0."""
    for row in range(len(keys)):
        start, end = trim(data, np.int64(starts[row, column]), np.int64(ends[row, column]))
        high = hash_value(data, start, end, U32(1), POINT, NORMALISATION)
        low = hash_value(data, start, end, U32(0x9E3779B9), POINT, NORMALISATION)
        keys[row] = U64(high) << U64(32) | U64(low) | U64(1) if start < end else U64(0)


def keyed(batch: Batch, key: str) -> Waiting:
    """The rows with their keys. One without a key or a time is bad."""
    keys, cells = np.zeros(len(batch), U64), batch.cells
    if cells:
        if key not in cells.names:
            raise DataError(f"{batch.source} has no column {quoted(key)} for --join-on")
        hash_keys(cells.data, cells.starts, cells.ends, cells.names.index(key), keys)
    faults = dict(batch.faults)
    for row in np.flatnonzero(((keys == 0) | np.isnan(batch.times)) & batch.valid()).tolist():
        text = b",".join(cells.cell(row, name) for name in cells.names) if cells else b""
        faults[row] = Fault(int(batch.lines[row]), f"{'its time' if keys[row] else key} is empty", text)
    keys[list(faults)] = 0
    return replace(batch, faults=faults), keys
