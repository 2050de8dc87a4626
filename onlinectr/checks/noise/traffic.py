"""What a run of rows should give, going by the traffic in it.

Clicks and trials are counted for each value of each field, both for ordinary rows and for the rows under suspicion.
Each field then gives an expected click rate, by indirect standardisation. A fault of the click feed changes the rate of
every value, whereas a change of traffic leaves each value's rate as it was.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import inline

TRIALS, CLICKS = range(2)  # the last axis of a table, whose others are the field and the value's bucket
SAMPLER = np.dtype(
    [("next", "i8", 2), ("taken", "i8", 2)]
)  # for trials and for clicks: the next row, and the rows so far
SAMPLES, LONGEST_STRIDE = 1024, 64  # a table's stride grows by one row after each so many samples
MOST_BUCKETS, MOST_CELLS = 256, 1 << 15
PRIOR_CLICKS = 2.0


def buckets_for(fields: int) -> int:
    return min(MOST_BUCKETS, 1 << max((MOST_CELLS // max(fields, 1)).bit_length() - 1, 4))


@inline
def count_rows(table: Array, sampler: Array, rows: tuple[Array, ...], first: int, start: int, stop: int) -> None:
    """Add a sample of the rows from `start` to `stop` of a batch whose first row has the number `first`."""
    hashes, clicks, trials = rows[0], rows[1], rows[2]
    for kind in range(2):
        amounts, taken, at = clicks if kind == CLICKS else trials, sampler["taken"][kind], sampler["next"][kind] - first
        at = max(at, start)
        while at < stop:
            # Steps vary about the stride, so that they don't keep time with lists of a fixed length.
            stride = min(1 + taken // SAMPLES, LONGEST_STRIDE)
            step = 1 + (((first + at) * 40503 & 0xFFFF) * (2 * stride - 1) >> 16)
            if amounts[at] > 0:
                taken += 1
                for field in range(len(table)):
                    table[field, hashes[at, field] & (table.shape[1] - 1), kind] += amounts[at] * step
            at += step
        sampler["taken"][kind], sampler["next"][kind] = taken, first + at


@inline
def fade(table: Array, sampler: Array, kept: float) -> None:
    for at in range(table.size):
        table.flat[at] *= kept
    if kept == 0:
        sampler["taken"][TRIALS] = sampler["taken"][CLICKS] = sampler["next"][TRIALS] = sampler["next"][CLICKS] = 0


def expected_rates(usual: Array, suspect: Array, rate: float, is_rise: bool) -> tuple[float, float]:
    """Two click rates for the suspect rows, by the field that goes furthest to account for their rise or fall.

    One is the rate that such traffic has in the long run. The other is the current `rate`, moved that way only as far
    as this traffic differs from the usual mix. A value without history has `rate`.
    """
    rates = (usual[..., CLICKS] + PRIOR_CLICKS) / (usual[..., TRIALS] + PRIOR_CLICKS / rate)
    shown = suspect[..., TRIALS].sum(axis=1)
    by_field = ((suspect[..., TRIALS] * rates).sum(axis=1)[shown > 0] / shown[shown > 0]).tolist()
    own = (max if is_rise else min)([rate, *by_field])
    overall = (usual[:1, :, CLICKS].sum() + PRIOR_CLICKS) / (usual[:1, :, TRIALS].sum() + PRIOR_CLICKS / rate)
    return own, sorted([rate, own, rate * own / float(overall)])[1]


def familiar_clicks(usual: Array, suspect: Array) -> tuple[Array, Array]:
    """By each field, the observed and expected clicks of the suspect rows whose values have a history.

    The weights are Mantel and Haenszel's, so a value counts for no more clicks than its history has.
    """
    total = (usual[..., TRIALS] + suspect[..., TRIALS]).clip(1e-9)
    observed = suspect[..., CLICKS] * usual[..., TRIALS] / total
    expected = usual[..., CLICKS] * suspect[..., TRIALS] / total
    return observed.sum(axis=1, dtype=float), expected.sum(axis=1, dtype=float)
