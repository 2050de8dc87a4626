"""`--weekday`: the day of the week of the time column."""

from typing import TYPE_CHECKING

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.hashing import hash_of
from onlinectr.model.features.transform import Describe, ModelField, Transform, time_column

if TYPE_CHECKING:
    from onlinectr.model.graph.graph_features import GraphFeatures

NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday", "")


def weekdays(times: Array) -> Array:
    """0 for Monday to 6 for Sunday, and 7 for a missing time. 1970 began on a Thursday."""
    return np.where(np.isnan(times), 7, (np.floor(np.nan_to_num(times) / 86400).astype(np.int64) + 3) % 7)


class Weekday(Transform):
    def prepare(self) -> list[ModelField]:
        if not self.options.weekday:
            return []
        field = self.field(time_column(self.schema, "--weekday"), "weekday")
        self.days = np.array([hash_of(field.name, day if day < 7 else b"") for day in range(8)], np.uint32)
        return [field]

    def hashes(self, batch: Batch, weights: Array) -> Array:
        return self.days[weekdays(batch.times)][:, None]

    def add_to_graph(self, features: "GraphFeatures") -> None:
        features.add(1, features.inputs.periods(self.fields[0].name, 86_400, 7, first=NAMES.index("Thursday")))

    def describer(self, i: int, rows: Batch) -> Describe:
        return lambda row, slot: NAMES[weekdays(rows.times[row])]
