"""Values of a column that click far beyond what the rest of their rows would suggest: bots and click farms.

Values are counted as the log goes by, and each suspect is judged at the end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.noise.reference import SampledRows
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.schema import Schema

FEWEST_ROWS = 20
SUSPECT_ODDS = 6  # times the log's odds of a click
SOURCE_ODDS = 12  # times the odds that the rest of the model gives
ORDINARY_ODDS, PROOF = 3, 12  # the log-likelihood ratio by which a value must beat ordinary good luck
SPREAD = 1.0  # the variance of a varied column's click rates, relative to their mean
PERIODS, MOST_SEGMENTS, MANY_USERS = 4, 1000, 50
SLOTS = 1 << 19
COUNTER = np.dtype(
    [("hash", np.uint32), ("field", np.uint16), ("credit", np.uint16), ("clicks", "f4"), ("trials", "f4")]
)


class Source(NamedTuple):
    field: int
    hash: int
    clicks: float  # since it took its counter
    trials: float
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


class SourceCounter:
    def __init__(self, schema: Schema) -> None:
        self.fields = np.array([at for at, field in enumerate(schema.fields) if field.kind == "value"], np.uint64)
        self.counters = np.zeros(SLOTS, COUNTER)

    def add(self, batch: Batch, counts: Array) -> None:
        count_values(self.counters, batch.hashes, self.fields, batch.labels, counts)

    def suspects(self, sample: SampledRows) -> list[Source]:
        """The values that click far beyond the log as a whole."""
        rate = ((sample.labels * sample.counts).sum(dtype=float) + 1) / (sample.counts.sum(dtype=float) + 2)
        counters = self.counters[self.counters["trials"] >= FEWEST_ROWS]
        suspect = beyond(counters["clicks"].astype(float), counters["trials"].astype(float), rate, SUSPECT_ODDS)
        values = [len(np.unique(column)) for column in sample.hashes.T] if suspect.any() else []
        for field in np.unique(counters["field"][suspect]).tolist():
            column = counters["field"] == field
            if is_varied(counters[column], suspect[column], values[field]):
                suspect[column] = False
            for at in np.flatnonzero(suspect & column):
                suspect[at] = not is_segment(sample, field, counters["hash"][at], values)
        return [
            Source(field, value, clicks, trials, rate) for value, field, _, clicks, trials in counters[suspect].tolist()
        ]


def is_varied(counters: Array, suspect: Array, values: int) -> bool:
    """Whether a column's values just differ that much, as an install log's apps and a list's positions do.

    Its suspects are then one end of a range: they are many for its size, and its other values are far from alike too.
    """
    clicks, trials = counters["clicks"][~suspect].astype(float), counters["trials"][~suspect].astype(float)
    expected = trials * (clicks.sum() + 1) / (trials.sum() + 2)
    excess = ((clicks - expected) ** 2 / expected).sum() - len(expected)  # chi-squared, less what chance gives
    return bool(suspect.sum() > values / 100 and excess > SPREAD * expected.sum())


def is_segment(sample: SampledRows, field: int, value: int, values: Sequence[int]) -> bool:
    """Whether a value is a kind of traffic, such as a placement: steady all through the log, and shared by many users.

    `values` has each field's number of values. The field with the most, short of one for each row, stands for users.
    """
    own = sample.hashes[:, field] == value
    clicks = [part.sum() for part in np.array_split(own * sample.labels * sample.counts, PERIODS)]
    if values[field] > MOST_SEGMENTS or min(clicks) < np.mean(clicks) / 2 - np.sqrt(np.mean(clicks)):
        return False
    users = int(np.argmax([number * (number < 0.9 * len(own)) for number in values]))
    if values[users] < 10 * values[field]:  # no column tells users apart, unless this one does
        return values[field] < MANY_USERS
    return len(np.unique(sample.hashes[own, users])) >= min(MANY_USERS, own.sum() / 2)


def proved(suspects: Sequence[Source], sample: SampledRows, expected: Array) -> list[Source]:
    """The suspects that the rest of their rows' values don't account for. `expected` is for each sampled row."""
    if not suspects:
        return []
    rows, owners = SourceIndex(suspects).matches(sample.hashes)
    _, _, clicks, trials, usual = np.array(suspects).T
    rates = (np.bincount(owners, expected[rows], len(suspects)) + usual) / (
        np.bincount(owners, None, len(suspects)) + 1
    )
    guilty = np.flatnonzero(beyond(clicks, trials, rates, SOURCE_ODDS))
    return [suspects[at]._replace(expected_rate=float(rates[at])) for at in guilty.tolist()]
