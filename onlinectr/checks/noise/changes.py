"""The change detector, which finds a dead click feed, lost clicks and click spam, in `fit` and `--follow` alike.

A learner adapts to any of them within moments, so its predictions can't be the yardstick. CUSUM tests on the labels
raise a suspicion (`cusum.py`), which is reviewed against the traffic (`traffic.py`) whenever its evidence doubles.
"""

import logging
import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.noise import cusum, traffic
from onlinectr.checks.noise.cusum import CALM, CLICKS, DEAD, FALL, LIKELY, PROVED, RISE, ROW, TIME, TRIALS, USUAL
from onlinectr.checks.noise.stretches import FAR, LONGEST, Stretch, is_swing, noise_among
from onlinectr.checks.noise.unlikely_rows import trials
from onlinectr.logs.columns.masking import rearranged
from onlinectr.logs.hashing import seed_of
from onlinectr.options.declare import Span
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring
from onlinectr.support.saved import Saved

log = logging.getLogger(__name__)


class Test(NamedTuple):
    """Click rates are multiples of the usual rate, and the rest are log-likelihood ratios."""

    ratio: float
    null: float
    suspicion: float
    likely: float
    proof: float


# A feed that keeps a tenth of its clicks is alive. So it takes 6 missing clicks in a row to suspect a dead one, 50 for
# it to be likely, and 100 to prove it.
TESTS = Test(0.01, 0.1, 0.5, 4.5, 9.0), Test(0.5, 1.0, 5.0, 25.0, 25.0), Test(2.0, 1.0, 5.0, 25.0, 25.0)
HEALTHY, FAULTY = 4.0, -5.0  # the evidence that familiar traffic clicks as usual, at which that is settled either way
PATIENCE = 16  # times the proof: so long a fall waits for familiar traffic
REMEMBERED = 256  # stretches
MOST_CELLS_IN_DOUBT = 1 << 25


class Event(Enum):
    BEGAN = auto()
    ENDED = auto()
    LASTED = auto()  # for so long that it is the new normal


class RateChange(NamedTuple):
    event: Event
    stretch: Stretch
    row: int  # of the batch, at which it was found
    since: int  # the rows before it was suspected
    is_noise: bool  # as far as can be told by now


def warn(change: RateChange, batch: Batch) -> None:
    """Report a rise or fall that is learned all the same."""
    stretch, where = change.stretch, f"{batch.source}, line {batch.lines[change.row]}"
    if not change.is_noise:
        return
    if change.event == Event.BEGAN:
        cause = "risen. Is it click spam?" if stretch.log_ratio > 0 else "fallen. Are clicks going missing?"
        log.warning(
            f"{where}: the click rate has {cause} {stretch.rows:,} rows had {stretch.clicks:,.0f} clicks, where "
            f"their traffic should give {stretch.expected:,.0f}. Learning goes on"
        )
    elif change.event == Event.ENDED:
        log.info(f"{where}: the click rate is back to normal, after {stretch.rows:,} rows")


def fields_of(records: Array, prefix: str) -> dict[str, Array]:
    """A structured array as an array for each field, so that a later version can add fields."""
    return {f"{prefix}.{name}": records[name] for name in records.dtype.names or ()}


def fill_fields(records: Array, prefix: str, saved: Saved) -> None:
    """A field or a record that wasn't saved keeps its value."""
    for name, field in fields_of(records, prefix).items():
        values = saved.get(name)
        if values is not None:
            field[: len(values)] = values


class ChangeDetector:
    """It numbers the rows that it scans, from 0. Rows of an outage are flagged only if it `flags_outages`."""

    @restoring("the model's change detector")
    def __init__(self, schema: Schema, saved: Saved | None = None, flags_outages: bool = True) -> None:
        saved = saved or Saved()
        self.flags_outages = flags_outages
        self.states, self.tests = np.zeros(1, cusum.STATE), np.zeros(len(TESTS), cusum.TEST)
        self.samplers = np.zeros(USUAL + 1, traffic.SAMPLER)
        self.state, self.now = self.states[0], self.states[0]["now"]
        self.state["most_in_doubt"] = MOST_CELLS_IN_DOUBT // max(len(schema.fields), 32)
        for test, own in zip(self.tests, TESTS, strict=True):
            test["per_click"], test["per_expected"] = math.log(own.ratio / own.null), own.null - own.ratio
            test["suspicion"], test["review"], test["most_rows"] = own.suspicion, own.likely, cusum.AUTOMATIC
        fill_fields(self.states, "state", saved)
        fill_fields(self.tests, "tests", saved)
        fill_fields(self.samplers, "samplers", saved)
        self.ended = [
            Stretch._make([int(start), int(stop), *rest, bool(outage)])
            for start, stop, *rest, outage in saved.arrays.get("stretches", np.empty(0)).tolist()
        ]
        no_tables = np.zeros((USUAL + 1, 0, traffic.buckets_for(len(schema.fields)), 2), np.float32)
        self.tables = saved.private.get("traffic", no_tables)
        self.names: list[int] = saved.private.get("traffic.fields", np.empty(0)).tolist()  # hashes of the fields' names
        self.use(schema)

    def use(self, schema: Schema) -> None:
        """Lay the traffic's tables out for this schema, keeping the counts of the fields that it still has."""
        names = [seed_of(field.name) for field in schema.fields]
        tables = np.zeros((USUAL + 1, len(names), self.tables.shape[2], 2), np.float32)
        for at, name in enumerate(names):
            if name in self.names:
                tables[:, at] = self.tables[:, self.names.index(name)]
        self.schema, self.names, self.tables = schema, names, tables

    def save(self) -> Saved:
        """The tests are public, so that a pause outlasts the loss of the state. The counts of values are private."""
        public = fields_of(self.states, "state") | fields_of(self.tests, "tests")
        public["stretches"] = np.array(self.ended, float)
        private = fields_of(self.samplers, "samplers")
        private["traffic"] = self.tables
        private["traffic.fields"] = np.array(self.names, np.uint32)
        return Saved(arrays=public, private=private)

    @property
    def rows(self) -> int:
        return int(self.now[ROW])

    def scan(self, batch: Batch, counted: Array | None = None, flags: Array | None = None) -> Iterator[RateChange]:
        """Take in a batch, of which only the `counted` rows are evidence. Rows of a stretch are set in `flags`."""
        batch, counts = rearranged(batch, self.schema), trials(batch, self.schema)
        counts = counts if counted is None else np.where(counted, counts, np.float32(0))
        clicks = counts * batch.labels
        if self.schema.negative_rate < 1 and not self.schema.weight:  # evidence is what was logged
            counts = clicks + (counts - clicks) * np.float32(self.schema.negative_rate)
        rows, row = (batch.hashes, clicks, counts, batch.times), 0
        flags = np.empty(len(batch), bool) if flags is None else flags
        while row < len(batch):
            row = cusum.scan(self.states, self.tests, self.tables, self.samplers, rows, row, flags)
            for at, event in enumerate(self.tests["event"].tolist()):
                if event:
                    self.tests[at]["event"] = cusum.NOTHING
                    handle = {cusum.REVIEW: self.review, cusum.ENDED: self.end, cusum.LASTED: self.adopt}[event]
                    yield from handle(at, row - 1)

    def stretch(self, at: int) -> Stretch:
        test = self.tests[at]
        start, stop = test["start"].tolist(), test["stop"].tolist()
        clicks, shown = stop[CLICKS] - start[CLICKS], stop[TRIALS] - start[TRIALS]
        times, expected = (start[TIME], stop[TIME]), shown * float(test["expected_rate"])
        return Stretch(int(start[ROW]), int(stop[ROW]), *times, clicks, shown, expected, at == DEAD)

    def change(self, event: Event, at: int, row: int) -> RateChange:
        stretch = self.stretch(at)
        told = any(one.is_outage and one.overlaps(stretch) for one in self.ended)
        natural = told or stretch.rows > LONGEST * self.rows or is_swing(stretch, [*self.ended, stretch])
        return RateChange(event, stretch, row, int(self.tests[at]["since"]), stretch.is_outage or not natural)

    def review(self, at: int, row: int) -> Iterator[RateChange]:
        """Judge a suspicion by the field that best accounts for it."""
        test, own, stretch = self.tests[at], TESTS[at], self.stretch(at)
        peak, proved = float(test["peak"] / test["scale"]), test["status"] == PROVED
        test["review"] = min(2 * peak, own.proof) if peak < own.proof else 2 * peak
        rate = float(test["rate"])
        of_traffic, of_mix = traffic.expected_rates(self.tables[USUAL], self.tables[at], rate, at == RISE)
        evidence = test["per_click"] * stretch.clicks + test["per_expected"] * stretch.trials * of_traffic
        by_mix, test["expected_rate"] = evidence < test["peak"] / 4, of_mix
        stretch = self.stretch(at)
        healthy, undecided = (False, False) if at == RISE else self.familiar_traffic(at, stretch)
        if proved and at == DEAD:  # an outage doesn't end because its traffic moves on
            if healthy:
                yield from self.end(at, row)
        elif healthy or by_mix:
            self.absorb(at)
        elif proved:
            test["flagging"] = self.change(Event.BEGAN, at, row).is_noise
        elif abs(stretch.log_ratio) < math.log(FAR) * math.sqrt(test["scale"]):
            test["review"] = 1.2 * peak
        elif at == FALL and self.tests[DEAD]["status"] != CALM:  # it may turn out to be an outage
            test["status"], test["review"] = LIKELY, 1.2 * peak
        elif peak < own.proof or (undecided and peak < PATIENCE * own.proof):
            test["status"] = LIKELY
        else:
            change = self.change(Event.BEGAN, at, row)
            test["status"] = PROVED
            test["flagging"] = change.is_noise and (self.flags_outages or at != DEAD)
            yield change

    def familiar_traffic(self, at: int, stretch: Stretch) -> tuple[bool, bool]:
        """Whether the values that have a history click as ever, so that the fall is new traffic's; or may yet."""
        observed, expected = traffic.familiar_clicks(self.tables[USUAL], self.tables[at])
        ratio = max(stretch.clicks / stretch.expected, 0.02)
        evidence = -math.log(ratio) * observed - (1 - ratio) * expected
        # A new hour of the day brings no familiar traffic, however long we wait.
        lasting = np.array([field.kind != "hour" for field in self.schema.fields], bool)
        open_question = lasting & (expected > stretch.expected / 500) & (evidence > FAULTY)
        return bool((evidence > HEALTHY).any()), bool(open_question.any())

    def end(self, at: int, row: int) -> Iterator[RateChange]:
        test = self.tests[at]
        if test["status"] == LIKELY:
            after = self.now - test["stop"]
            if at == DEAD and 0 < after[CLICKS] < test["rate"] * after[TRIALS] / 2:  # it didn't end abruptly
                self.calm(at)
                return
            yield self.change(Event.BEGAN, at, row)
        change = self.change(Event.ENDED, at, row)
        self.ended = [*self.ended[1 - REMEMBERED :], change.stretch]
        self.calm(at)
        yield change

    def adopt(self, at: int, row: int) -> Iterator[RateChange]:
        """Start again, with the rate that has lasted as the usual one."""
        if self.tests[at]["status"] == PROVED:
            yield self.change(Event.LASTED, at, row)
        self.state["usual"] = self.state["recent"] = 0
        self.tables[USUAL], self.samplers[USUAL] = 0, 0
        for each in range(len(TESTS)):
            self.calm(each)

    def absorb(self, at: int) -> None:
        """Count the suspect rows as ordinary traffic. A suspected outage's are the test for a fall's to judge."""
        if at != DEAD:
            self.tables[USUAL] += self.tables[at]
            self.state["usual"][CLICKS:] += (self.now - self.tests[at]["start"])[CLICKS:]
        self.calm(at)

    def calm(self, at: int) -> None:
        test = self.tests[at]
        test["status"], test["event"], test["review"] = CALM, cusum.NOTHING, TESTS[at].likely
        test["evidence"] = test["flagging"] = 0

    def finish(self) -> Iterator[RateChange]:
        """Decide on a suspected outage now, since no more rows will come."""
        if self.tests[DEAD]["status"] == LIKELY:
            self.tests[DEAD]["status"] = PROVED
            yield self.change(Event.BEGAN, DEAD, -1)

    @property
    def outage(self) -> range | None:
        """The rows of an outage that has not ended, from where it was suspected to as far as it is sure to go."""
        test = self.tests[DEAD]
        return range(int(test["since"]), self.decided) if test["status"] == PROVED else None

    @property
    def decided(self) -> int:
        """The rows that are known to be in an outage or out of one. Later rows are in doubt."""
        test = self.tests[DEAD]
        if test["status"] == CALM:
            return self.rows
        return int(test["stop"][ROW] if test["status"] == PROVED else test["since"])

    def limit_outages(self, longest: Span) -> None:
        self.tests[DEAD]["most_rows"], self.tests[DEAD]["most_seconds"] = longest

    def unended(self) -> list[Stretch]:
        return [self.stretch(at) for at in range(len(TESTS)) if self.tests[at]["status"] >= LIKELY]

    def current_ratio(self) -> float:
        """Observed over expected clicks in the stretch that is being flagged, or 1."""
        stretches = (self.stretch(at) for at in range(len(TESTS)) if self.tests[at]["flagging"])
        return next((stretch.clicks / stretch.expected for stretch in stretches), 1.0)

    def noise(self) -> list[Stretch]:
        """The latest stretches that are flagged as noise."""
        stretches = noise_among(self.ended + self.unended(), self.rows)
        return [stretch for stretch in stretches if self.flags_outages or not stretch.is_outage]
