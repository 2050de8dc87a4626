"""What a run knows of its conversions, and the labels that this gives to the rows that a frozen model scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.logs.columns.masking import rearranged
from onlinectr.model.steps import FrozenLabels, Step
from onlinectr.options.config import Config
from onlinectr.options.following import CONVERSION_WAIT
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.saved import Saved
from onlinectr.support.wording import duration
from onlinectr.training.conversions.arrivals import DAY, EARLY, Arrivals
from onlinectr.training.conversions.delays import CheckAges, DelayModel
from onlinectr.training.join.heap import ENTRY
from onlinectr.training.join.matching import DISORDER

CONVERSIONS = "conversions"  # the name of the entry among a model's saved components


@dataclass
class ConversionState:
    wait: float = stored("wait")
    gains: dict[str, list[float]] = stored("gains", dict)  # see `DelayModel`
    doubled: int = stored("doubled", 0)
    unmatched: int = stored("unmatched", 0)


def never_converts(probabilities: Array, shares: Array) -> Array:
    """The chance that a row never converts, if it hasn't by an age at which this share of conversions has arrived."""
    return (1 - probabilities) / (1 - probabilities * shares)


class Conversions:
    """The join adds to `arrivals` and moves `now`. The learning loop teaches `delays`, and raises the floor."""

    @restoring("the model's record of conversions")
    def __init__(self, saved: Saved, wait: float, learns: bool) -> None:
        self.learns = learns
        self.schedule = CheckAges.of(wait)
        self.tolerance = min(wait, DAY) + DISORDER  # by which a row may be out of order
        self.arrivals = Arrivals(wait, self.schedule.tick)
        self.delays = DelayModel(self.schedule)
        self.now = -np.inf  # the time that the rows have come to
        self.known_until = -np.inf  # every conversion before this time has been read, or can be
        if saved:
            state = saved.read(ConversionState)
            self.delays.restore(saved, state.gains)
            if saved.private:
                entries = saved.private["entries"].view(ENTRY)
                self.arrivals.refill(entries)
                self.arrivals.mark_ticks(entries["value"])
                self.arrivals.latest = saved.private["latest"].astype(float).ravel()
            self.arrivals.doubled, self.arrivals.evicted_unused = state.doubled, state.unmatched

    def forget_before(self, time: float) -> None:
        """No row from more than the tolerance before this time will be asked about again."""
        self.arrivals.floor = max(self.arrivals.floor, time - self.tolerance - EARLY)

    def save(self) -> Saved:
        arrivals = self.arrivals
        state = ConversionState(self.schedule.wait, self.delays.gains, arrivals.doubled, arrivals.unmatched())
        private = {"entries": arrivals.entries().view(np.uint64), "latest": arrivals.latest} | self.delays.arrays()
        return Saved(to_json(state), self.delays.published(), private)


def conversions_for(config: Config, saved: Mapping[str, Saved], learns: bool) -> Conversions | None:
    """None for a run that has no late conversions. A model that has had them keeps its `--wait`."""
    options, own = config.joining, saved.get(CONVERSIONS, Saved())
    if not options.late:
        if own and learns:
            raise UsageError("the model learns conversions that arrive late; give --conversions or --converted-at")
        return None
    with restoring("the model's record of conversions"):
        wait = own.read(ConversionState).wait if own else options.wait or CONVERSION_WAIT
    if options.wait not in (None, wait):
        raise UsageError(f"--wait conflicts with the model, which predicts a conversion within {duration(wait)}")
    return Conversions(own if learns else replace(own, private={}), wait, learns)


class LabelsSoFar(FrozenLabels):
    """Labels scored rows by the conversions so far, without counting an unfinished row as a failure.

    Such a row is judged at its last check. If it hasn't converted, its weight is the share of conversions that has
    arrived by then, times the chance that it never converts. The weighted metrics then estimate the final ones.
    """

    def __init__(self, conversions: Conversions, schema: Schema) -> None:
        self.conversions = conversions
        self.schema = schema
        self.delays = DelayModel(conversions.schedule)  # as `eval` would find it in the model file
        self.delays.restore(Saved(arrays=conversions.delays.published()), conversions.delays.gains)
        self.knows_delays = bool(self.delays.gains)
        self.unfinished = 0

    def __call__(self, step: Step) -> Step:
        rows, ages = step.rows, self.conversions.schedule.seconds
        checks = np.searchsorted(ages, self.conversions.known_until - rows.times, side="right") - 1
        labels = self.conversions.arrivals.delays(rows) <= ages[checks]
        weights = (checks == len(ages) - 1).astype(np.float32)
        self.unfinished += int(np.count_nonzero(weights == 0))
        for check in np.unique(checks).tolist():
            if self.knows_delays and 0 <= check < len(ages) - 1:
                own = np.flatnonzero(checks == check)
                shares = self.delays.shares(rearranged(rows[own], self.schema), self.schema.arrangement[0], check)
                negatives = shares * never_converts(step.scores.probabilities[own], shares)
                weights[own] = np.where(labels[own], 1, negatives)
        if len(rows) and not self.conversions.learns:
            self.conversions.forget_before(self.conversions.now - self.conversions.schedule.tick)
        return step._replace(rows=replace(rows, labels=(labels & (weights > 0)).astype(np.float32), weights=weights))

    def summary(self) -> dict[str, Any]:
        return {"unfinished": self.unfinished}
