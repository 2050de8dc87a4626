"""Values of a column that click far beyond what the rest of their rows would suggest: bots and click farms.

Values are counted as the log goes by. At the end, those that click far more than the log are the suspects, and each
is judged against a model of the other rows (`reference.py`).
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
ORDINARY_ODDS = 3  # times those odds: what a value that is merely good may have
PROOF = 12  # the log-likelihood ratio by which a value must beat `ORDINARY_ODDS`
SPREAD = 1.0  # the variance of a varied column's click rates, relative to their mean
RANGE = 4  # the factor between the highest and the lowest click rate of a range
FEW_VALUES = 50  # in a column with fewer, a steady value is a kind of traffic
PERIODS = 4  # the parts of a log, in each of which a steady value has clicks
SLOTS = 1 << 19
MOST_CREDIT = 1000
COUNTER = np.dtype(
    [
        ("hash", np.uint32),
        ("field", np.uint16),
        ("credit", np.uint16),  # the value's clicks, less those of the other values that fell into its slot
        ("clicks", np.float32),
        ("trials", np.float32),
    ]
)


class Source(NamedTuple):
    field: int
    hash: int
    clicks: float  # since it took its counter
    trials: float
    expected_rate: float


@kernel
def count_values(counters: Array, hashes: Array, fields: Array, labels: Array, counts: Array) -> None:
    """A heavy-hitter counter (Misra and Gries), weighted by clicks: a slot keeps the value that clicks most."""
    for row in range(len(labels)):
        clicks = counts[row] * labels[row]
        row_ahead = min(row + 4, len(labels) - 1)
        for field in fields:
            prefetch(counters, np.int64(hashes[row_ahead, field] % SLOTS))
            counter = counters[hashes[row, field] % SLOTS]
            if counter["hash"] == hashes[row, field]:
                counter["credit"] = min(counter["credit"] + (clicks > 0), MOST_CREDIT)
                if counter["trials"] < 2**23:  # float32 would stall, and the rate is long since known
                    counter["clicks"] += clicks
                    counter["trials"] += counts[row]
            elif clicks > 0 and counter["credit"]:
                counter["credit"] -= 1
            elif clicks > 0:
                counter["hash"] = hashes[row, field]
                counter["field"] = field
                counter["credit"] = 1
                is_aggregated = counts[row] > 1  # a single click that takes the slot would bias its rate
                counter["clicks"] = clicks if is_aggregated else 0
                counter["trials"] = counts[row] if is_aggregated else 0


def is_far_above(clicks: Array, trials: Array, rate: Array | float, odds_ratio: float) -> Array:
    """Which counts have `odds_ratio` times the odds of `rate`, and are proved to have more than ordinary odds."""
    odds = rate / (1 - rate)
    misses = trials - clicks
    ordinary_rate = ORDINARY_ODDS * odds / (1 + ORDINARY_ODDS * odds)
    evidence = clicks * np.log((clicks + 1e-9) / (trials * ordinary_rate))
    evidence += misses * np.log((misses + 1e-9) / (trials * (1 - ordinary_rate)))
    return (clicks > odds_ratio * odds * misses) & (evidence > PROOF)


class SourceIndex:
    """Finds the rows of some sources."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.keys = np.array([source.field << 32 | source.hash for source in sources], np.int64)
        self.order = self.keys.argsort()
        self.fields = np.array(sorted({source.field for source in sources}), np.int64)
        self.may_match = np.zeros(1 << 16, bool)  # by a hash's low bits, which rules out most rows quickly
        self.may_match[self.keys & 0xFFFF] = True

    def matches(self, hashes: Array) -> tuple[Array, Array]:
        """A row and a source's position for each time that a row has a source."""
        low_bits = hashes[:, self.fields].astype(np.uint16)
        rows, columns = np.nonzero(self.may_match.take(low_bits))
        fields = self.fields[columns]
        keys = fields << 32 | hashes[rows, fields]
        ranks = np.searchsorted(self.keys, keys, sorter=self.order).clip(max=len(self.keys) - 1)
        sources = self.order[ranks]
        found = self.keys[sources] == keys
        return rows[found], sources[found]

    def mask(self, hashes: Array) -> Array:
        rows, _ = self.matches(hashes)
        mask = np.zeros(len(hashes), bool)
        mask[rows] = True
        return mask


class SourceCounter:
    """Counts the clicks and trials of the categorical values that click most, in bounded memory."""

    def __init__(self, schema: Schema) -> None:
        self.fields = np.array([at for at, field in enumerate(schema.fields) if field.kind == "value"], np.uint64)
        self.counters = np.zeros(SLOTS, COUNTER)

    def add(self, batch: Batch, counts: Array) -> None:
        count_values(self.counters, batch.hashes, self.fields, batch.labels, counts)

    def suspects(self, sample: SampledRows) -> list[Source]:
        """The values that click far more than the log as a whole, with two exceptions.

        In some columns, such as an app's id, many values do, and at widely different rates. And in a column of few
        values, one that does so throughout the log is a kind of traffic, such as the top position.
        """
        rate = (sample.clicks.sum(dtype=float) + 1) / (sample.counts.sum(dtype=float) + 2)
        counters = self.counters[self.counters["trials"] >= FEWEST_ROWS]
        is_high = is_far_above(counters["clicks"].astype(float), counters["trials"].astype(float), rate, SUSPECT_ODDS)
        suspects = []
        for field in np.unique(counters["field"][is_high]).tolist():
            in_field = counters["field"] == field
            high, others = counters[in_field & is_high], counters[in_field & ~is_high]
            values = len(np.unique(sample.hashes[:, field]))
            if len(high) > values / 100 and (rates_vary(others) or rates_span_a_range(high)):
                continue
            for value, clicks, trials in high[["hash", "clicks", "trials"]].tolist():
                if not (values < FEW_VALUES and is_steady(sample, field, value)):
                    suspects.append(Source(field, value, clicks, trials, rate))
        return suspects


def rates_vary(counters: Array) -> bool:
    """Whether these values' click rates differ from each other by as much as their mean, beyond what chance gives."""
    clicks, trials = counters["clicks"].astype(float), counters["trials"].astype(float)
    expected = trials * (clicks.sum() + 1) / (trials.sum() + 2)
    chi_squared = ((clicks - expected) ** 2 / expected).sum()
    return bool(chi_squared - len(counters) > SPREAD * expected.sum())


def rates_span_a_range(counters: Array) -> bool:
    """Whether these values' click rates differ by a factor of over `RANGE`. Those of one farm's bots are alike."""
    rates = counters["clicks"] / counters["trials"]
    return len(rates) > 2 and bool(rates.max() > RANGE * rates.min())


def is_steady(sample: SampledRows, field: int, value: int) -> bool:
    """Whether a value has clicks all through the log: in each part of it, about half of the mean or more."""
    own_clicks = sample.clicks * (sample.hashes[:, field] == value)
    by_part = np.array([part.sum() for part in np.array_split(own_clicks, PERIODS)])
    return bool(by_part.min() >= by_part.mean() / 2 - np.sqrt(by_part.mean()))


def proved(suspects: Sequence[Source], sample: SampledRows, expected: Array) -> list[Source]:
    """The suspects that click far more than `expected`, the reference model's prediction for each sampled row."""
    rows, owners = SourceIndex(suspects).matches(sample.hashes)
    sampled_rows = np.bincount(owners, minlength=len(suspects))
    expected_clicks = np.bincount(owners, expected[rows], len(suspects))
    _, _, clicks, trials, log_rates = np.array(suspects).T
    rates = (expected_clicks + log_rates) / (sampled_rows + 1)  # a suspect may have no sampled row
    is_proved = is_far_above(clicks, trials, rates, SOURCE_ODDS)
    return [suspects[at]._replace(expected_rate=float(rates[at])) for at in np.flatnonzero(is_proved).tolist()]
