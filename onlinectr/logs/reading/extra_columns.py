"""The columns of `--serve-as`, `--baseline` and `--group`. They are handled as cells, so every format has them."""

from collections.abc import Mapping, Sequence

import numpy as np

from onlinectr.batch import Array, Cells
from onlinectr.logs.encoding.one_column import keys_in, numbers_in
from onlinectr.logs.encoding.values import trim
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import I64, kernel
from onlinectr.support.wording import quoted

LEAST = float(np.finfo(float).eps)  # a baseline is kept this far from 0 and 1, as in scikit-learn's log loss


def with_defaults(cells: Cells, defaults: Mapping[str, str]) -> Cells:
    """The cells, with a default wherever its column has no value. Columns that are absent are added at the end."""
    added = tuple(name for name in defaults if name not in cells.names)
    names, empty = cells.names + added, np.zeros((len(cells.starts), len(added)), np.int32)
    starts, ends = np.hstack([cells.starts, empty]), np.hstack([cells.ends, empty])
    text, table = default_cells(names, defaults, len(cells.data))
    data = np.concatenate([cells.data, np.frombuffer(text + bytes(PADDING), np.uint8)])
    fill_defaults(data, starts, ends, table)
    return Cells(names, cells.titles + added, data, starts, ends)


def default_cells(names: Sequence[str], defaults: Mapping[str, str], at: int) -> tuple[bytes, Array]:
    """The defaults' text, and each one's column and bounds if that text is put at `at`."""
    texts = [value.encode() for value in defaults.values()]
    bounds = np.cumsum([at, *map(len, texts)])
    return b"".join(texts), np.array([list(map(names.index, defaults)), bounds[:-1], bounds[1:]], np.int64)


@kernel
def fill_defaults(data: Array, starts: Array, ends: Array, table: Array) -> None:
    for at in range(table.shape[1]):
        column = table[0, at]
        for row in range(len(starts)):
            start, end = trim(data, I64(starts[row, column]), I64(ends[row, column]))
            if start >= end:
                starts[row, column], ends[row, column] = table[1, at], table[2, at]


def baselines_in(cells: Cells, column: str, point: int, named: bool) -> tuple[Array, dict[int, str]]:
    """Each row's baseline, or NaN where it has none, and the error of each row where it is no probability."""
    numbers, title = numbers_in(cells, column, point, named), cells.titles[cells.names.index(column)]
    bad = (numbers < 0) | (numbers > 1)
    if (missing := np.isnan(numbers)).any():
        bad |= missing & (keys_in(cells, column) != 0)  # an infinity, which is parsed as missing
    errors = {
        row: f"{title}: {quoted(cells.cell(row, column))} is not a probability from 0 to 1, as --baseline needs"
        for row in np.flatnonzero(bad).tolist()
    }
    return numbers.clip(LEAST, 1 - LEAST), errors
