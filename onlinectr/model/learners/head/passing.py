"""The passing parts of weights: what is true of a value now, and fades with the time since it was learned.

A few fields have one, and so does the bias. A value's passing part is an Ornstein-Uhlenbeck process with the
field's variance s and time constant tau. A Kalman filter tracks it, from the residuals of the lasting model, as a mean
b and a variance v. A slot holds b, the explained variance e = s - v as a share of s, and the time of the last update.
That time is rounded to a quarter of tau, so that a model file doesn't say just when a user was last seen.

After a time t, with k = exp(-t / tau), b has become k b and e has become k^2 e. A row's logit z then gains

    sum over its parts of (b + e tanh(z / 2) / 2)

The second term keeps the mean prediction where it was, though the sigmoid is curved. With V the sum of the parts' v,
and g and h the derivative and the curvature of the log-likelihood, each part learns

    b += v g / (1 + h V)        v -= v^2 h / (1 + h V)
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import touched_slots, zeros
from onlinectr.model.learners.maths import LIMIT, SIGMOID, capped_weight, interpolate
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.pairs import as_pairs
from onlinectr.native.replay import Run
from onlinectr.native.vectors import lane, splat
from onlinectr.support.records import as_numbers, record_type

MAX_PARTS = 8
MAX_BITS = 18  # of a part's table: only the values of the last few time constants need slots of their own
FADED = 14.0  # time constants, after which nothing is left
TICKS = 4  # in a time constant
ONE = as_pairs(zeros(1, 2))  # tells `interpolate` that all lanes are the same
F32: Any = np.float32

SLOT = record_type(F32, "mean", "explained", "time")
PART = record_type(F32, "field", "variance", "rate")  # an entry that is not in use has a variance of 0


class PassingPart(NamedTuple):
    field: int  # its index among the features' names, which is also its place in a row; the bias is 0
    variance: float
    rate: float  # 1 / tau


class PassingParts:
    def __init__(self, bits: int) -> None:
        self.size = 2 ** min(bits, MAX_BITS)
        self.table = zeros(MAX_PARTS * self.size, SLOT.itemsize // 4)
        self.slots = self.table.view(SLOT).reshape(MAX_PARTS, self.size)
        self.entries = np.zeros(MAX_PARTS, PART)

    @property
    def parts(self) -> dict[int, PassingPart]:
        """Those in use, by the index of their entry."""
        entries = enumerate(self.entries.tolist())
        return {at: PassingPart(int(field), variance, rate) for at, (field, variance, rate) in entries if variance > 0}

    def replace(self, parts: Sequence[PassingPart]) -> None:
        """A new part goes on from the old one of its field whose rate is nearest. Any other starts empty."""
        old = self.parts
        entries = np.zeros(MAX_PARTS, PART)
        unmatched = []
        for part in parts:
            distances = {at: abs(one.rate - part.rate) for at, one in old.items() if one.field == part.field}
            if distances:
                at = min(distances, key=distances.__getitem__)
                entries[at] = part
                del old[at]
            else:
                unmatched.append(part)
        for at in old:
            self.slots[at] = 0
        entries[np.flatnonzero(entries["variance"] == 0)[: len(unmatched)]] = unmatched
        self.entries[:] = entries

    def forget_faded(self, elapsed: float) -> None:
        """Empty the slots of which nothing is left at this reading of the clock."""
        for at, part in self.parts.items():
            slots = self.slots[at]
            slots[(slots["time"] < elapsed - FADED / max(part.rate, 1e-30)) & (slots["explained"] > 0)] = 0

    def inherit(self, old: "PassingParts", new_indices: Array) -> None:
        """`new_indices` has each old field's new index, or -1 for one that is dropped."""
        for at, part in old.parts.items():
            if new_indices[part.field] >= 0:
                self.entries[at] = part._replace(field=new_indices[part.field])
                self.slots[at] = old.slots[at]

    def validate(self, fixed_fields: int) -> None:
        numbers = as_numbers(self.entries)
        if numbers.min() < 0 or self.entries["field"].max() >= fixed_fields:
            raise ValueError("a passing part is out of range")

    def add_to(self, logits: Array, examples: Examples, weights: Array, run: Run) -> None:
        """Add to each row's logit, and then learn from the row by its weight."""
        run(add_and_learn, self.slots, self.entries, examples, weights, ONE, logits)

    def terms(self, examples: Examples, logits: Array) -> Iterator[tuple[int, Array]]:
        """Each part's field, and what the part adds to these logits."""
        for at, part in self.parts.items():
            slots = self.slots[at, examples.slots[examples.starts + part.field] % self.size]
            kept = np.exp(-part.rate * (examples.timing.scored_at - slots["time"]).clip(0))
            explained = kept * kept * slots["explained"] * part.variance
            yield part.field, kept * slots["mean"] + explained * np.tanh(logits / 2) / 2

    def export(self, elapsed: float) -> Iterator[Entry]:
        """Each part's slots, but for those that have faded by this reading of the clock."""
        for at, part in self.parts.items():
            used = np.flatnonzero(touched_slots(as_numbers(self.slots[at])))
            used = used[(elapsed - self.slots[at, used]["time"]) * part.rate < FADED]
            slots = self.slots[at, used]
            yield {
                "field": part.field - 1 if part.field else None,
                "rate": part.rate,
                "size": self.size,
                "slots": used,
                "means": slots["mean"].copy(),
                "variances": slots["explained"] * F32(part.variance),
                "times": slots["time"].copy(),
            }

    def arrays(self) -> dict[str, Array]:
        return {"passing_slots": self.table, "passing_parts": as_numbers(self.entries)}


@inline
def remaining(time_constants: float) -> float:
    """The share k that is left after so many time constants. Most rows come so soon that a series will do."""
    if time_constants < F32(1 / 7):
        x = max(time_constants, F32(0))
        return F32(1) - x * (F32(1) - x * (F32(1 / 2) - x * (F32(1 / 6) - x * F32(1 / 24))))
    return math.exp(-time_constants) if time_constants < F32(FADED) else F32(0)


@inline
def rounded_time(time: float, rate: float) -> float:
    ticks_per_unit = rate * F32(TICKS)
    return np.rint(time * ticks_per_unit) / ticks_per_unit if rate > 0 else F32(0)


@kernel
def add_and_learn(table: Array, parts: Array, examples: Examples, weights: Array, one: Array, logits: Array) -> None:
    used, count = scratch(MAX_PARTS, np.uint64), 0
    for at in range(MAX_PARTS):
        used[count] = at
        count += parts[at].variance > 0
    places, timing, mask = scratch(MAX_PARTS, np.uint64), examples.timing, U64(table.shape[1] - 1)
    for r in range(len(logits) if count else 0):
        lasting = logits[r]
        curve = lane(interpolate(one, SIGMOID, LIMIT, splat(lasting)), 0) - F32(0.5)  # tanh(z / 2) / 2
        scored = learned = variance = F32(0)
        for i in range(count):
            part = parts[used[i]]
            places[i] = U64(examples.slots[U64(examples.starts[r] + np.int64(part.field))]) & mask
            slot = table[used[i], places[i]]
            k = remaining((timing.scored_at[r] - slot.time) * part.rate)
            scored += k * (slot.mean + k * slot.explained * part.variance * curve)
            if weights[r] > 0:
                now = max(slot.time, rounded_time(timing.learned_at[r], part.rate))
                if now > slot.time:
                    k = remaining((now - slot.time) * part.rate)
                    slot.mean *= k
                    slot.explained *= k * k
                    slot.time = now
                learned += slot.mean + slot.explained * part.variance * curve
                variance += part.variance * (F32(1) - slot.explained)
        logits[r] = lasting + scored
        if weights[r] > 0:
            label, weight = examples.labels[r], weights[r]
            p = interpolate(one, SIGMOID, LIMIT, splat(lasting + learned))
            if weight > 1:
                weight = lane(capped_weight(weight, label, p, splat(variance)), 0)
            g, h = weight * (label - lane(p, 0)), weight * lane(p * (1 - p), 0)
            damping = F32(1) / (F32(1) + h * variance)
            for i in range(count):
                slot = table[used[i], places[i]]
                unexplained = F32(1) - slot.explained
                gain = parts[used[i]].variance * unexplained * damping
                slot.mean += gain * g
                slot.explained += gain * h * unexplained
