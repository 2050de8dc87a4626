"""Pauses learning while the click feed is dead, so that a model doesn't learn that nobody clicks.

It runs before the learner, so it goes by labels alone. One CUSUM weighs "clicks come at DEAD times the usual rate"
against the usual rate, and during a pause the same evidence is added up the other way.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.model import Model
from onlinectr.native.jit import kernel
from onlinectr.noise.rows import trials
from onlinectr.noise.stretches import DEAD, FEWEST_CLICKS, MEMORY_CLICKS, PROOF, SUSPICION, evidence
from onlinectr.options.declare import Given
from onlinectr.options.live import Following, Guarding, Length
from onlinectr.routing import Fate, Routed

log = logging.getLogger(__name__)

LOG_DEAD = math.log(DEAD)

# By default a pause lasts two days at most, or LONGEST_ROWS without times, and has no more rows than came before it.
AUTOMATIC, LONGEST_SECONDS, LONGEST_ROWS, FEWEST_ROWS = -1.0, 2 * 86400.0, 1e7, 1e4

ROWS, CLICKS, TRIALS, RATE, EVIDENCE, PAUSED, PAUSES, SKIPPED, SINCE_ROW, SINCE_TIME, MOST_ROWS, MOST_SECONDS = range(
    12
)
NOTHING, DIED, RETURNED, LASTED = range(4)


@kernel
def judge(state: Array, rows: tuple[Array, Array, Array, Array], row: int, skipped: Array) -> tuple[int, int]:
    """Mark the rows to skip from `row` on, as far as the first that starts or ends a pause. Give the next, and why."""
    labels, counts, times, training = rows
    seen, clicks, shown, total, paused = state[ROWS], state[CLICKS], state[TRIALS], state[EVIDENCE], state[PAUSED] > 0
    most = state[MOST_ROWS]
    if most == AUTOMATIC:
        most = min(LONGEST_ROWS if np.isnan(state[SINCE_TIME]) else np.inf, max(state[SINCE_ROW], FEWEST_ROWS))
    rate, event = state[RATE], NOTHING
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
            elif seen - state[SINCE_ROW] > most or times[at] - state[SINCE_TIME] > state[MOST_SECONDS]:
                event, clicks, shown = LASTED, 0.0, 0.0
            else:
                skipped[at] = True
        else:
            total = max(total + gain, 0.0) if clicks >= FEWEST_CLICKS else 0.0
            if total > PROOF:
                event, state[SINCE_ROW], state[SINCE_TIME] = DIED, seen, times[at]
            shown += count
            if clicked > 0:  # so the usual rate stands still while there are no clicks
                kept = MEMORY_CLICKS / (MEMORY_CLICKS + clicked)
                clicks, shown = kept * (clicks + clicked), kept * shown
                rate = clicks / shown
    state[ROWS], state[CLICKS], state[TRIALS], state[RATE] = seen, clicks, shown, rate
    state[EVIDENCE] = total if event == NOTHING else 0.0
    return row, event


class Guard:
    """Its state lives in the model's extras, so it is saved and resumed with the model."""

    def __init__(self, model: Model, state: Array, quiet: bool = False) -> None:
        self.model, self.state, self.quiet = model, state, quiet

    @classmethod
    def of(cls, model: Model, given: Given) -> "Guard | None":
        """The guard that the options ask for or, where they don't say, that a resumed model had."""
        options = Guarding.pick(given)
        usual = Following.pick(given).follow or "guard" in model.extras or bool(options.longest_pause)
        if not (usual if options.guard is None else options.guard):
            if options.longest_pause:
                raise UsageError("--longest-pause can't be used with --no-guard")
            model.extras.pop("guard", None)
            return None
        limit = options.longest_pause
        if limit and math.isfinite(limit.seconds) and not model.schema.time:
            raise UsageError("--longest-pause as a duration needs a time column; give a number of rows, or --time")
        if "guard" not in model.extras:
            model.extras["guard"] = np.zeros(MOST_SECONDS + 1)
            limit = limit or Length(AUTOMATIC, LONGEST_SECONDS)
        if limit:
            model.extras["guard"][MOST_ROWS:] = limit
        return cls(model, model.extras["guard"])

    def twin(self) -> "Guard":
        """One that decides as this one would from here on, and says nothing."""
        return Guard(self.model, self.state.copy(), quiet=True)

    def route(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        state = self.state
        for routed in stream:
            batch, row = routed.batch, 0
            rows = batch.labels, trials(batch, self.model.schema), batch.times, routed.mask(Fate.TRAINED)
            skipped = np.zeros(len(batch), bool)
            while row < len(batch):
                row, event = judge(state, rows, row, skipped)
                if event != NOTHING:
                    state[PAUSED] = event == DIED
                    state[PAUSES] += event == DIED
                    if not self.quiet:
                        log.warning("%s, line %d: %s", batch.source, batch.lines[row - 1], self.explain(event))
            state[SKIPPED] += (count := np.count_nonzero(skipped))
            yield routed.divert(skipped, Fate.SKIPPED) if count else routed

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
