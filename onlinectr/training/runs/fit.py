"""`fit`: a first pass, whatever further passes were asked for, the hold-out, and the model file."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onlinectr.analysis.evaluation.as_served import as_served
from onlinectr.analysis.summary import add_metrics, add_shares, timing
from onlinectr.batch import Batch
from onlinectr.checks.noise.findings import Findings
from onlinectr.checks.noise.flags import NOT_DENOISED, NoiseDetector, warn_of_last_rows
from onlinectr.errors import OutputError, UsageError
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.logs.outputs.files import create
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import can_restart, rereadable, restartable
from onlinectr.model import store
from onlinectr.model.export.exporting import check_export, export_saved, format_for
from onlinectr.model.model import Model
from onlinectr.model.steps import BackgroundCallbacks, OnProgress, Summary, assess, score
from onlinectr.options.config import Config
from onlinectr.support.routing import Routed
from onlinectr.support.saved import SavedComponents
from onlinectr.training.runs import denoise
from onlinectr.training.runs.passes import more_passes
from onlinectr.training.stages.callbacks import callbacks_for
from onlinectr.training.stages.discovery import restarting
from onlinectr.training.stages.learned_files import LearnedFiles
from onlinectr.training.stages.resuming import resume
from onlinectr.training.stages.stream import TrainingStream

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    model: Model
    components: SavedComponents
    summary: Summary


def fit(logs: Sequence[Log], config: Config, on_progress: OnProgress) -> Fitted:
    began = time.perf_counter()
    check(config)
    saving, noise = config.saving, config.noise
    saved: list[str] = []

    def attempt(config: Config, files: contextlib.ExitStack) -> Fitted:
        run = FitRun(logs, config, on_progress, files)
        if saving.export:
            check_export(run.loop.model, format_for(saving.export))
        summary = run.run()
        if not saving.model:
            return Fitted(run.loop.model, run.loop.saved_components(), summary)
        components = run.loop.checkpoint(saving.model)  # before `files` closes, which replaces the other outputs
        saved.append(saving.model)
        return Fitted(run.loop.model, components, summary)

    with contextlib.ExitStack() as held:
        if saving.model:
            held.enter_context(store.writing(saving.model))
        if config.parallel.cluster:
            from onlinectr.training.cluster.connection import scheduler, shared

            logs = shared(logs)
            address = held.enter_context(scheduler(config.parallel.cluster))
            config = config.updated(cluster=address)
        if noise.denoise or noise.noise_out or config.validation.passes > 1:
            logs = [rereadable(one, held) for one in logs]
        logs = restartable(logs)
        try:
            fitted = restarting(attempt, config, logs)
            if saving.model and saving.export:
                export_saved(saving.model, saving.export)
        except OutputError as error:
            raise OutputError(". The model was saved as ".join([str(error), *saved])) from None
    fitted.summary["timing"] = timing(began, fitted.summary["rows"]["read"])
    return fitted


def check(config: Config) -> None:
    """Refuse conflicting options before anything is read."""
    saving = config.saving
    if saving.model and os.path.exists(saving.model) and not (saving.overwrite or saving.resume):
        raise UsageError(f"{saving.model} exists; give --overwrite to replace it, or --resume to continue training it")
    if saving.resume and (config.noise.denoise or config.validation.passes > 1):
        raise UsageError("--denoise and --passes train a model from the start, so they can't be used with --resume")


class FitRun:
    """One attempt at a fit. The loop's model is the best so far."""

    def __init__(
        self, logs: Sequence[Log], config: Config, on_progress: OnProgress, files: contextlib.ExitStack
    ) -> None:
        resumed: Model | None = None
        saved = SavedComponents()
        if config.saving.model and config.saving.resume:
            resumed, saved = resume(config.saving.model, config, lambda: logs)
        self.learned = LearnedFiles(logs, resumed, saved, config, files)
        if logs and not self.learned.unread:  # a job that is run again leaves its outputs as they are
            config = Config.parse({})
        self.validation = config.validation
        self.noise = config.noise
        self.files = files
        self.stream = TrainingStream(
            self.learned.unread, config, resumed, saved, on_progress, lambda: can_restart(logs)
        )
        self.loop = self.stream.loop
        self.callbacks = callbacks_for(self.loop.model, self.loop.columns.save, config, files)
        self.noise_file = NoiseFile(create(self.noise.noise_out, files)) if self.noise.noise_out else None

    def run(self) -> Summary:
        stream, validation = self.stream, self.validation
        automatic = (self.noise.denoise or validation.passes > 1) and not validation.holds_out
        if automatic:
            stream.hold_out_last_tenth()
        learn_holdout = bool(validation.learn_holdout or automatic)
        findings = self.first_pass()
        summary = self.loop.summary()
        if stream.backtest:
            summary["backtest"] = stream.backtest.days
        base_rate = self.loop.model.base_rate

        summary["noise"] = self.second_pass(findings)
        kept = summary["noise"]["kept"]
        if kept == "first" and not learn_holdout:
            warn_of_last_rows(findings.stretches, findings.search.seen)
        if validation.passes > 1:
            rows = functools.partial(self.rows_again, findings, kept)
            summary["passes"] = more_passes(self.loop.model, stream, rows, validation.passes)
        add_shares(summary, self.loop.model)

        if stream.held:
            self.score_holdout(summary, base_rate)
            summary["holdout"]["learned"] = learn_holdout
        for callback in self.callbacks:
            callback.finish(self.loop.model, summary)
        if learn_holdout:
            self.learn_holdout(findings, kept)
        return summary

    def first_pass(self) -> Findings:
        stream, loop, model = self.stream, self.loop, self.loop.model
        thorough = bool(self.noise.denoise or self.noise.noise_out)
        search = NoiseDetector(model.schema, self.noise.noise_threshold, thorough, stream.guard)
        background = BackgroundCallbacks([search], self.files)
        self.learned.carries_over = getattr(stream.reader, "saves", False)
        loop.attach(background, *self.callbacks, self.learned)
        for routed in stream.first(self.files):
            loop.learn(routed)
        background.wait(0)
        loop.conclude()
        if not (self.learned.any_known or loop.duplicates.skipped or model.before_change):
            loop.require_outcomes(search.seen)
        for step in loop.estimated_steps():
            for callback in self.callbacks:
                callback.trained(step)
        self.learned.enter(stream.logs, stream.ends, model.schema)
        return Findings(search)

    def rows_again(self, findings: Findings, kept: str, doing: str) -> Iterator[Routed]:
        """The rows that the kept model has learned, for another pass."""
        if kept == "first":
            return self.stream.again(doing)
        return denoise.without_noise(denoise.flagged_rows(self.stream, findings, doing))

    def score_holdout(self, summary: Summary, base_rate: float) -> None:
        model = self.loop.model
        labels = self.loop.frozen_labels()
        steps = map(labels, score(model.predict, self.stream.held))
        served = as_served(model, self.stream.config)
        card = assess(model, map(served.frozen, steps) if served else steps, self.callbacks)
        add_metrics(summary, "holdout", card, base_rate)
        chose = []
        if summary["noise"]["dropped"] and not self.noise.keep:
            chose.append("--denoise")
        if self.validation.passes > 1:
            chose.append("--passes")
        summary["holdout"] = self.stream.holdout.describe() | summary["holdout"] | labels.summary() | {"chose": chose}

    def learn_holdout(self, findings: Findings, kept: str) -> None:
        stretches = findings.search.stretches_in(routed.batch for routed in self.stream.held)
        held: Iterator[Batch] = (routed.batch for routed in self.stream.held)
        if self.noise.denoise and self.noise.keep != "first":
            outages = [stretch for stretch in stretches if stretch.is_outage]
            stretches = [stretch for stretch in stretches if not stretch.is_outage]
            held = denoise.worth_learning(self.stream, findings, outages, kept)
        for batch in held:
            self.loop.learn_rows(batch)
        self.loop.conclude()
        trained = findings.search.seen
        rows = trained + self.loop.counts.summary()["held_out"]
        warn_of_last_rows([stretch.shifted(trained) for stretch in stretches], rows)

    def second_pass(self, findings: Findings) -> Summary:
        """Write out the flagged rows and train without them, as far as either was asked for."""
        file = self.noise_file
        first = second = self.loop.model
        if self.noise.denoise and (findings.flagged or findings.sources):
            replay = denoise.flagged_rows(self.stream, findings, "second pass", file)
            second = denoise.second_model(first, findings, replay)
        elif file:
            for _ in denoise.flagged_rows(self.stream, findings, "writing noise", file):
                pass
        if not self.noise.denoise:
            return findings.summary() | NOT_DENOISED
        one, two = denoise.compare(self.stream, findings, first, second)
        verdict = denoise.choose(one, two, findings.flagged, self.noise.keep)
        if verdict["kept"] == "second":
            self.loop.replace_model(second)
        return findings.summary() | verdict
