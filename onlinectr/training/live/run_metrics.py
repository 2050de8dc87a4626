"""A live run's row counts, rolling metrics and output files. They are checkpointed, and continue after a restart."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from onlinectr.analysis.predictions import PredictionFile
from onlinectr.analysis.summary import NOT_DENOISED, add_metrics, add_shares, columns
from onlinectr.batch import Array, Batch
from onlinectr.checks.bad_rows import RowValidator
from onlinectr.checks.noise.guard import guard_for
from onlinectr.checks.noise.live_flags import NoiseMonitor
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.model.model import Model
from onlinectr.model.scorecard import PREDICTED, Tally
from onlinectr.model.steps import Step, Summary
from onlinectr.options.config import Config
from onlinectr.support.notes import Note, restoring, stored
from onlinectr.support.routing import RowCounts
from onlinectr.training.live.resumable import Resumable
from onlinectr.training.stages.callbacks import Recorder
from onlinectr.training.stages.comparers import comparers


@dataclass
class OutputState:
    extents: dict[str, list[int]] = stored("extents", dict)  # see `Resumable`
    with_ids: bool | None = stored("ids", None)  # of --predictions
    noise_columns: Sequence[str] | None = stored("noise_columns", None)
    log_time: float | None = stored("log_time", None)  # of the last row read


OUTPUT_STATE = Note("ledger", OutputState)


class RunMetrics:
    def __init__(self, model: Model, config: Config, files: contextlib.ExitStack) -> None:
        self.model, extras = model, model.extras
        self.state = state = OUTPUT_STATE.read(model.notes) or OutputState()
        self.outputs = Resumable(state.extents, files)
        self.guard = guard_for(model, config, bool(config.reporting.predictions or config.noise.noise_out))
        self.counts = RowCounts()
        self.counts.counts = extras.setdefault("counts", self.counts.counts)
        self.recent = Recent(config.following.recent_rows, extras.get("recent"))
        self.comparers = comparers(model, config)  # these cover the rows since the last restart

        def output(name: str, path: str | None) -> tuple[BinaryIO | None, bool]:
            return self.outputs.open(name, path) if path else (None, False)

        self.validator = RowValidator(
            model.schema, config.bad_rows.strict, output("rejects", config.bad_rows.rejects)[0], live=True
        )
        file, begun = output("predictions", config.reporting.predictions)
        self.recorder = file and Recorder(PredictionFile(file, model.schema, (), state.with_ids if begun else None))
        file, begun = output("noise_out", config.noise.noise_out)
        self.noise = NoiseFile(file, state.noise_columns if begun else None) if file else None
        self.monitor = NoiseMonitor(model, config.noise.noise_threshold, self.guard, self.noise)

    def add(self, step: Step) -> None:
        routed, rows, scores = step
        self.counts.add(routed)
        if len(times := routed.batch.times[np.isfinite(routed.batch.times)]):
            self.state.log_time = float(times[-1])
        self.recent.add(rows, scores.probabilities)
        self.monitor.trained(step)
        for comparer in self.comparers:
            comparer.trained(step)
        if self.recorder:
            self.recorder.trained(step)

    def save(self) -> None:
        """Sync the output files, and put everything else in the model."""
        self.state.extents = self.outputs.sync()
        if self.recorder:
            self.state.with_ids = self.recorder.file.with_ids
        if self.noise:
            self.state.noise_columns = self.noise.names
        self.model.notes |= OUTPUT_STATE.entry(self.state)
        self.guard.save()
        self.model.extras["recent"] = self.recent.rows()

    def summary(self) -> Summary:
        model, rows = self.model, self.counts.summary()
        summary: Summary = {"rows": rows, "progressive": None, "holdout": None}
        add_metrics(summary, "progressive", model.progressive, model.base_rate)
        add_shares(summary, model)
        for comparer in self.comparers:
            comparer.finish(model, summary)
        recent = self.recent.tally()
        summary["recent"] = recent.metrics(recent.rate)
        summary["click_rates"] = {"all": click_rates(model.progressive.whole), "recent": click_rates(recent)}
        summary["noise"] = self.monitor.summary() | NOT_DENOISED
        return summary | self.guard.summary() | {"columns": columns(model.schema)}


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
