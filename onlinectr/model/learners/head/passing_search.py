"""Choosing which fields have a passing part, and its variance and time constant, by forward selection on the sample.

A candidate runs the Kalman filter of `passing.py` over the sample's rows, from the logits that the lasting model gave
them when they were learned. The rows are cut into blocks, and are scored by the filter as it was when their block
began. So a candidate is judged as a saved model is used, and gets no credit for the rows of the same request.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.head.passing import FADED, MAX_PARTS, PassingPart
from onlinectr.model.learners.head.regression import TrainingRows
from onlinectr.model.learners.maths import LIMIT, clip, exp, log, sigmoid
from onlinectr.native.jit import U64, kernel
from onlinectr.native.vectors import LANES, load, splat, store
from onlinectr.support.cores import each
from onlinectr.support.records import record_type

TIME_CONSTANTS = np.geomspace(1e-3, 0.15, LANES - 1)  # that are tried, as shares of the sample's span
VARIANCES = 2.5 ** np.arange(1.0 - LANES, 1)
FIRST_VARIANCE = 0.03  # with which time constants are compared
BIAS_TIME_CONSTANT = 0.015  # of the bias's slow part
SLOW = 0.01  # a part is slow if its time constant is longer than this share of the log
MIN_GAIN, MIN_SHARE = 6.0, 2e-4  # that a part must save: in nats, and as a share of the loss
TEMPERATURE = 3.0  # nats: settings are averaged with weights exp(gain / TEMPERATURE)
# The lengths of the blocks, as shares of the rows. The pattern repeats, so that both young and older rows are scored.
BLOCK_SHARES = np.array([1] * 20 + [10]) / 400
SHORTEST_BLOCK = 16  # rows
MAX_TRIALS = 20  # of fields, after each has been screened
SCREENING = 2**20  # fields times rows
SUM_ROWS = 256  # over which float32 is enough for the loss

ROW = record_type(
    np.float32,
    "live_logit",  # with the parts chosen so far, as they were just before the row
    "frozen_logit",  # and as they were when its block began
    "curve",  # tanh(z / 2) / 2, of the lasting model's logit
    "clicks",
    "others",
    "recency",
    "time",
    "block",
)


class FilterRun(NamedTuple):
    """The results for each of eight settings."""

    losses: Array
    live: Array  # float32 [rows, LANES]: what the part adds to each row's live logit
    frozen: Array


def average(values: Array, losses: Array) -> float:
    """A geometric mean in which the values with the least loss count most."""
    weights = np.exp((losses.min() - losses) / TEMPERATURE)
    return float(np.exp((weights * np.log(values)).sum() / weights.sum()))


class PassingSearch:
    def __init__(self, slots: dict[int, Array], rows: TrainingRows, logits: Array, times: Array) -> None:
        """`slots` has each candidate field's. `logits` are the lasting model's, and `times` the clock's readings."""
        self.slots = slots
        self.span = float(times.max() - times.min())
        self.least_gain = max(MIN_GAIN, MIN_SHARE * rows.loss(logits))
        block_sizes = BLOCK_SHARES * max(len(times), SHORTEST_BLOCK / BLOCK_SHARES[0])
        block_ends = np.resize(block_sizes, round(1 / BLOCK_SHARES[0])).cumsum()
        self.rows = np.empty(len(times), ROW)
        self.rows["live_logit"] = self.rows["frozen_logit"] = logits
        self.rows["curve"] = np.tanh(logits / 2) / 2
        self.rows["clicks"] = rows.clicks
        self.rows["others"] = rows.others
        self.rows["recency"] = rows.recency
        self.rows["time"] = times
        self.rows["block"] = np.searchsorted(block_ends, np.arange(len(times)))

    def by_value(self, field: int, first_row: int = 0) -> Array:
        """The rows grouped by value, as sorted keys whose high half is a slot and whose low half is a row's index.

        A value that has only one row can gain nothing, and is left out.
        """
        slots = self.slots[field][first_row:]
        keys = np.sort(slots.astype(np.uint64) << 32 | np.arange(first_row, len(self.rows), dtype=np.uint64))
        repeats = np.diff(keys >> 32) == 0
        return keys[np.append(repeats, False) | np.append(False, repeats)]

    def run(self, keys: Array, variances: Array | float, time_constants: Array | float) -> FilterRun:
        settings = np.empty((2, LANES), np.float32)
        settings[0] = variances
        settings[1] = 1 / (time_constants * self.span)
        result = FilterRun(np.zeros(LANES), *np.empty((2, len(keys), LANES), np.float32))
        filter_values(keys, self.rows, settings, np.empty(LANES, np.float32), result)
        return result

    def try_time_constants(self, keys: Array, variance: float) -> tuple[float, float, float]:
        """The greatest gain, the best time constant, and the loss without the part."""
        variances = np.append(np.full(len(TIME_CONSTANTS), variance), 0)
        *losses, without = self.run(keys, variances, np.append(TIME_CONSTANTS, 1)).losses
        return without - min(losses), average(TIME_CONSTANTS, np.array(losses)), without

    def add_part(self, field: int, variance: float) -> PassingPart | None:
        """The field's best part, if it gains enough. The rows' logits then include it."""
        keys = self.by_value(field)
        gain, time_constant, without = self.try_time_constants(keys, variance)
        if gain < self.least_gain / 4:
            return None
        if field == 0:  # it also holds what sets a fresh model's level apart from an old one's, which mustn't linger
            time_constant = min(time_constant, BIAS_TIME_CONSTANT)
        result = self.run(keys, VARIANCES, time_constant)
        best = result.losses.argmin()
        if without - result.losses[best] < self.least_gain:
            return None
        rows = keys.astype(np.uint32)
        self.rows["live_logit"][rows] += result.live[:, best]
        self.rows["frozen_logit"][rows] += result.frozen[:, best]
        return PassingPart(field, average(VARIANCES, result.losses), 1 / (time_constant * self.span))

    def ranked(self, variances: dict[int, float]) -> list[int]:
        """The fields that promise a gain with these variances, the best first. Many are tried on the latest rows."""
        fields = list(variances)
        share = min(SCREENING / max(len(fields) * len(self.rows), 1), 1)
        first_row = int((1 - share) * len(self.rows))

        def estimated_gain(field: int) -> float:
            gain, _, _ = self.try_time_constants(self.by_value(field, first_row), variances[field])
            return gain / share

        gains = each(estimated_gain, fields)
        best_first = sorted(zip(gains, fields, strict=True), reverse=True)
        return [field for gain, field in best_first if gain > self.least_gain / 4]

    def select(self, old: Iterable[PassingPart]) -> list[PassingPart]:
        """The bias goes first, or every field would seem to gain by it. A field that gets a part may get another."""
        variances = dict.fromkeys(self.slots, FIRST_VARIANCE)
        for part in old:
            variances[part.field] = max(part.variance, variances.get(part.field, 0))
        of_bias = self.add_part(0, variances.pop(0))
        parts = [of_bias] if of_bias else []
        queue = self.ranked(variances) + [0] * len(parts)
        for trial, field in enumerate(queue):
            if trial == MAX_TRIALS or len(parts) == MAX_PARTS - 1:
                break
            if new := self.add_part(field, variances.pop(field, FIRST_VARIANCE)):
                parts.append(new)
                queue.append(field)
        if not any(part.field == 0 and 1 / part.rate > SLOW * self.span for part in parts):
            parts.append(self.slow_bias_part())
        return parts

    def slow_bias_part(self) -> PassingPart:
        """It keeps a fresh model calibrated, so it needn't gain anything. A steady rate gives it little variance."""
        losses = self.run(self.by_value(0), VARIANCES, BIAS_TIME_CONSTANT).losses
        return PassingPart(0, average(VARIANCES, losses), 1 / (BIAS_TIME_CONSTANT * self.span))


@kernel
def filter_values(keys: Array, rows: Array, settings: Array, lanes: Array, out: FilterRun) -> None:
    """Run the filter over each value's rows in turn, with one setting in each lane."""
    s, rate = load(settings, 0), load(settings, LANES)
    loss = b = e = frozen_b = frozen_e = splat(0)
    time = block = np.float32(0)
    for i in range(len(keys)):
        row = rows[keys[i] & U64(2**32 - 1)]
        if i == 0 or keys[i] >> U64(32) != keys[i - 1] >> U64(32):
            b = e = frozen_b = frozen_e = splat(0)
            time = row.time
        if row.time > time:
            k = exp(max((time - row.time) * rate, -FADED))
            b, e = k * b, k * k * e
            frozen_b, frozen_e = k * frozen_b, k * k * frozen_e
            time = row.time
        if row.block != block:
            block, frozen_b, frozen_e = row.block, b, e

        live = b + e * row.curve
        frozen = frozen_b + frozen_e * row.curve
        store(out.live, i * LANES, live)
        store(out.frozen, i * LANES, frozen)
        weight = row.clicks + row.others
        z = clip(row.frozen_logit + frozen, LIMIT)
        loss += row.recency * (weight * log(1 + exp(-z)) + row.others * z)

        p = sigmoid(row.live_logit + live)
        v = (s - e) / (1 + weight * p * (1 - p) * (s - e))
        b += v * (row.clicks - weight * p)
        e = s - v
        if (i + 1) % SUM_ROWS == 0 or i + 1 == len(keys):
            store(lanes, 0, loss)
            loss = splat(0)
            for j in range(LANES):
                out.losses[j] += lanes[j]
