"""Values of a column that click far beyond what the rest of their rows would suggest: bots and click farms.

A learner soon explains a bot away by the bot's own weights. So values are counted as the log goes by, and each suspect
is judged at the end by a small model that has learned a sample of the log without any suspect's rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.pipeline import Features
from onlinectr.learners.ensemble import Ensemble
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.noise.sample import Sample
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema

FEWEST_ROWS = 20
SUSPECT_ODDS = 6  # times the log's odds of a click
SOURCE_ODDS = 12  # times the odds that the rest of the model gives
ORDINARY_ODDS, PROOF = 3, 12  # the log-likelihood ratio by which a value must beat ordinary good luck
SLOTS = 1 << 19
COUNTER = np.dtype(
    [("hash", np.uint32), ("field", np.uint16), ("credit", np.uint16), ("clicks", "f4"), ("trials", "f4")]
)


class Source(NamedTuple):
    field: int
    hash: int
    expected_rate: float


@kernel
def count_values(counters: Array, hashes: Array, fields: Array, labels: Array, counts: Array) -> None:
    """A value takes a slot with a click, which isn't counted, and keeps it while it outclicks its rivals."""
    for row in range(len(labels)):
        ahead, clicks = min(row + 4, len(labels) - 1), counts[row] * labels[row]
        for field in fields:
            prefetch(counters, np.int64(hashes[ahead, field] % SLOTS))
            counter = counters[hashes[row, field] % SLOTS]
            if counter["hash"] == hashes[row, field]:
                if counter["trials"] < 2**23:  # float32 would stall, and the rate is long since known
                    counter["clicks"] += clicks
                    counter["trials"] += counts[row]
                counter["credit"] = min(counter["credit"] + (clicks > 0), 1000)
            elif clicks > 0:
                if counter["credit"]:
                    counter["credit"] -= 1
                else:
                    counter["hash"], counter["field"], counter["credit"] = hashes[row, field], field, 1
                    counter["clicks"], counter["trials"] = (clicks, counts[row]) if counts[row] > 1 else (0, 0)


def beyond(clicks: Array, trials: Array, rate: Array | float, times: float) -> Array:
    """Which counts have `times` the odds of `rate`, and are proved to have more than ordinary odds."""
    odds, misses = rate / (1 - rate), trials - clicks
    lucky = ORDINARY_ODDS * odds / (1 + ORDINARY_ODDS * odds)
    proof = clicks * np.log((clicks + 1e-9) / (trials * lucky)) + misses * np.log(
        (misses + 1e-9) / (trials * (1 - lucky))
    )
    return (clicks > times * odds * misses) & (proof > PROOF)


class SourceIndex:
    """Finds the rows of some sources."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.keys = np.array([source.field << 32 | source.hash for source in sources], np.int64)
        self.order = self.keys.argsort()
        self.fields = sorted({source.field for source in sources})
        self.maybe = np.zeros(1 << 16, bool)
        self.maybe[self.keys & 0xFFFF] = True

    def matches(self, hashes: Array) -> tuple[Array, Array]:
        """A row and a source's position for each time that a row has a source."""
        rows, columns = np.nonzero(self.maybe.take(hashes[:, self.fields].astype(np.uint16)))
        fields = np.array(self.fields, np.int64)[columns]
        keys = fields << 32 | hashes[rows, fields]
        sources = self.order[np.searchsorted(self.keys, keys, sorter=self.order).clip(max=len(self.keys) - 1)]
        found = self.keys[sources] == keys
        return rows[found], sources[found]

    def mask(self, hashes: Array) -> Array:
        mask = np.zeros(len(hashes), bool)
        mask[self.matches(hashes)[0]] = True
        return mask


class Sources:
    def __init__(self, schema: Schema) -> None:
        self.fields = np.array([at for at, field in enumerate(schema.fields) if field.kind == "value"], np.uint64)
        self.counters = np.zeros(SLOTS, COUNTER)
        self.sample = Sample(len(schema.fields))

    def add(self, batch: Batch, counts: Array) -> None:
        count_values(self.counters, batch.hashes, self.fields, batch.labels, counts)
        self.sample.add(batch.hashes, batch.labels, counts)

    def found(self) -> list[Source]:
        _, hashes, labels, counts = self.sample.columns()
        rate = ((labels * counts).sum() + 1) / (counts.sum() + 2)
        counters = self.counters[self.counters["trials"] >= FEWEST_ROWS]
        clicks, trials = counters["clicks"].astype(float), counters["trials"].astype(float)
        suspect = beyond(clicks, trials, rate, SUSPECT_ODDS)
        for field in np.unique(counters["field"][suspect]):
            column = counters["field"] == field
            if runs_in_the_family(clicks[column], trials[column], suspect[column], len(np.unique(hashes[:, field]))):
                suspect[column] = False
        suspects = [Source(int(counter["field"]), int(counter["hash"]), rate) for counter in counters[suspect]]
        if not suspects:
            return []
        rates = expected_rates(suspects, hashes, labels, counts)
        proved = beyond(clicks[suspect], trials[suspect], rates, SOURCE_ODDS)
        return [suspects[at]._replace(expected_rate=float(rates[at])) for at in np.flatnonzero(proved)]


def runs_in_the_family(clicks: Array, trials: Array, suspect: Array, values: int) -> bool:
    """Whether a column's values just differ that much, as an install log's apps do. Then its best are no bots."""
    return bool(suspect.sum() > max(2, values / 100))


def expected_rates(suspects: Sequence[Source], hashes: Array, labels: Array, counts: Array) -> Array:
    """The click rate of each suspect's rows, by a model of the other rows."""
    schema = Schema("label", categorical=tuple(f"{field:05}" for field in range(hashes.shape[1])))
    options, rows = Learning(bits=20), len(labels)
    features = Features(schema, options)
    model = Ensemble(options, features)
    batch = Batch("", np.arange(rows), hashes, np.empty((rows, 0)), labels, counts, np.full(rows, np.nan))
    index = SourceIndex(suspects)
    others = model.learn(features.learn(batch[~index.mask(hashes)])).probabilities
    their_rows, owners = index.matches(hashes)
    theirs = model.predict(features.apply(batch[their_rows])).probabilities
    usual = others.mean() if len(others) else suspects[0].expected_rate  # stands in where the sample has few rows
    return (np.bincount(owners, theirs, len(suspects)) + usual) / (np.bincount(owners, minlength=len(suspects)) + 1)
