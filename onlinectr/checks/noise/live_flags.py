"""The noise flags of a live run, which can't look back: each row is flagged as it goes by, and the state is saved."""

from typing import Any

import numpy as np

from onlinectr.checks.noise.changes import ChangeDetector, warn
from onlinectr.checks.noise.guard import Guard, NoGuard
from onlinectr.checks.noise.unlikely_rows import RowFlags
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.model.model import Model
from onlinectr.model.steps import Callback, Step
from onlinectr.support.routing import Status


class NoiseMonitor(Callback):
    """Rows that the guard skips count as a stretch."""

    def __init__(self, model: Model, threshold: float | None, guard: NoGuard, file: NoiseFile | None) -> None:
        self.model, self.guard, self.file = model, guard, file
        self.rows = RowFlags(model.schema, threshold)
        self.rows.state = model.extras.setdefault("flags", self.rows.state)
        self.changes = ChangeDetector(model.schema, model.extras, "changes.")
        self.counts = model.extras.setdefault("flagged", np.zeros(2, np.int64))  # unlikely rows, and rows in stretches

    def trained(self, step: Step) -> None:
        routed, rows, scores = step
        if self.changes.schema is not self.model.schema:
            self.changes.use(self.model.schema)
        changed = np.zeros(len(rows), bool)
        for change in self.changes.scan(rows, flags=changed):
            if not isinstance(self.guard, Guard):  # which has said it
                warn(change, rows)
        unlikely = self.rows.flag(rows, scores) & ~changed
        skipped = np.zeros(len(routed.batch), bool) if self.guard.skipped is None else self.guard.skipped
        self.counts += np.count_nonzero(unlikely), np.count_nonzero(changed) + np.count_nonzero(skipped)
        if self.file and routed.batch.cells:
            trained = routed.mask(Status.TRAINED)
            probabilities, reasons = np.full(len(trained), np.nan), 2 * skipped
            probabilities[trained], reasons[trained] = scores.probabilities, unlikely + 2 * changed
            at = np.flatnonzero(reasons)
            self.file.write(routed.batch[at], np.where(reasons[at] == 1, "row", "stretch").tolist(), probabilities[at])

    def summary(self) -> dict[str, Any]:
        unlikely, in_stretches = self.counts.tolist()
        return {
            "flagged": unlikely + in_stretches,
            "expected_by_chance": self.rows.expected_by_chance,
            "reasons": {"row": unlikely, "stretch": in_stretches, "source": 0},
            "stretches": [stretch.summary() for stretch in self.changes.noise()],
            "sources_found": None,
            "sources": [],
            "rate_change": self.changes.current_ratio(),
        }
