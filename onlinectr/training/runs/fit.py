"""`fit`: a first pass, whatever further passes were asked for, the hold-out, and the model file."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence

from onlinectr.analysis.summary import NOT_DENOISED, add_metrics, add_shares, columns, timing
from onlinectr.batch import Batch
from onlinectr.checks.leaks.leak_filter import LeakFilter
from onlinectr.checks.noise.flags import Findings, NoiseDetector
from onlinectr.errors import OutputError, UsageError
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.logs.outputs.files import create
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import can_restart, rereadable, restartable
from onlinectr.model import store
from onlinectr.model.model import Model
from onlinectr.model.steps import BackgroundCallbacks, Callback, OnProgress, Step, Summary, assess, score
from onlinectr.options.config import Config
from onlinectr.support.routing import Routed
from onlinectr.training.runs import denoise
from onlinectr.training.runs.passes import more_passes
from onlinectr.training.stages.callbacks import callbacks_for
from onlinectr.training.stages.discovery import require_clicks, restarting
from onlinectr.training.stages.learned_files import LearnedFiles
from onlinectr.training.stages.open_reader import checkpointing
from onlinectr.training.stages.resuming import resume
from onlinectr.training.stages.stream import TrainingStream

log = logging.getLogger(__name__)


def fit(logs: Sequence[Log], config: Config, on_progress: OnProgress) -> tuple[Model, Summary]:
    began = time.perf_counter()
    check(config)
    saving, noise = config.saving, config.noise
    saved: list[str] = []

    def attempt(config: Config, files: contextlib.ExitStack) -> tuple[Model, Summary]:
        fitting = Fit(logs, config, on_progress, files)
        summary = fitting.run()
        if saving.model:
            with checkpointing(fitting.stream.reader, fitting.stream.config, fitting.model):
                store.save(fitting.model, saving.model)  # before `files` closes, which replaces the other outputs
            saved.append(saving.model)
        return fitting.model, summary

    with contextlib.ExitStack() as held:
        if saving.model:
            held.enter_context(store.writing(saving.model))
        if config.parallel.cluster:
            from onlinectr.training.cluster.connection import scheduler, shared

            logs, config = shared(logs), config.updated(cluster=held.enter_context(scheduler(config.parallel.cluster)))
        if noise.denoise or noise.noise_out or config.validation.passes > 1:
            logs = [rereadable(one, held) for one in logs]
        logs = restartable(logs)
        try:
            model, summary = restarting(attempt, config, logs)
        except OutputError as error:
            raise OutputError(". The model was saved as ".join([str(error), *saved])) from None
    return model, summary | {"timing": timing(began, summary["rows"]["read"])}


def check(config: Config) -> None:
    """Refuse conflicting options before anything is read."""
    saving = config.saving
    if saving.model and os.path.exists(saving.model) and not (saving.overwrite or saving.resume):
        raise UsageError(f"{saving.model} exists; give --overwrite to replace it, or --resume to continue training it")
    if saving.resume and (config.noise.denoise or config.validation.passes > 1):
        raise UsageError("--denoise and --passes train a model from the start, so they can't be used with --resume")


class NoiseCallback(Callback):
    def __init__(self, search: NoiseDetector) -> None:
        self.search = search

    def trained(self, step: Step) -> None:
        self.search.add(step.rows, step.scores)


class Fit:
    """One attempt at a fit. `model` is the best model so far."""

    def __init__(
        self, logs: Sequence[Log], config: Config, on_progress: OnProgress, files: contextlib.ExitStack
    ) -> None:
        saving = config.saving
        resumed = resume(saving.model, config, lambda: logs) if saving.model and saving.resume else None
        self.learned = LearnedFiles(logs, resumed, config.validation, files)
        if logs and not self.learned.unread:  # a job that is run again leaves its outputs as they are
            config = Config.parse({})
        self.validation, self.noise = config.validation, config.noise
        self.stream = TrainingStream(self.learned.unread, config, resumed, on_progress)
        self.model = self.stream.model
        self.files = files
        self.leak_filter = lambda: LeakFilter(self.model, config.roles, lambda: can_restart(logs))
        self.callbacks = [*callbacks_for(self.model, config, files), self.learned]
        self.noise_file = NoiseFile(create(self.noise.noise_out, files)) if self.noise.noise_out else None

    def run(self) -> Summary:
        stream, validation = self.stream, self.validation
        automatic = (self.noise.denoise or validation.passes > 1) and not validation.holds_out
        if automatic:
            stream.hold_out_last_tenth()
        learn_holdout = bool(validation.learn_holdout or automatic)
        self.learned.carries_over = getattr(stream.reader, "saves", False)
        findings = self.first_pass()
        self.learned.enter(stream.logs, stream.ends, self.model.schema)
        summary: Summary = {"rows": stream.counts.summary(), "progressive": None, "holdout": None}
        base_rate = self.model.base_rate
        add_metrics(summary, "progressive", self.model.progressive, base_rate)
        summary["noise"] = self.second_pass(findings)

        def rows(doing: str) -> Iterator[Routed]:
            if summary["noise"]["kept"] == "first":
                return stream.again(doing)
            return denoise.without_noise(denoise.flagged_rows(stream, findings, doing))

        if validation.passes > 1:
            summary["passes"] = more_passes(self.model, stream, rows, validation.passes)
        add_shares(summary, self.model)
        if stream.held:
            add_metrics(
                summary,
                "holdout",
                assess(self.model, score(self.model.predict, stream.held), self.callbacks),
                base_rate,
            )
            summary["holdout"] = stream.holdout.describe() | summary["holdout"]
            chooses = ["--denoise"] * bool(summary["noise"]["dropped"] and not self.noise.keep)
            chooses += ["--passes"] * (validation.passes > 1)
            summary["holdout"] |= {"learned": learn_holdout, "chose": chooses}
        summary |= stream.summary() | {"columns": columns(self.model.schema)}
        for callback in self.callbacks:
            callback.finish(self.model, summary)
        if learn_holdout:
            held: Iterator[Batch] = (routed.batch for routed in stream.held)
            if self.noise.denoise and self.noise.keep != "first":
                held = denoise.worth_learning(stream, findings, self.model, summary["noise"]["kept"])
            leaks = self.leak_filter()
            for batch in held:
                leaks.learn(batch)
            leaks.finish()
        return summary

    def first_pass(self) -> Findings:
        search = NoiseDetector(
            self.model.schema, self.noise.noise_threshold, bool(self.noise.denoise or self.noise.noise_out)
        )
        background = BackgroundCallbacks([NoiseCallback(search)], self.files)
        leaks = self.leak_filter()
        for step in leaks.train(self.stream.first(self.files)):
            for callback in (background, *self.callbacks):
                callback.trained(step)
        background.finish(self.model, {})
        leaks.finish()
        if not (self.learned.any_known or self.model.before_change):
            require_clicks(self.model.schema, search.seen, self.model.progressive.whole.clicks)
        return Findings(search)

    def second_pass(self, findings: Findings) -> Summary:
        """Write out the flagged rows and train without them, as far as either was asked for."""
        file = self.noise_file
        first = second = self.model
        if self.noise.denoise and (findings.flagged or findings.sources):
            second = denoise.second_model(first, denoise.flagged_rows(self.stream, findings, "second pass", file))
        elif file:
            for _ in denoise.flagged_rows(self.stream, findings, "writing noise", file):
                pass
        if not self.noise.denoise:
            return findings.summary() | NOT_DENOISED
        one, two = denoise.compare(self.stream, findings, first, second)
        verdict = denoise.choose(one, two, findings.flagged, self.noise.keep)
        self.model = second if verdict["kept"] == "second" else first
        return findings.summary() | verdict
