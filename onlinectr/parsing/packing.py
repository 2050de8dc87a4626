"""Copies some columns' cells, so that they no longer hold on to the block of text that they came in."""

from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array, Cells
from onlinectr.native.bytes import PADDING
from onlinectr.native.integers import U64
from onlinectr.native.jit import kernel
from onlinectr.parsing.limits import ROW_BYTES


def packed(cells: Cells, columns: Sequence[str], longest: int = ROW_BYTES) -> Cells:
    """Each cell is cut to `longest` bytes."""
    at = [cells.names.index(column) for column in columns]
    sizes = np.minimum(cells.ends[:, at] - cells.starts[:, at], longest)
    ends = sizes.cumsum(dtype=np.int32).reshape(sizes.shape)
    text = np.zeros(ends.max(initial=0) + PADDING, np.uint8)
    copy_cells(cells.data, cells.starts[:, at].ravel(), sizes.ravel(), text)
    return Cells(tuple(columns), tuple(cells.titles[index] for index in at), text, ends - sizes, ends)


@kernel
def copy_cells(data: Array, starts: Array, sizes: Array, out: Array) -> None:
    at = 0
    for cell, start in enumerate(starts):
        for index in range(sizes[cell]):
            out[U64(at + index)] = data[U64(start + index)]
        at += sizes[cell]
