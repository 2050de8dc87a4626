"""A live run's row counts, rolling metrics and output files. They are checkpointed, and continue after a restart."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from onlinectr.analysis.predictions import PredictionFile
from onlinectr.batch import Array, Batch
from onlinectr.checks.bad_rows import RowValidator
from onlinectr.checks.noise.guard import NoGuard
from onlinectr.checks.noise.live_flags import NoiseMonitor
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.model.scorecard import PREDICTED, Tally
from onlinectr.model.steps import Callback, Step, Summary
from onlinectr.options.config import Config
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.training.live.resumable import Resumable
from onlinectr.training.loop import LearningLoop
from onlinectr.training.stages.callbacks import Recorder


@dataclass
class OutputState:
    extents: dict[str, list[int]] = stored("extents", dict)  # see `Resumable`
    with_ids: bool | None = stored("ids", None)  # of --predictions
    noise_columns: Sequence[str] | None = stored("noise_columns", None)
    log_time: float | None = stored("log_time", None)  # of the last row read


LIVE = "live"  # the name of its entry among a model's saved components


class RunMetrics(Callback):
    """Opens the outputs, and so makes the validator and the noise monitor, which write to two of them."""

    def __init__(
        self, loop: LearningLoop, saved: SavedComponents, guard: NoGuard, config: Config, files: contextlib.ExitStack
    ) -> None:
        model = self.model = loop.model
        own = saved.take(LIVE)
        self.counts = loop.counts
        with restoring("the model's record of its live run"):
            state = self.state = own.read(OutputState)
            own.fill("counts", self.counts.counts)
        self.recent = Recent(config.following.recent_rows, own.get("recent"))
        self.outputs = Resumable(state.extents, files)

        def output(name: str, path: str | None) -> tuple[BinaryIO | None, bool]:
            return self.outputs.open(name, path) if path else (None, False)

        self.validator = RowValidator(
            model.schema, config.bad_rows.strict, output("rejects", config.bad_rows.rejects)[0], live=True
        )
        file, begun = output("predictions", config.reporting.predictions)
        self.recorder = file and Recorder(PredictionFile(file, model.schema, (), state.with_ids if begun else None))
        file, begun = output("noise_out", config.noise.noise_out)
        self.noise = NoiseFile(file, state.noise_columns if begun else None) if file else None
        self.monitor = NoiseMonitor(model, saved, config.noise.noise_threshold, guard, self.noise)

    def scored(self, step: Step) -> None:
        times = step.routed.batch.times
        known = times[np.isfinite(times)]
        if len(known):
            self.state.log_time = float(known[-1])
        if self.recorder:
            self.recorder.scored(step)

    def trained(self, step: Step) -> None:
        self.recent.add(step.rows, step.scores.probabilities)

    def save(self) -> dict[str, Saved]:
        """It syncs the output files. The recent rows are private, since they have each row's label."""
        self.state.extents = self.outputs.sync()
        if self.recorder:
            self.state.with_ids = self.recorder.file.with_ids
        if self.noise:
            self.state.noise_columns = self.noise.names
        return {LIVE: Saved(to_json(self.state), {"counts": self.counts.counts}, {"recent": self.recent.rows()})}

    def summary(self) -> Summary:
        recent = self.recent.tally()
        return {
            "recent": recent.metrics(recent.rate),
            "click_rates": {"all": click_rates(self.model.progressive.whole), "recent": click_rates(recent)},
        }


def click_rates(tally: Tally) -> dict[str, float | None]:
    if not tally.weight:
        return {"observed": None, "predicted": None}
    return {"observed": tally.rate, "predicted": float(tally.bins[:, PREDICTED].sum()) / tally.weight}


class Recent:
    """A ring of the last `size` rows' predictions, labels and weights. `kept` is an earlier one's `rows()`."""

    @restoring("the model's record of recent rows")
    def __init__(self, size: int, kept: Array | None = None) -> None:
        self.ring = np.zeros((3, size), np.float32)
        self.seen = 0
        if kept is not None:
            self.put(*kept)

    def add(self, batch: Batch, probabilities: Array) -> None:
        self.put(probabilities, batch.labels, batch.weights)

    def put(self, *columns: Array) -> None:
        size = self.ring.shape[1]
        count, at = min(len(columns[0]), size), self.seen % size
        before_turn = min(count, size - at)
        for ring, column in zip(self.ring, columns, strict=True):
            latest = column[len(column) - count :]
            ring[at : at + before_turn], ring[: count - before_turn] = latest[:before_turn], latest[before_turn:]
        self.seen += count

    def rows(self) -> Array:
        """float32 [3, rows], the oldest first."""
        return np.roll(self.ring[:, : self.seen], -self.seen, axis=1) if self.seen else self.ring[:, :0]

    def tally(self) -> Tally:
        tally = Tally()
        tally.add(*map(np.ascontiguousarray, self.rows()))
        return tally
