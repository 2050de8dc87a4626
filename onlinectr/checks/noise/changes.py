"""The change detector, which finds a dead click feed, lost clicks and click spam, in `fit` and `--follow` alike.

A learner adapts to any of them within moments, so its predictions can't be the yardstick. CUSUM tests on the labels
raise a suspicion (`cusum.py`), which is reviewed against the traffic (`causes.py`) whenever its evidence doubles.
"""

import logging
import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.noise import cusum, traffic
from onlinectr.checks.noise.causes import Cause, ValueComparison, expected_rates
from onlinectr.checks.noise.cusum import CALM, DEAD, FALL, LIKELY, PROVED, RISE, SUSPICIOUS, USUAL
from onlinectr.checks.noise.stretches import FAR, LONGEST, Stretch, is_swing, noise_among
from onlinectr.checks.noise.unlikely_rows import trials
from onlinectr.logs.columns.masking import rearranged
from onlinectr.logs.hashing import seed_of
from onlinectr.options.declare import Span
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring
from onlinectr.support.records import as_numbers
from onlinectr.support.saved import Saved

log = logging.getLogger(__name__)


class Rule(NamedTuple):
    """What one CUSUM test compares, as multiples of the usual click rate, and the evidence that each status takes."""

    changed_rate: float
    normal_rate: float
    suspicion: float
    likely: float
    proof: float


# A feed that keeps a tenth of its clicks is alive. So it takes 6 missing clicks in a row to suspect a dead one, 50 for
# it to be likely, and 100 to prove it.
RULES = {
    DEAD: Rule(changed_rate=0.01, normal_rate=0.1, suspicion=0.5, likely=4.5, proof=9.0),
    FALL: Rule(changed_rate=0.5, normal_rate=1.0, suspicion=5.0, likely=25.0, proof=25.0),
    RISE: Rule(changed_rate=2.0, normal_rate=1.0, suspicion=5.0, likely=25.0, proof=25.0),
}
PATIENCE = 16  # a change whose cause is in doubt waits until it has so many times the proof
SOON = 1.2  # an undecided change is reviewed again once its evidence has grown by this factor
REMEMBERED = 256  # stretches
MOST_CELLS_IN_DOUBT = 1 << 25


class Event(Enum):
    BEGAN = auto()
    ENDED = auto()
    LASTED = auto()  # for so long that it is the new normal
    ONE_VALUE = auto()  # a single value, such as a bot's address, has raised the rate; the other rows are sound


class RateChange(NamedTuple):
    event: Event
    stretch: Stretch
    row: int  # of the batch, at which it was found
    since: int  # the rows before it was suspected
    is_noise: bool  # as far as can be told by now
    column: str = ""  # the title of the column, for ONE_VALUE


def warn(change: RateChange, batch: Batch) -> None:
    """Report a rise or fall that is learned all the same."""
    if not change.is_noise:
        return
    where = f"{batch.source}, line {batch.lines[change.row]}"
    if change.event == Event.BEGAN:
        cause = "risen. Is it click spam?" if change.stretch.log_ratio > 0 else "fallen. Are clicks going missing?"
        log.warning(f"{where}: the click rate has {cause} {change.stretch}. Learning goes on")
    elif change.event == Event.ONE_VALUE:
        log.warning(
            f"{where}: the click rate has risen on only some values of {change.column!r}. Is it click spam? "
            f"{change.stretch}. `fit --noise-out` names such values"
        )
    elif change.event == Event.ENDED:
        log.info(f"{where}: the click rate is back to normal, after {change.stretch.rows:,} rows")


def fields_of(records: Array, prefix: str) -> dict[str, Array]:
    """A structured array as a view for each field, so that a later version can add fields."""
    return {f"{prefix}.{name}": as_numbers(records[name]) for name in records.dtype.names or ()}


def fill_fields(records: Array, prefix: str, saved: Saved) -> None:
    """A field or a record that wasn't saved keeps its value."""
    for name, field in fields_of(records, prefix).items():
        values = saved.get(name)
        if values is not None:
            field[: len(values)] = values


class ChangeDetector:
    """Runs the CUSUM tests over a log, and handles their events. A test's `kind` is DEAD, FALL or RISE.

    It numbers the rows that it scans, from 0. Rows of an outage are flagged only if it `flags_outages`.
    """

    @restoring("the model's change detector")
    def __init__(self, schema: Schema, saved: Saved | None = None, flags_outages: bool = True) -> None:
        saved = saved or Saved()
        self.flags_outages = flags_outages
        self.states = np.zeros(1, cusum.STATE)
        self.tests = np.zeros(len(RULES), cusum.TEST)
        self.state, self.now = self.states[0], self.states[0]["now"]
        self.state["most_in_doubt"] = MOST_CELLS_IN_DOUBT // max(len(schema.fields), 32)
        for kind, rule in RULES.items():
            test = self.tests[kind]
            test["per_click"] = math.log(rule.changed_rate / rule.normal_rate)
            test["per_expected"] = rule.normal_rate - rule.changed_rate
            test["suspicion"] = rule.suspicion
            test["review"] = rule.likely
            test["most_rows"] = cusum.AUTOMATIC
        fill_fields(self.states, "state", saved)
        fill_fields(self.tests, "tests", saved)
        self.ended = [
            Stretch._make([int(start), int(stop), *rest, bool(outage)])
            for start, stop, *rest, outage in saved.arrays.get("stretches", np.empty(0)).tolist()
        ]
        self.reported_fields: set[int] = set()  # in which one value has raised the rate

        self.names: list[int] = saved.private.get("traffic.fields", np.empty(0)).tolist()  # hashes of the fields' names
        buckets = saved.private["traffic"].shape[2] if self.names else traffic.buckets_for(len(schema.fields))
        self.tables = np.zeros((USUAL + 1, len(self.names), buckets), traffic.COUNTS)
        self.samplers = np.zeros((USUAL + 1, 2), traffic.SAMPLER)
        self.runs = np.zeros(len(self.names), traffic.RUNS)
        if self.names:
            saved.fill("traffic", as_numbers(self.tables))
        fill_fields(self.samplers, "samplers", saved)
        fill_fields(self.runs, "runs", saved)
        self.use(schema)

    def use(self, schema: Schema) -> None:
        """Lay the traffic's tables out for this schema, keeping the counts of the fields that it still has."""
        names = [seed_of(field.name) for field in schema.fields]
        tables = np.zeros((USUAL + 1, len(names), self.tables.shape[2]), traffic.COUNTS)
        runs = np.zeros(len(names), traffic.RUNS)
        for at, name in enumerate(names):
            if name in self.names:
                tables[:, at] = self.tables[:, self.names.index(name)]
                runs[at] = self.runs[self.names.index(name)]
        self.schema, self.names = schema, names
        self.tables, self.runs = tables, runs

    def save(self) -> Saved:
        """The tests are public, so that a pause outlasts the loss of the state. The counts of values are private."""
        public = fields_of(self.states, "state") | fields_of(self.tests, "tests")
        public["stretches"] = np.array(self.ended, float)
        private = fields_of(self.samplers, "samplers") | fields_of(self.runs, "runs")
        private["traffic"] = as_numbers(self.tables)
        private["traffic.fields"] = np.array(self.names, np.uint32)
        return Saved(arrays=public, private=private)

    @property
    def rows(self) -> int:
        return int(self.now["row"])

    def scan(self, batch: Batch, counted: Array | None = None, flags: Array | None = None) -> Iterator[RateChange]:
        """Take in a batch, of which only the `counted` rows are evidence. Rows of a stretch are set in `flags`."""
        rows = observations(batch, self.schema, counted)
        arrays = cusum.ChangeState(self.states, self.tests, self.tables, self.samplers, self.runs)
        flags = np.empty(len(batch), bool) if flags is None else flags
        row = 0
        while row < len(batch):
            row = cusum.scan(arrays, rows, row, flags)
            for kind, event in enumerate(self.tests["event"].tolist()):
                if event:
                    self.tests[kind]["event"] = cusum.NOTHING
                    handle = {cusum.REVIEW: self.review, cusum.ENDED: self.end, cusum.LASTED: self.adopt}[event]
                    yield from handle(kind, row - 1)

    def stretch(self, kind: int) -> Stretch:
        """The rows over which a test's evidence rose to its peak."""
        test = self.tests[kind]
        start, stop = test["start"], test["stop"]
        trials = float(stop["trials"] - start["trials"])
        return Stretch(
            start=int(start["row"]),
            stop=int(stop["row"]),
            start_time=float(start["time"]),
            stop_time=float(stop["time"]),
            clicks=float(stop["clicks"] - start["clicks"]),
            trials=trials,
            expected=trials * float(test["expected_rate"]),
            is_outage=kind == DEAD,
        )

    def change(self, event: Event, kind: int, row: int) -> RateChange:
        """A test's stretch as an event. It is no noise if it is long, recurs, or is part of a reported outage."""
        stretch = self.stretch(kind)
        is_reported = any(one.is_outage and one.overlaps(stretch) for one in self.ended)
        is_natural = stretch.rows > LONGEST * self.rows or is_swing(stretch, [*self.ended, stretch])
        is_noise = stretch.is_outage or not (is_reported or is_natural)
        return RateChange(event, stretch, row, int(self.tests[kind]["since"]), is_noise)

    def review(self, kind: int, row: int) -> Iterator[RateChange]:
        """Dismiss a suspicion that the traffic explains, or else raise its status as far as its evidence allows."""
        test, rule = self.tests[kind], RULES[kind]
        peak = float(test["peak"] / test["scale"])
        is_proved = test["status"] == PROVED
        test["review"] = min(2 * peak, rule.proof) if peak < rule.proof else 2 * peak
        cause, values = self.find_cause(kind)
        may_wait = not is_proved and peak < PATIENCE * rule.proof

        if is_proved and kind == DEAD:  # only known values that click as usual again can end an outage here
            if cause == Cause.NEW_TRAFFIC:
                yield from self.end(kind, row)
        elif cause == Cause.NEW_MIX:
            self.absorb(kind)
        elif cause == Cause.PERHAPS_ONE_VALUE and may_wait:
            test["status"] = SUSPICIOUS
            test["review"] = SOON * peak
        elif cause in (Cause.NEW_TRAFFIC, Cause.ONE_VALUE, Cause.PERHAPS_ONE_VALUE):
            yield from self.report_bot(values, kind, row)
            self.absorb(kind)
        elif is_proved:
            self.set_flagging(kind, self.change(Event.BEGAN, kind, row))
        elif abs(self.stretch(kind).log_ratio) < math.log(FAR) * math.sqrt(test["scale"]):  # too small to matter
            test["review"] = SOON * peak
        elif kind == FALL and self.tests[DEAD]["status"] != CALM:  # it may turn out to be an outage
            test["status"] = LIKELY
            test["review"] = SOON * peak
        elif peak < rule.proof or (cause == Cause.PERHAPS_NEW_TRAFFIC and may_wait):
            test["status"] = LIKELY
        else:
            test["status"] = PROVED
            change = self.change(Event.BEGAN, kind, row)
            self.set_flagging(kind, change)
            yield change

    def find_cause(self, kind: int) -> tuple[Cause, ValueComparison]:
        """Compare a test's suspect rows with the usual traffic. This also sets the test's expected rate."""
        test, usual, suspect = self.tests[kind], self.tables[USUAL], self.tables[kind]
        rates = expected_rates(usual, suspect, float(test["rate"]), is_rise=kind == RISE)
        test["expected_rate"] = rates.current
        stretch = self.stretch(kind)
        # The test's evidence, had it compared the clicks with what such traffic gives in the long run.
        evidence = test["per_click"] * stretch.clicks + test["per_expected"] * stretch.trials * rates.long_run
        values = ValueComparison(usual, suspect, self.runs, self.schema.fields, stretch)
        in_outage = kind != RISE and self.tests[DEAD]["status"] >= LIKELY
        is_new_mix = evidence < test["peak"] / 4
        cause = values.cause(is_new_mix, is_outage=kind == DEAD or in_outage, is_rise=kind == RISE)
        return cause, values

    def report_bot(self, values: ValueComparison, kind: int, row: int) -> Iterator[RateChange]:
        """Report a rise that comes from one value with a bot's click rate. Each field is reported only once."""
        test = self.tests[kind]
        field = values.field_of_bot(float(test["rate"])) if kind == RISE else None
        if field is not None and field not in self.reported_fields:
            self.reported_fields.add(field)
            title = self.schema.title(self.schema.fields[field].column)
            yield RateChange(Event.ONE_VALUE, self.stretch(kind), row, int(test["since"]), True, title)

    def set_flagging(self, kind: int, change: RateChange) -> None:
        self.tests[kind]["flagging"] = change.is_noise and (self.flags_outages or kind != DEAD)

    def end(self, kind: int, row: int) -> Iterator[RateChange]:
        """A change is over. One that was only likely counts too, but an outage only if clicks came back abruptly."""
        test = self.tests[kind]
        if test["status"] == LIKELY:
            clicks_since = self.now["clicks"] - test["stop"]["clicks"]
            expected_since = test["rate"] * (self.now["trials"] - test["stop"]["trials"])
            if kind == DEAD and 0 < clicks_since < expected_since / 2:
                self.calm(kind)
                return
            yield self.change(Event.BEGAN, kind, row)
        change = self.change(Event.ENDED, kind, row)
        self.ended = [*self.ended[1 - REMEMBERED :], change.stretch]
        self.calm(kind)
        yield change

    def adopt(self, kind: int, row: int) -> Iterator[RateChange]:
        """Start again, with the rate that has lasted as the usual one."""
        if self.tests[kind]["status"] == PROVED:
            yield self.change(Event.LASTED, kind, row)
        self.state["usual"] = self.state["recent"] = 0
        self.tables[USUAL] = self.samplers[USUAL] = 0
        for each in RULES:
            self.calm(each)

    def absorb(self, kind: int) -> None:
        """Count the suspect rows as usual traffic. Those of a suspected outage are left to the test for a fall."""
        if kind != DEAD:
            traffic.add_table(self.tables[USUAL], self.tables[kind])
            for total in "clicks", "trials":
                self.state["usual"][total] += self.now[total] - self.tests[kind]["start"][total]
        self.calm(kind)

    def calm(self, kind: int) -> None:
        test = self.tests[kind]
        test["status"] = CALM
        test["event"] = cusum.NOTHING
        test["review"] = RULES[kind].likely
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
        return int(test["stop"]["row"] if test["status"] == PROVED else test["since"])

    def limit_outages(self, longest: Span) -> None:
        self.tests[DEAD]["most_rows"], self.tests[DEAD]["most_seconds"] = longest

    def unended(self) -> list[Stretch]:
        return [self.stretch(kind) for kind in RULES if self.tests[kind]["status"] >= LIKELY]

    def current_ratio(self) -> float:
        """Observed over expected clicks in the stretch that is being flagged, or 1."""
        stretches = (self.stretch(kind) for kind in RULES if self.tests[kind]["flagging"])
        return next((stretch.clicks / stretch.expected for stretch in stretches), 1.0)

    def noise(self) -> list[Stretch]:
        """The latest stretches that are flagged as noise."""
        stretches = noise_among(self.ended + self.unended(), self.rows)
        return [stretch for stretch in stretches if self.flags_outages or not stretch.is_outage]


def observations(batch: Batch, schema: Schema, counted: Array | None) -> traffic.ClickRows:
    batch = rearranged(batch, schema)
    counts = trials(batch, schema)
    if counted is not None:
        counts = np.where(counted, counts, np.float32(0))
    clicks = counts * batch.labels
    if schema.negative_rate < 1 and not schema.has_row_weights:  # only the non-clicks that were logged are evidence
        counts = clicks + (counts - clicks) * np.float32(schema.negative_rate)
    return traffic.ClickRows(batch.hashes, clicks, counts, batch.times)
