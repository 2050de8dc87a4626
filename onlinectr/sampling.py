"""An even sample of a log of unknown length, as one batch with its cells.

Row n draws u = frac(n / phi), and is in the sample of N rows if u < most / N. Those draws fill the unit interval evenly
and have no period that a log could share.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch, Cells, Lists, cells_of
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import U64, kernel

CELL_BYTES = 1024  # that are kept of a cell, to name its features by
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def sample_of(batches: Iterable[Batch], columns: Sequence[str], most: int) -> Batch | None:
    """About `most` rows, or all where there are no more. Only the cells of `columns` are kept."""
    pieces: list[Batch] = []
    draws, seen = np.empty(0), 0
    for batch in filter(len, batches):
        own = np.arange(seen, seen + len(batch), dtype=np.uint64) * GOLDEN / 2.0**64
        seen += len(batch)
        if len(rows := np.flatnonzero(own * seen <= most)):
            pieces.append(compact(batch[rows], columns))
            draws = np.append(draws, own[rows])
        if len(draws) > 1.5 * most:
            pieces, draws = [compact(joined(pieces)[draws * seen <= most], columns)], draws[draws * seen <= most]
    return joined(pieces)[draws * seen <= most] if pieces else None


def compact(batch: Batch, columns: Sequence[str]) -> Batch:
    return replace(batch, cells=packed(cells_of(batch), columns, CELL_BYTES))


def joined(pieces: Sequence[Batch]) -> Batch:
    """Compact batches as one."""
    names = ("lines", "hashes", "numbers", "labels", "weights", "times")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in names}
    cells, lists = [cells_of(piece) for piece in pieces], [piece.lists for piece in pieces if piece.lists]
    texts = [own.data for own in cells]
    starts, ends = (shifted([getattr(own, edge) for own in cells], texts) for edge in ("starts", "ends"))
    whole = replace(pieces[0], **arrays, cells=replace(cells[0], data=np.concatenate(texts), starts=starts, ends=ends))
    if not lists:
        return whole
    hashes = [own.hashes for own in lists]
    starts = np.append(0, shifted([own.starts[1:] for own in lists], hashes))
    return replace(whole, lists=Lists(starts, np.concatenate(hashes), np.concatenate([own.columns for own in lists])))


def shifted(indices: Sequence[Array], arrays: Sequence[Array]) -> Array:
    """Indices into each of some arrays, as indices into all of them end to end."""
    befores = np.cumsum([0, *map(len, arrays)]).tolist()
    return np.concatenate([own + before for own, before in zip(indices, befores, strict=False)])


def packed(cells: Cells, columns: Sequence[str], longest: int = 2**31 - 1) -> Cells:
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
