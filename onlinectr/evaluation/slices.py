"""The metrics for each value of a column.

A slice's cost is the log loss that is lost because its clicks, O, differ from those predicted, E, over N impressions:

    O ln(O / E) + (N - O) ln((N - O) / (N - E))
"""

import numpy as np

from onlinectr.batch import Array, Batch, cells_of
from onlinectr.columns.keys import ValueKeys, field_named
from onlinectr.errors import DataError, UsageError
from onlinectr.evaluation.groups import (
    AHEAD,
    CLICKS,
    ERROR,
    LOSS,
    PREDICTED,
    REST,
    ROWS,
    SPREAD,
    WEIGHT,
    Groups,
    wilson,
)
from onlinectr.evaluation.metrics import Metrics, constant_loss, count
from onlinectr.native.bytes import word_at
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.schema import Schema, normalise
from onlinectr.wording import listed, quoted

LISTED = 200  # slices of a column; the others are given as one
TEXT_BYTES = 128  # of a value's name
FEW_VALUES = 40


@kernel
def keep_texts(data: Array, starts: Array, ends: Array, places: Array, texts: Array, sizes: Array) -> None:
    for i, place in enumerate(places):
        prefetch(data, starts[min(i + AHEAD, len(places) - 1)])
        sizes[place] = ends[i] - starts[i]
        for word in range(min(ends[i] - starts[i] + 7, TEXT_BYTES) // 8):
            texts[word, place] = word_at(data, starts[i] + 8 * word)


def costs(sums: Array) -> Array:
    observed, expected = (np.array([sums[:, own], sums[:, WEIGHT] - sums[:, own]]) for own in (CLICKS, PREDICTED))
    return (observed * np.log(observed.clip(1e-300) / expected.clip(1e-300))).sum(axis=0).clip(0)


class Slices:
    def __init__(self, schema: Schema, title: str) -> None:
        self.schema = schema
        self.title = schema.titles.get(normalise(title), title)
        self.values = ValueKeys(schema, field_named(schema, normalise(title)))
        self.column = self.values.field.column
        if self.column.endswith("#bin") and (plain := self.column.removesuffix("#bin")) in schema.columns:
            raise UsageError(f"--by {title}: {quoted(schema.title(plain))} is not numeric, so it has no bins")
        self.groups = Groups()
        self.texts = np.zeros((TEXT_BYTES // 8, REST), np.uint64)  # word by word, so short names lie close
        self.sizes = np.zeros(REST, np.int32)

    def check(self, batch: Batch) -> None:
        if self.column not in (cells := cells_of(batch)).names:
            raise DataError(
                f"{batch.source} has no column {quoted(self.title)} for --by. Its columns are {listed(cells.titles)}"
            )

    def add(self, batch: Batch, probabilities: Array) -> None:
        self.check(batch)
        rows, places = self.groups.add(self.values.keys(batch), batch, probabilities)
        if len(rows):
            cells = cells_of(batch)
            starts, ends = (edges[:, cells.names.index(self.column)][rows] for edges in (cells.starts, cells.ends))
            keep_texts(cells.data, starts, ends, places[rows], self.texts, self.sizes)

    def summary(self, base_rate: float) -> list[Metrics]:
        """The costliest slices first. A last one, whose value is None, holds any rows that are in none of them."""
        places, keys, sums = self.groups.totals()
        cost = costs(sums) / (sums[:, WEIGHT].sum() + self.groups.sums[REST, WEIGHT] or 1)
        order = np.argsort(-cost, kind="stable")
        slices = [
            {"value": self.values.name(int(keys[at]), self.text(places[at]))}
            | self.metrics(sums[at], base_rate)
            | {"cost": float(cost[at]), "partial": bool(self.groups.ranks[places[at]] > sums[at, ROWS])}
            for at in order[:LISTED]
        ]
        if (rest := self.groups.sums[REST] + sums[order[LISTED:]].sum(axis=0))[ROWS]:
            slices.append({"value": None} | self.metrics(rest, base_rate) | {"cost": None, "partial": False})
        return slices

    def text(self, place: int) -> bytes:
        return self.texts[:, place].tobytes()[: self.sizes[place]] + b"..." * int(self.sizes[place] > TEXT_BYTES)

    def metrics(self, sums: Array, base_rate: float) -> Metrics:
        rows, weight, clicks, predicted, loss = sums[[ROWS, WEIGHT, CLICKS, PREDICTED, LOSS]].tolist()
        metrics: Metrics = {"rows": int(rows), "clicks": count(clicks), "expected_clicks": predicted}
        if not weight:
            return metrics | dict.fromkeys(["logloss", "ne", "calibration", "calibration_interval"])
        # A heavy row is one piece of evidence, unless its weight counts impressions.
        trials = weight if self.schema.impressions else weight * float(sums[ERROR] / sums[SPREAD])
        low, high = wilson(min(clicks / weight, 1), trials)
        baseline = constant_loss(base_rate, clicks, weight)
        return metrics | {
            "logloss": loss / weight,
            "ne": baseline and loss / weight / baseline,
            "calibration": predicted / clicks if clicks else None,
            "calibration_interval": [predicted / weight / high, predicted / weight / low if low > 0 else None],
        }


def informative_columns(schema: Schema, hashes: Array, most: int) -> list[str]:
    """The low-cardinality columns with the highest entropy in these rows."""
    entropies = {}
    for field, own in zip(schema.fields, hashes.T, strict=True):
        _, counts = np.unique(own, return_counts=True)
        if field.kind != "hour" and 1 < len(counts) <= min(FEW_VALUES, len(hashes) / 5):
            title = schema.title(field.column) + "#bin" * (field != field_named(schema, field.column))
            entropies[field.column] = -(counts * np.log(counts / len(hashes))).sum(), title
    return [title for _, title in sorted(entropies.values(), reverse=True)[:most]]
