"""A click rate of its own for each source that `--denoise` has flagged, such as a bot's address.

A row with such a value is predicted at that rate, or the highest of them if it has several. It updates the rate, and
teaches the learners nothing. So a bot that goes on clicking is predicted well, and distorts no other row's weights.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.hashing import hash_of, seed_of
from onlinectr.native.jit import I64, inline, kernel
from onlinectr.native.replay import Run, call
from onlinectr.schema import Schema

# `field` is the hash of the field's name, so that it outlasts a change of columns. Both hashes are whole numbers.
SOURCE = np.dtype([(name, np.float64) for name in ("field", "value", "clicks", "impressions")])
MEMORY = 2000.0  # impressions: a rate follows the latest, in case a bot stops and its address goes to someone else
PRIOR = 0.5  # a click and a non-click of this weight keep a rate strictly between 0 and 1


class SourceRates:
    """`sources` has a SOURCE for each. Those of a field that the schema lacks are left out."""

    def __init__(self, schema: Schema, sources: Array | None = None) -> None:
        sources = np.zeros(0, SOURCE) if sources is None else sources
        places = {seed_of(field.name): at for at, field in enumerate(schema.fields)}
        sources = sources[np.isin(sources["field"], list(places))]
        fields = np.array([places[name] for name in sources["field"].tolist()], np.int64)
        keys = fields << 32 | sources["value"].astype(np.int64)
        self.sources = sources[keys.argsort()]
        self.keys = np.sort(keys)  # of each source: its field's index, and then its value's hash
        self.fields = np.unique(fields)

    @classmethod
    def of(cls, schema: Schema, values: Iterable[tuple[int, int]]) -> "SourceRates":
        """From pairs of a field's index and a value's hash. A missing value has none: any request may lack a column."""
        named = [(schema.fields[field].name, value) for field, value in values]
        sources = [(seed_of(name), value, 0, 0) for name, value in named if value != hash_of(name, b"")]
        return cls(schema, np.array(sources, SOURCE))

    def __len__(self) -> int:
        return len(self.sources)

    def predict(self, batch: Batch, probabilities: Array, run: Run = call) -> None:
        """Replace the probabilities of the sources' rows."""
        run(score_rows, self.sources, self.keys, self.fields, batch.hashes, None, None, probabilities)

    def learn(self, batch: Batch, probabilities: Array, run: Run = call) -> None:
        """The same, and update a source's rate after each of its rows."""
        run(score_rows, self.sources, self.keys, self.fields, batch.hashes, batch.labels, batch.weights, probabilities)

    def without_weight(self, batch: Batch, run: Run = call) -> Batch:
        """The same rows, with a weight of 0 for the sources' ones."""
        weights = np.empty_like(batch.weights)
        run(clear_weights, self.keys, self.fields, batch.hashes, batch.weights, weights)
        return replace(batch, weights=weights)

    def matches(self, batch: Batch) -> Array:
        """A mask of the sources' rows."""
        keys = self.fields << 32 | batch.hashes[:, self.fields]
        return np.isin(keys, self.keys).sum(axis=1) > 0

    def export(self) -> list[dict[str, float]]:
        rates = (self.sources["clicks"] + PRIOR) / (self.sources["impressions"] + 2 * PRIOR)
        pairs = zip(self.keys.tolist(), rates.tolist(), strict=True)
        return [{"field": key >> 32, "hash": key & 0xFFFFFFFF, "probability": rate} for key, rate in pairs]


@inline
def find(keys: Array, field: int, value: int) -> int:
    """The index of a field's value among the sources, by binary search, or -1."""
    key = field << 32 | I64(value)
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else -1


@inline
def update(source: Array, clicks: float, impressions: float) -> None:
    source["clicks"] += clicks
    source["impressions"] += impressions
    kept = MEMORY / source["impressions"] if source["impressions"] > MEMORY else 1.0
    source["clicks"] *= kept
    source["impressions"] *= kept


@kernel
def score_rows(
    sources: Array, keys: Array, fields: Array, hashes: Array, labels: Array | None, weights: Array | None, out: Array
) -> None:
    for row in range(len(hashes)):
        highest = 0.0
        for field in fields:
            at = find(keys, field, hashes[row, field])
            if at >= 0:
                source = sources[at]
                highest = max(highest, (source["clicks"] + PRIOR) / (source["impressions"] + 2 * PRIOR))
                if labels is not None and weights is not None:
                    update(source, labels[row] * weights[row], weights[row])
        if highest > 0:
            out[row] = highest


@kernel
def clear_weights(keys: Array, fields: Array, hashes: Array, weights: Array, out: Array) -> None:
    for row in range(len(hashes)):
        out[row] = weights[row]
        for field in fields:
            if find(keys, field, hashes[row, field]) >= 0:
                out[row] = 0
