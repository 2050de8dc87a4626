"""The metrics for each value of a column, or each pair of two columns' values.

A slice's cost is the log loss that is lost because its clicks, O, differ from those predicted, E, over N impressions:

    O ln(O / E) + (N - O) ln((N - O) / (N - E))
"""

from collections.abc import Sequence

import numpy as np

from onlinectr.analysis.evaluation.groups import REST, Groups, added_up, wilson
from onlinectr.analysis.evaluation.paired import PairedSums
from onlinectr.analysis.evaluation.slice_columns import SliceColumns, combined
from onlinectr.analysis.evaluation.slice_keys import FEW_VALUES
from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.keys import field_named
from onlinectr.model.scorecard import Metrics, constant_loss, count
from onlinectr.schema import Schema

LISTED = 200  # slices of a column; the others are given as one
LISTED_BY_TIME = 5000
BUSIEST = 50  # slices of a column under --follow


class Slices:
    """The slices of an entry of `--by`, over all the rows that are added."""

    def __init__(self, schema: Schema, name: str, first_rows: Sequence[Batch], time_format: str | None) -> None:
        self.schema = schema
        self.columns = SliceColumns(schema, name, first_rows, time_format, REST)
        self.groups = Groups()
        self.paired = None if first_rows[0].baselines is None else PairedSums(not schema.has_row_weights, REST)
        self.arrivals = 0  # the number of slices, until one is evicted

    def add(self, batch: Batch, probabilities: Array) -> None:
        keys = self.columns.keys(batch)
        arrivals, places = self.groups.add(combined(keys), probabilities, batch.labels, batch.weights)
        if self.paired:
            self.paired.add(batch, probabilities, places, arrivals)
        self.arrivals += len(arrivals)
        self.columns.remember(batch, keys, arrivals, places[arrivals])

    def summary(self, base_rate: float) -> list[Metrics]:
        """In time order if they are by time, and otherwise the costliest first."""
        table = SliceTable(self.schema, self.groups, base_rate)
        by_time = bool(self.columns.periods)
        listed = np.argsort(-table.costs, kind="stable")[: LISTED_BY_TIME if by_time else LISTED]
        if by_time:
            listed = listed[self.columns.time_order(table.places[listed])]
        slices = []
        for at, place in zip(listed, table.places[listed], strict=True):
            entry = self.columns.describe(place) | table.entry(at)
            if by_time:
                entry["by_time"] = True
            if self.paired:
                entry["baseline"] = self.paired.metrics(base_rate, place)
            slices.append(entry)
        return slices + table.others(listed)


class RecentSlices:
    """The slices of an entry of `--by`, over the last `size` rows. Each of those has a place in a ring."""

    def __init__(
        self, schema: Schema, name: str, first_rows: Sequence[Batch], time_format: str | None, size: int
    ) -> None:
        self.schema = schema
        self.columns = SliceColumns(schema, name, first_rows, time_format, size)
        self.probabilities, self.labels, self.weights = np.zeros((3, size), np.float32)
        self.size = size
        self.seen = 0

    def add(self, batch: Batch, probabilities: Array) -> None:
        rows = slice(max(len(batch) - self.size, 0), len(batch))
        places = ((self.seen + np.arange(rows.start, rows.stop)) % self.size).astype(np.uint32)
        self.columns.remember(batch, self.columns.keys(batch), rows, places)
        self.probabilities[places] = probabilities[rows]
        self.labels[places] = batch.labels[rows]
        self.weights[places] = batch.weights[rows]
        self.seen += len(batch)

    def summary(self, base_rate: float) -> list[Metrics]:
        """The busiest slices: in time order if they are by time, and otherwise the busiest first."""
        filled = slice(self.seen)
        keys = combined([part.keys[filled] for part in self.columns.parts])
        groups = Groups()
        arrivals, places = groups.add(keys, self.probabilities[filled], self.labels[filled], self.weights[filled])
        examples = np.zeros(REST, np.int64)  # for each of the groups' places, a place of the ring in that slice
        examples[places[arrivals]] = arrivals
        table = SliceTable(self.schema, groups, base_rate)
        listed = np.argsort(-table.sums["weight"], kind="stable")[:BUSIEST]
        if self.columns.periods:
            listed = listed[self.columns.time_order(examples[table.places[listed]])]
        slices = [self.columns.describe(examples[table.places[at]]) | table.entry(at) for at in listed]
        return slices + table.others(listed)


class SliceTable:
    """The metrics of each of some groups, by its index in `places`."""

    def __init__(self, schema: Schema, groups: Groups, base_rate: float) -> None:
        self.schema = schema
        self.groups = groups
        self.base_rate = base_rate
        self.places, _, self.sums = groups.totals()
        weight = self.sums["weight"].sum() + groups.sums[REST]["weight"]
        self.costs = costs(self.sums) / (weight or 1)

    def entry(self, at: int) -> Metrics:
        partial = self.groups.ranks[self.places[at]] > self.sums[at]["rows"]
        return self.metrics(self.sums[at]) | {"cost": float(self.costs[at]), "partial": bool(partial)}

    def others(self, listed: Array) -> list[Metrics]:
        """An entry whose value is None, for any rows that are in none of the listed slices."""
        sums = added_up(np.append(np.delete(self.sums, listed), self.groups.sums[REST]))
        return [{"value": None} | self.metrics(sums) | {"cost": None, "partial": False}] if sums["rows"] else []

    def metrics(self, sums: np.void) -> Metrics:
        weight, clicks, predicted, loss = (float(sums[name]) for name in ("weight", "clicks", "predicted", "loss"))
        metrics: Metrics = {"rows": int(sums["rows"]), "clicks": count(clicks), "expected_clicks": predicted}
        if not weight:
            return metrics | dict.fromkeys(["logloss", "ne", "calibration", "calibration_interval"])
        # A heavy row is one piece of evidence, unless its weight counts impressions.
        trials = weight if self.schema.impressions else weight * float(sums["error"] / sums["spread"])
        low, high = wilson(min(clicks / weight, 1), trials)
        baseline = constant_loss(self.base_rate, clicks, weight)
        return metrics | {
            "logloss": loss / weight,
            "ne": baseline and loss / weight / baseline,
            "calibration": predicted / clicks if clicks else None,
            "calibration_interval": [predicted / weight / high, predicted / weight / low if low > 0 else None],
        }


def costs(sums: Array) -> Array:
    observed = np.array([sums["clicks"], sums["weight"] - sums["clicks"]])
    expected = np.array([sums["predicted"], sums["weight"] - sums["predicted"]])
    return (observed * np.log(observed.clip(1e-300) / expected.clip(1e-300))).sum(axis=0).clip(0)


def informative_columns(schema: Schema, hashes: Array) -> list[str]:
    """The columns with few values, those of highest entropy in these rows first."""
    entropies = {}
    for field, own in zip(schema.fields, hashes.T, strict=True):
        _, counts = np.unique(own, return_counts=True)
        if field.kind != "hour" and 1 < len(counts) <= min(FEW_VALUES, len(hashes) / 5):
            title = schema.title(field.column) + "#bin" * (field != field_named(schema, field.column))
            entropies[field.column] = -(counts * np.log(counts / len(hashes))).sum(), title
    return [title for _, title in sorted(entropies.values(), reverse=True)]
