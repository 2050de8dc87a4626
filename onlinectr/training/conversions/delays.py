"""The share of conversions that arrives by each age, overall and for each value of the column that explains it best.

Young rows have had no time to convert late, so a histogram of the delays so far would be too short. The reverse-time
hazard (Lagakos, Barraj and De Gruttola 1988) has no such bias. Among the rows that have converted by check k,

    r[k] = the share that converted since check k - 1            F[last] = 1,  F[k - 1] = F[k] (1 - r[k])

Each r[k] is counted when rows reach check k, from converted rows alone. A value's own r is shrunk towards the overall
one. All fields are counted, and the field and strength of shrinkage that have predicted best so far are used.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.hashing import seed_of
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import inline, kernel
from onlinectr.support.saved import Saved

TICK = 1800.0  # seconds between the rounds of checks, unless the window is short
LEAST_TICKS = 16  # in a window
FIRST_AGES = (1, 4, 12, 24, 48, 72, 96, 144, 192)  # of the checks, in ticks. Later ones double.

SLOTS = 1 << 16  # for the values of all fields
REMEMBERED = 2048  # values, within one call
MOST_CREDIT = 16  # how many other values a slot's owner can outlast without being seen
STRENGTHS = (8.0, 64.0)  # to choose from: conversions' worth of the overall hazard in a value's
OVERALL_PRIOR = 2.0  # conversions' worth of the extrapolated hazard in the overall one
FIRST_HAZARD, EXTRAPOLATION = 0.5, 0.65  # before any row is old enough, each hazard is this share of the one before
LEAST_HAZARD = 1e-6  # of such an extrapolation
VALUE_MEMORY, OVERALL_MEMORY, GAIN_MEMORY = 2_000.0, 10_000.0, 50_000.0  # conversions
LEAST_GAIN = 5.0  # in log-likelihood, for a field to be used
MOST_OBSERVED = 512  # conversions in one call. A sample of so many says enough.
LEAST_PUBLISHED = 20  # conversions, for a value to be kept in the model file

COUNTS = np.dtype([("converted", "f4"), ("recent", "f4")])  # by a check, and since the check before
FIELD = np.dtype([("seed", "u8"), ("gains", "f8", len(STRENGTHS))])
OWNER = np.dtype([("hash", "u4"), ("field", "u4"), ("credit", "i4")])  # the field by its seed


class CheckAges(NamedTuple):
    """When a row is checked for a conversion."""

    wait: float
    tick: float
    ages: tuple[int, ...]  # in ticks

    @classmethod
    def of(cls, wait: float) -> "CheckAges":
        tick = min(TICK, wait / LEAST_TICKS)
        last = math.ceil(wait / tick)
        doubled = (FIRST_AGES[-1] << power for power in range(1, last.bit_length()))
        ages = [age for age in (*FIRST_AGES, *doubled) if age < 0.8 * last]
        return cls(wait, tick, (*ages, last))

    @property
    def seconds(self) -> Array:
        """The longest delay that each check counts."""
        return np.minimum(np.array(self.ages) * self.tick, self.wait)


class ValueTable(NamedTuple):
    """The counts of the values that convert often. A slot goes to its commonest value, as in Misra and Gries (1982)."""

    owners: Array  # OWNER [SLOTS]
    counts: Array  # COUNTS [SLOTS, checks]


@inline
def shrunk(counts: np.void, prior: float, strength: float) -> float:
    return (counts["recent"] + strength * prior) / (counts["converted"] + strength)


@inline
def add_conversion(counts: np.void, recent: bool, memory: float) -> None:
    kept = 1 - 1 / memory
    counts["converted"] = kept * counts["converted"] + 1
    counts["recent"] = kept * counts["recent"] + recent


@inline
def claim(table: ValueTable, hashed: int, field: int) -> bool:
    """Whether the value has its slot, or now takes it."""
    slot = hashed % SLOTS
    owner = table.owners[slot]
    if owner["hash"] != hashed and owner["credit"] > 0:
        owner["credit"] -= 1
        return False
    if owner["hash"] != hashed:
        owner["hash"], owner["field"] = hashed, field
        for counts in table.counts[slot]:
            counts["converted"] = counts["recent"] = 0
    owner["credit"] = min(owner["credit"] + 1, MOST_CREDIT)
    return True


@kernel
def count_conversions(
    table: ValueTable, overall: Array, fields: Array, check: int, prior: float, hashes: Array, recent: Array
) -> None:
    for row in range(len(recent)):
        hazard = shrunk(overall[check], prior, OVERALL_PRIOR)
        for at, field in enumerate(fields):
            if claim(table, hashes[row, at], field["seed"]):
                counts = table.counts[hashes[row, at] % SLOTS, check]
                for choice, strength in enumerate(STRENGTHS):
                    own = shrunk(counts, hazard, strength)
                    gain = math.log(own / hazard if recent[row] else (1 - own) / (1 - hazard))
                    field["gains"][choice] += gain - field["gains"][choice] / GAIN_MEMORY
                add_conversion(counts, recent[row], VALUE_MEMORY)
        add_conversion(overall[check], recent[row], OVERALL_MEMORY)


@kernel
def value_shares(table: ValueTable, hazards: Array, strength: float, check: int, hashes: Array, shares: Array) -> None:
    """Replace the overall share for each row whose value has counts."""
    known_slots = scratch(REMEMBERED, np.int64)  # the shares of the latest values are remembered
    known_shares = scratch(REMEMBERED, np.float64)
    for at in range(REMEMBERED):
        known_slots[at] = -1
    for row in range(len(shares)):
        slot = hashes[row] % SLOTS
        if table.owners[slot]["hash"] != hashes[row]:
            continue
        at = slot % REMEMBERED
        if known_slots[at] != slot:
            known_slots[at] = slot
            known_shares[at] = 1
            for later in range(check + 1, len(hazards)):
                known_shares[at] *= 1 - shrunk(table.counts[slot, later], hazards[later], strength)
        shares[row] = known_shares[at]


class DelayModel:
    def __init__(self, schedule: CheckAges) -> None:
        checks = len(schedule.ages)
        self.schedule = schedule
        self.table = ValueTable(np.zeros(SLOTS, OWNER), np.zeros((SLOTS, checks), COUNTS))
        self.overall = np.zeros(checks, COUNTS)
        self.use_fields({})

    def use_fields(self, gains: dict[str, list[float]]) -> None:
        """`gains` has, for each field and strength, the log-likelihood of its hazards less that of the overall ones."""
        self.fields = tuple(gains)
        self.records = np.array([(seed_of(field), own) for field, own in gains.items()], FIELD)
        self.choose()

    @property
    def gains(self) -> dict[str, list[float]]:
        return dict(zip(self.fields, self.records["gains"].tolist(), strict=True))

    def choose(self) -> None:
        """Set `field` to the one that explains the delay, if any does."""
        self.field: str | None = None
        if (gains := self.records["gains"]).max(initial=0) > LEAST_GAIN:
            field, strength = divmod(int(gains.argmax()), len(STRENGTHS))
            self.field, self.strength = self.fields[field], STRENGTHS[strength]

    def hazards(self) -> tuple[list[float], list[float]]:
        """The overall hazard at each check, and the prior that it was shrunk towards."""
        hazards, priors = [1.0], [1.0]
        prior = FIRST_HAZARD
        for converted, recent in self.overall[1:].tolist():
            priors.append(prior)
            hazards.append((recent + OVERALL_PRIOR * prior) / (converted + OVERALL_PRIOR))
            prior = max(EXTRAPOLATION * hazards[-1], LEAST_HAZARD)
        return hazards, priors

    def overall_shares(self) -> list[float]:
        hazards, _ = self.hazards()
        return [math.prod(1 - hazard for hazard in hazards[check + 1 :]) for check in range(len(hazards))]

    def shares(self, rows: Batch, fields: tuple[str, ...], check: int) -> Array:
        """For each row, the share of such rows' conversions that has arrived by this check, which may be -1."""
        if check < 0:
            return np.zeros(len(rows))
        hazards, _ = self.hazards()
        shares = np.full(len(rows), math.prod(1 - hazard for hazard in hazards[check + 1 :]), float)
        if self.field and self.field in fields:
            hashes = rows.hashes[:, fields.index(self.field)].copy()
            value_shares(self.table, np.array(hazards), self.strength, check, hashes, shares)
        return shares

    def learn(self, fields: tuple[str, ...], check: int, hashes: Array, recent: Array) -> None:
        """Count the rows that have converted by this check. `recent` marks those that hadn't by the one before."""
        if not (check and len(recent)):
            return
        if fields != self.fields:
            gains = self.gains
            self.use_fields({field: gains.get(field, [0.0] * len(STRENGTHS)) for field in fields})
        sample = np.arange(0, len(recent), math.ceil(len(recent) / MOST_OBSERVED))
        _, priors = self.hazards()
        count_conversions(self.table, self.overall, self.records, check, priors[check], hashes[sample], recent[sample])
        self.choose()

    def published(self) -> dict[str, Array]:
        """What the model file has: only the common values of the field in use, since others could identify a row."""
        common = self.table.counts["converted"].max(axis=1) >= LEAST_PUBLISHED
        return self.arrays(common & (self.table.owners["field"] == seed_of(self.field or "")))

    def arrays(self, kept: Array | None = None) -> dict[str, Array]:
        kept = self.table.owners["hash"] != 0 if kept is None else kept
        return {
            "delays_overall": self.overall.view(np.float32),
            "delays_owners": self.table.owners[kept].view(np.uint32),
            "delays_counts": self.table.counts[kept].ravel().view(np.float32),
        }

    def restore(self, saved: Saved, gains: dict[str, list[float]]) -> None:
        saved.fill("delays_overall", self.overall.view(np.float32))
        arrays = saved.arrays | saved.private
        owners = arrays["delays_owners"].view(OWNER)
        slots = owners["hash"] % SLOTS
        self.table.owners[slots] = owners
        self.table.counts[slots] = arrays["delays_counts"].view(COUNTS).reshape(len(owners), len(self.overall))
        self.use_fields(gains)
