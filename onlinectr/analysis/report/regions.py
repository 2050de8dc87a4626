"""A model's probability over the plane of its two numeric columns."""

from dataclasses import replace

import numpy as np

from onlinectr.analysis.report.page_content import Regions
from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.keys import bins
from onlinectr.logs.hashing import hash_of
from onlinectr.model.model import Model
from onlinectr.schema import Field

STEPS = 72
POINTS = 400


class Plane:
    """Collects points for the decision regions: the first held-out rows, or else the first training rows."""

    def __init__(self) -> None:
        self.kept: dict[str, list[Batch]] = {}

    def add(self, part: str, rows: Batch) -> None:
        wanted = POINTS - sum(map(len, self.kept.get(part, [])))
        if len(rows) and wanted:
            self.kept.setdefault(part, []).append(replace(rows, cells=None)[np.arange(min(wanted, len(rows)))])

    def regions(self, model: Model) -> Regions | None:
        schema, kept = model.schema, [*self.kept.values()][-1]
        points = np.concatenate([rows.numbers for rows in kept])
        known = ~np.isnan(points).any(axis=1)
        if not known.any():
            return None
        low, high = np.quantile(points[known].clip(-1e100, 1e100), [0.005, 0.995], axis=0)
        margin = np.where(high > low, (high - low) * 0.04, 1 + abs(low) * 0.04)
        axes = np.linspace(low - margin, high + margin, STEPS).T
        steps = np.indices((STEPS, STEPS)).reshape(2, -1)[::-1]
        # The learners have seen only integers in some columns, so the bins between those are untrained.
        values = np.where((points[known] % 1 == 0).all(axis=0)[:, None], axes.round(), axes)
        modes = [mode(field) for field in np.concatenate([rows.hashes for rows in kept]).T]
        hashes = np.tile(np.array(modes, np.uint32), (STEPS**2, 1))
        for at, field in enumerate(schema.fields):
            if field.column in schema.numeric:
                axis = schema.numeric.index(field.column)
                hashes[:, at] = hashes_along(field, schema.shift(field.column), values[axis])[steps[axis]]
        numbers = np.column_stack([values[0, steps[0]], values[1, steps[1]]])
        grid = replace(kept[0][np.zeros(STEPS**2, int)], hashes=hashes, numbers=numbers)
        first, second = map(schema.title, schema.numeric)
        return Regions(
            (first, second),
            axes,
            model.predict(grid).probabilities.reshape(STEPS, STEPS),
            points[known],
            np.concatenate([rows.labels for rows in kept])[known] > 0,
            len(schema.features) == 2,
        )


def mode(hashes: Array) -> int:
    values, counts = np.unique(hashes, return_counts=True)
    return values[counts.argmax()]


def hashes_along(field: Field, shift: int, numbers: Array) -> Array:
    binned = field.kind == "bin"
    codes = bins(numbers[:, None].copy(), 0, shift).tolist() if binned else [b"%.15g" % x for x in numbers + 0.0]
    return np.array([hash_of(field.name, code) for code in codes], np.uint32)
