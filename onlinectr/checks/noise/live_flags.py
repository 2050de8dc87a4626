"""The noise flags of a live run, which can't look back: each row is flagged as it goes by, and the state is saved."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.check import Check
from onlinectr.checks.noise.changes import ChangeDetector, warn
from onlinectr.checks.noise.findings import REASONS, ROW, STRETCH, UNFLAGGED
from onlinectr.checks.noise.flags import NOT_DENOISED
from onlinectr.checks.noise.guard import Guard, NoGuard
from onlinectr.checks.noise.unlikely_rows import RowFlags
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.model.model import Model
from onlinectr.model.steps import Step
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.records import as_numbers
from onlinectr.support.routing import Status
from onlinectr.support.saved import Saved, SavedComponents

NOISE, CHANGES = "noise", "changes"  # the names of its entries among a model's saved components


@dataclass
class FlagCounts:
    unlikely: int = stored("unlikely", 0)
    in_stretches: int = stored("in_stretches", 0)


class NoiseMonitor(Check):
    """Rows that the guard skips count as a stretch. Only without a guard does it run a change detector itself."""

    def __init__(
        self, model: Model, saved: SavedComponents, threshold: float | None, guard: NoGuard, file: NoiseFile | None
    ) -> None:
        self.model, self.guard, self.file = model, guard, file
        self.rows = RowFlags(model.schema, threshold)
        own, detector = saved.take(NOISE), saved.take(CHANGES)
        with restoring("the model's record of noise"):
            self.counts = own.read(FlagCounts)
            own.fill("unlikely", as_numbers(self.rows.state)[0])
        self.changes = guard.detector if isinstance(guard, Guard) else ChangeDetector(model.schema, detector)

    def save(self) -> dict[str, Saved]:
        saved = {NOISE: Saved(to_json(self.counts), {"unlikely": as_numbers(self.rows.state)[0]})}
        return saved if isinstance(self.guard, Guard) else saved | {CHANGES: self.changes.save()}

    def scan(self, rows: Batch) -> Array:
        """A mask of the rows in a stretch."""
        if self.changes.schema is not self.model.schema:
            self.changes.use(self.model.schema)
        changed = np.zeros(len(rows), bool)
        for change in self.changes.scan(rows, flags=changed):
            warn(change, rows)
        return changed

    def trained(self, step: Step) -> None:
        routed, rows, scores = step.routed, step.rows, step.scores
        trained = routed.mask(Status.TRAINED)
        changed = self.guard.changed[trained] if isinstance(self.guard, Guard) else self.scan(rows)
        unlikely = self.rows.flag(rows, scores) & ~changed
        skipped = np.zeros(len(routed.batch), bool) if self.guard.skipped is None else self.guard.skipped
        self.counts.unlikely += int(np.count_nonzero(unlikely))
        self.counts.in_stretches += int(np.count_nonzero(changed) + np.count_nonzero(skipped))
        if self.file and routed.batch.cells:
            probabilities = np.full(len(trained), np.nan)
            probabilities[trained] = scores.probabilities
            reasons = np.where(skipped, STRETCH, UNFLAGGED)
            reasons[trained] = np.select([changed, unlikely], [STRETCH, ROW], UNFLAGGED)
            at = np.flatnonzero(reasons)
            self.file.write(routed.batch[at], [REASONS[reason] for reason in reasons[at]], probabilities[at])

    def summary(self) -> dict[str, Any]:
        unlikely, in_stretches = self.counts.unlikely, self.counts.in_stretches
        noise = {
            "flagged": unlikely + in_stretches,
            "expected_by_chance": self.rows.expected_by_chance,
            "reasons": {"row": unlikely, "stretch": in_stretches, "source": 0},
            "stretches": [stretch.summary() for stretch in self.changes.noise()],
            "sources_found": None,
            "sources": [],
            "rate_change": self.changes.current_ratio(),
        }
        return {"noise": noise | NOT_DENOISED}
