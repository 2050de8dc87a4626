"""Whether the traffic explains a change of the click rate, going by the counts of `traffic.py`.

A fault of the click feed changes the click rate of every value of every field. A new mix of traffic leaves each value's
rate as it was, and a change in one campaign leaves the other campaigns' rates as they were.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.checks.noise.sources import ORDINARY_ODDS, SOURCE_ODDS
from onlinectr.checks.noise.stretches import Stretch
from onlinectr.schema import Field

PRIOR_CLICKS = 2.0  # a value's rate is shrunk towards the log's, with the weight of so many clicks
UNCHANGED, CHANGED = -4.0, 5.0  # the evidence that settles that some values click as usual, or that they don't
REST_EVIDENCE, REST_SHARE = 3.0, 0.2  # the evidence of a change, and its share, that must remain without any one value
BOT_CLICKS, BOT_SHARE = 20, 0.05  # the clicks, and the share of a rise's, that a value must have to be reported
LONG_RUN = 100  # a field whose value stays the same for so many rows is a period of time, as a date is


class Cause(Enum):
    NEW_TRAFFIC = auto()  # the values that have a history click as usual
    NEW_MIX = auto()  # more of the rows have values that always click like this
    ONE_VALUE = auto()  # the other values of its field click as usual
    PERHAPS_ONE_VALUE = auto()  # the other values of its field don't show the change yet
    PERHAPS_NEW_TRAFFIC = auto()  # the values that have a history don't show the change yet
    UNEXPLAINED = auto()


class ExpectedRates(NamedTuple):
    """What the suspect rows' click rate should be. Each field gives an estimate, and the most extreme one is used."""

    long_run: float  # the rate that such traffic has had over the log
    current: float  # the log's current rate, moved towards that as far as this traffic differs from the usual mix


def expected_rates(usual: Array, suspect: Array, rate: float, is_rise: bool) -> ExpectedRates:
    """Indirect standardisation: each value's usual rate, averaged over the suspect rows. A new value has `rate`."""
    value_rates = shrunk(usual["clicks"], usual["trials"], rate)
    trials = suspect["trials"].sum(axis=1)
    clicks = (suspect["trials"] * value_rates).sum(axis=1)
    by_field = (clicks[trials > 0] / trials[trials > 0]).tolist()
    long_run = max([rate, *by_field]) if is_rise else min([rate, *by_field])
    any_field = usual[:1]
    whole_log = float(shrunk(any_field["clicks"].sum(), any_field["trials"].sum(), rate))
    lowest, highest = sorted([rate, long_run])
    return ExpectedRates(long_run, min(max(rate * long_run / whole_log, lowest), highest))


def shrunk(clicks: Array, trials: Array, rate: float) -> Array:
    return (clicks + PRIOR_CLICKS) / (trials + PRIOR_CLICKS / rate)


def share_of(amounts: Array, values: tuple[Array, Array]) -> Array:
    """For each field, one value's share of the field's total."""
    return amounts[values] / amounts.sum(axis=1).clip(1e-9)


class ValueComparison:
    """Compares each value's rows in a stretch with its own usual rows. Its results are by field.

    Evidence is the Poisson log-likelihood ratio of "the value's rate has changed as the stretch's has" against "it is
    as usual". The weights are Mantel and Haenszel's, so a value counts for no more clicks than its history has.
    """

    def __init__(self, usual: Array, suspect: Array, runs: Array, fields: Sequence[Field], stretch: Stretch) -> None:
        self.stretch = stretch
        ratio = max(stretch.clicks / stretch.expected, 0.02)
        both = (usual["trials"].astype(float) + suspect["trials"]).clip(1e-9)
        observed = suspect["clicks"] / both * usual["trials"]
        expected = usual["clicks"] / both * suspect["trials"]
        by_value = math.log(ratio) * observed - (ratio - 1) * expected
        self.evidence = by_value.sum(axis=1)
        # A bucket that a bot shares with other values has no steady rate. So also look without such buckets.
        log_rate = usual["clicks"].sum() / max(usual["trials"].sum(), 1)
        is_ordinary = usual["clicks"] < 10 + ORDINARY_ODDS * log_rate * usual["trials"]
        self.evidence_of_ordinary = (by_value * is_ordinary).sum(axis=1)
        # A new hour of the day brings no values with a history, however long we wait.
        is_hour = np.array([field.kind == "hour" for field in fields], bool)
        self.has_history = ~is_hour & (expected.sum(axis=1) > stretch.expected / 500)

        # Each field's main value has the most rows of a fall, or the most clicks of a rise.
        main = np.arange(len(fields)), suspect["trials" if ratio < 1 else "clicks"].argmax(axis=1)
        self.main_counts = suspect[main]
        self.evidence_of_rest = self.evidence - by_value[main]
        # Much of any fault falls on a value that has most of the clicks, or that is large and no larger than usual.
        click_share = share_of(usual["clicks"], main)
        row_share = share_of(usual["trials"], main)
        has_grown = share_of(suspect["trials"], main) > 1.5 * row_share
        is_large = (click_share > 1 / 2) | ((np.maximum(click_share, row_share) > 1 / 4) & ~has_grown)
        is_period = runs["pairs"] >= LONG_RUN * (runs["changes"] - 1)
        enough = max(REST_EVIDENCE, REST_SHARE * self.evidence.max(initial=0))
        self.is_main_value_alone = (self.evidence_of_rest < enough) & ~is_large & ~is_period

    def cause(self, is_new_mix: bool, is_outage: bool, is_rise: bool) -> Cause:
        """The first cause that fits.

        An outage is never put down to one value. Only a fall stays undecided until known values have shown it.
        """
        if (np.minimum(self.evidence, self.evidence_of_ordinary) < UNCHANGED).any():
            return Cause.NEW_TRAFFIC
        if is_new_mix:
            return Cause.NEW_MIX
        if not is_outage and self.is_main_value_alone.any():
            is_settled = (self.evidence_of_rest[self.is_main_value_alone] < UNCHANGED).any()
            return Cause.ONE_VALUE if is_settled else Cause.PERHAPS_ONE_VALUE
        if not is_rise and (self.evidence[self.has_history] < CHANGED).any():
            return Cause.PERHAPS_NEW_TRAFFIC
        return Cause.UNEXPLAINED

    def field_of_bot(self, usual_rate: float) -> int | None:
        """The field whose main value alone causes the change, and clicks as much as a bot, if there is one."""
        if not self.stretch.is_far:
            return None
        clicks, trials = self.main_counts["clicks"], self.main_counts["trials"]
        has_many_clicks = clicks > max(BOT_CLICKS, BOT_SHARE * self.stretch.clicks)
        rates = np.where(self.is_main_value_alone & has_many_clicks, clicks / trials.clip(1), 0)
        bot_odds = SOURCE_ODDS * usual_rate / max(1 - usual_rate, 1e-9)
        return int(rates.argmax()) if rates.max(initial=0) > bot_odds / (1 + bot_odds) else None
