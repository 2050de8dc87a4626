"""The metrics for each value of a column.

A slice's cost is the log loss that is lost because its clicks, O, differ from those predicted, E, over N impressions:

    O ln(O / E) + (N - O) ln((N - O) / (N - E))
"""

from collections.abc import Sequence

import numpy as np

from onlinectr.analysis.evaluation.groups import (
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
from onlinectr.analysis.evaluation.paired import PairedSums
from onlinectr.analysis.evaluation.slice_keys import FEW_VALUES, column_and_kind, slice_keys
from onlinectr.batch import Array, Batch, cells_of
from onlinectr.errors import DataError
from onlinectr.logs.columns.keys import field_named
from onlinectr.model.scorecard import Metrics, constant_loss, count
from onlinectr.native.bytes import word_at
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.schema import Schema, normalise
from onlinectr.support.wording import listed, quoted

LISTED = 200  # slices of a column; the others are given as one
TEXT_BYTES = 128  # of a value's name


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
    """One column's slices. `name` is as for `--by`, and the `first_rows` decide how a column without a role is read."""

    def __init__(self, schema: Schema, name: str, first_rows: Sequence[Batch], time_format: str | None = None) -> None:
        self.schema = schema
        self.title = schema.titles.get(normalise(name), name)
        self.column, kind = column_and_kind(normalise(name), cells_of(first_rows[0]).names)
        for batch in first_rows:
            self.check(batch)
        self.values = slice_keys(schema, self.column, kind, first_rows, time_format)
        self.groups = Groups()
        self.paired = None if first_rows[0].baselines is None else PairedSums(not schema.weight, REST)
        self.texts = np.zeros((TEXT_BYTES // 8, REST), np.uint64)  # word by word, so short names lie close
        self.sizes = np.zeros(REST, np.int32)
        self.arrivals = 0  # the number of slices, until one is evicted

    def check(self, batch: Batch) -> None:
        if self.column not in (cells := cells_of(batch)).names:
            raise DataError(
                f"{batch.source} has no column {quoted(self.title)} for --by. Its columns are {listed(cells.titles)}"
            )

    def add(self, batch: Batch, probabilities: Array) -> None:
        self.check(batch)
        rows, places = self.groups.add(self.values.keys(batch), batch, probabilities)
        if self.paired:
            self.paired.add(batch, probabilities, places, rows)
        if len(rows):
            self.arrivals += len(rows)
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
            | ({"baseline": self.paired.metrics(base_rate, places[at])} if self.paired else {})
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


def informative_columns(schema: Schema, hashes: Array) -> list[str]:
    """The columns with few values, those of highest entropy in these rows first."""
    entropies = {}
    for field, own in zip(schema.fields, hashes.T, strict=True):
        _, counts = np.unique(own, return_counts=True)
        if field.kind != "hour" and 1 < len(counts) <= min(FEW_VALUES, len(hashes) / 5):
            title = schema.title(field.column) + "#bin" * (field != field_named(schema, field.column))
            entropies[field.column] = -(counts * np.log(counts / len(hashes))).sum(), title
    return [title for _, title in sorted(entropies.values(), reverse=True)]
