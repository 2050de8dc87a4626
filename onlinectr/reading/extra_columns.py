"""The columns of `--serve-as`, `--baseline` and `--group`. They are handled as cells, so every format has them."""

from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array, Cells
from onlinectr.encoding.one_column import keys_in, numbers_in
from onlinectr.native.bytes import PADDING
from onlinectr.wording import quoted

LEAST = float(np.finfo(float).eps)  # a baseline is kept this far from 0 and 1, as in scikit-learn's log loss


def with_defaults(cells: Cells, defaults: Mapping[str, str]) -> Cells:
    """The cells, with a default wherever its column has no value. Columns that are absent are added at the end."""
    added = tuple(name for name in defaults if name not in cells.names)
    names, empty = cells.names + added, np.zeros((len(cells.starts), len(added)), np.int32)
    starts, ends = np.hstack([cells.starts, empty]), np.hstack([cells.ends, empty])
    text, at = b"", len(cells.data)
    for name, value in defaults.items():
        rows, column = slice(None) if name in added else keys_in(cells, name) == 0, names.index(name)
        starts[rows, column] = at + len(text)
        text += value.encode()
        ends[rows, column] = at + len(text)
    data = np.concatenate([cells.data, np.frombuffer(text + bytes(PADDING), np.uint8)])
    return Cells(names, cells.titles + added, data, starts, ends)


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
