"""Pauses learning while the click feed is dead, so that a model doesn't learn that nobody clicks.

It runs before the learner, so it goes by labels alone. One CUSUM weighs "clicks come at DEAD times the usual rate"
against the usual rate, and during a pause the same evidence is added up the other way.

The rows that prove a feed dead have been learned by then, and would leave the model's predictions low for the whole
pause and well after it. So the first rows of a pause stand in for the clicks that those rows should have had.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.model import Model
from onlinectr.native.jit import inline, kernel
from onlinectr.noise.rows import trials
from onlinectr.noise.stretches import DEAD, FEWEST_CLICKS, MEMORY_CLICKS, PROOF, SUSPICION, evidence
from onlinectr.options.config import Config
from onlinectr.options.declare import Span
from onlinectr.routing import Routed, Status

log = logging.getLogger(__name__)

LOG_DEAD = math.log(DEAD)

# By default a pause may have FEWEST_ROWS. Past that it lasts two days at most, or LONGEST_ROWS without times, and has
# no more rows than came before it.
AUTOMATIC, LONGEST_SECONDS, LONGEST_ROWS, FEWEST_ROWS = -1.0, 2 * 86400.0, 1e7, 1e4

ROWS, CLICKS, TRIALS, RATE, EVIDENCE, MISSED, PAUSED, PAUSES, SKIPPED = range(9)
LAST_TIME, SINCE_ROW, SINCE_TIME, MOST_ROWS, MOST_SECONDS = range(9, 14)
NOTHING, DIED, RETURNED, LASTED = range(4)


@inline
def has_lasted(state: Array, rows: float, time: float) -> bool:
    """It takes two rows running to show that the time is up, since one may have a wild time."""
    late = min(time, state[LAST_TIME]) - state[SINCE_TIME] > state[MOST_SECONDS]
    state[LAST_TIME] = time
    if state[MOST_ROWS] != AUTOMATIC:
        return late or rows > state[MOST_ROWS]
    return rows > FEWEST_ROWS and (late or rows > state[SINCE_ROW] or (np.isnan(time) and rows > LONGEST_ROWS))


@kernel
def judge(
    state: Array, rows: tuple[Array, Array, Array, Array], row: int, skipped: Array, amends: Array
) -> tuple[int, int]:
    """Mark the rows to skip from `row` on, as far as the first that starts or ends a pause. Give the next, and why.

    `amends` gets the share of a row's weight with which it makes up for a missed click.
    """
    labels, counts, times, training = rows
    seen, clicks, shown, total, paused = state[ROWS], state[CLICKS], state[TRIALS], state[EVIDENCE], state[PAUSED] > 0
    rate, missed, since, event = state[RATE], state[MISSED], state[SINCE_TIME], NOTHING
    while row < len(labels) and event == NOTHING:
        at, row = np.uint64(row), row + 1
        if not training[at]:
            continue
        seen, count = seen + 1, np.float64(counts[at])
        clicked = count * labels[at]
        # One row is never proof, or a heavy row without clicks would start a pause.
        gain = min(evidence(clicked, rate * count, DEAD, LOG_DEAD), SUSPICION)
        if paused:
            total = max(total - gain, 0.0)
            if total > PROOF:
                event = RETURNED
            elif has_lasted(state, seen - state[SINCE_ROW], times[at]):
                event, clicks, shown = LASTED, 0.0, 0.0
            else:
                skipped[at] = True
                if missed >= 1 and clicked == 0 and count > 0:
                    made_up = max(rate * count, min(count, 1.0))
                    amends[at], missed = made_up / count, missed - made_up
        else:
            # The latest time since the clicks stopped: in a shuffled log, any one row's may be days earlier.
            missed, since = (missed, max(since, times[at])) if total > 0 else (0.0, times[at])
            missed += rate * count - clicked
            total = max(total + gain, 0.0) if clicks >= FEWEST_CLICKS else 0.0
            if total > PROOF:
                event, state[SINCE_ROW], state[LAST_TIME] = DIED, seen, since
            shown += count
            if clicked > 0:  # so the usual rate stands still while there are no clicks
                kept = MEMORY_CLICKS / (MEMORY_CLICKS + clicked)
                clicks, shown = kept * (clicks + clicked), kept * shown
                rate = clicks / shown
    state[ROWS], state[CLICKS], state[TRIALS], state[RATE] = seen, clicks, shown, rate
    state[EVIDENCE], state[MISSED], state[SINCE_TIME] = total if event == NOTHING else 0.0, missed, since
    return row, event


class Guard:
    """Its state lives in the model's extras, so it is saved and resumed with the model."""

    def __init__(self, model: Model, state: Array, quiet: bool = False) -> None:
        self.model, self.state, self.quiet = model, state, quiet

    @classmethod
    def of(cls, model: Model, config: Config) -> "Guard | None":
        """The guard that the options ask for or, where they don't say, that a resumed model had."""
        options = config.guarding
        usual = config.following.follow or "guard" in model.extras or bool(options.longest_pause)
        if not (usual if options.guard is None else options.guard):
            model.extras.pop("guard", None)
            return None
        limit = options.longest_pause
        if limit and math.isfinite(limit.seconds) and not model.schema.time:
            raise UsageError("--longest-pause as a duration needs a time column; give a number of rows, or --time")
        if "guard" not in model.extras:
            model.extras["guard"] = np.zeros(MOST_SECONDS + 1)
            limit = limit or Span(AUTOMATIC, LONGEST_SECONDS)
        if limit:
            model.extras["guard"][MOST_ROWS:] = limit
        return cls(model, model.extras["guard"])

    def twin(self) -> "Guard":
        """One that decides as this one would from here on, but says and teaches nothing."""
        return Guard(self.model, self.state.copy(), quiet=True)

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        state = self.state
        for routed in stream:
            batch, row = routed.batch, 0
            rows = batch.labels, trials(batch, self.model.schema), batch.times, routed.mask(Status.TRAINED)
            skipped, amends = np.zeros(len(batch), bool), np.zeros(len(batch), np.float32)
            while row < len(batch):
                start, (row, event) = row, judge(state, rows, row, skipped, amends)
                part = routed if row - start == len(batch) else Routed(batch[start:row], routed.statuses[start:row])
                if state[PAUSED]:
                    state[SKIPPED] += np.count_nonzero(skipped[start:row])
                    part = part.divert(skipped[start:row], Status.SKIPPED)
                    if not self.quiet:
                        self.make_amends(part.batch, amends[start:row])
                if event != NOTHING:
                    state[PAUSED] = event == DIED
                    state[PAUSES] += event == DIED
                    if not self.quiet:
                        log.warning("%s, line %d: %s", batch.source, batch.lines[row - 1], self.explain(event))
                yield part

    def make_amends(self, batch: Batch, shares: Array) -> None:
        """Give the model back the clicks that it missed. They are in none of its metrics."""
        if len(at := np.flatnonzero(shares)):
            model, rows = self.model, batch[at]
            weights = rows.weights * shares[at]
            model.ensemble.learn(model.features.learn(replace(rows, labels=np.ones_like(weights), weights=weights)))

    def explain(self, event: int) -> str:
        if event == DIED:
            return (
                f"the click feed looks dead, with next to no clicks where {self.state[RATE]:.2%} of rows had one. "
                "Learning is paused until they return"
            )
        skipped = f"{self.state[ROWS] - self.state[SINCE_ROW] - 1:,.0f} rows were skipped"
        if event == RETURNED:
            return f"clicks are back, and learning goes on; {skipped}"
        return f"clicks haven't returned within the longest pause, so learning goes on without them; {skipped}"

    def summary(self) -> dict[str, Any]:
        state = self.state
        return {"paused": bool(state[PAUSED]), "pauses": int(state[PAUSES]), "skipped": int(state[SKIPPED])}
