"""`fit`: a first pass, whatever further passes were asked for, the hold-out, and the model file."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

from onlinectr import store
from onlinectr.batch import Batch
from onlinectr.errors import UsageError
from onlinectr.live.handover import Handover
from onlinectr.model import Model
from onlinectr.noise.flags import Findings, NoiseDetector
from onlinectr.options.declare import Given
from onlinectr.options.running import Noise, Saving, Validation
from onlinectr.outputs.files import create
from onlinectr.outputs.tables import NoiseFile
from onlinectr.pipeline.callbacks import callbacks_for, need_cells
from onlinectr.pipeline.discovery import SortedLabelCheck, require_clicks, restarting
from onlinectr.pipeline.resuming import check_options, resume
from onlinectr.pipeline.stream import TrainingStream
from onlinectr.routing import Routed, Status
from onlinectr.runs import denoise
from onlinectr.runs.passes import more_passes
from onlinectr.sources.logs import Log
from onlinectr.sources.rereading import rereadable
from onlinectr.summary import NOT_DENOISED, add_metrics, add_shares, columns, timing
from onlinectr.training import BackgroundCallbacks, Callback, OnProgress, Step, Summary, assess, score, train


def fit(logs: Sequence[Log], given: Given, tell: OnProgress) -> tuple[Model, Summary]:
    began = time.perf_counter()
    check(given)
    saving, noise = Saving.pick(given), Noise.pick(given)

    def attempt(given: Given, files: contextlib.ExitStack) -> tuple[Model, Summary]:
        fitting = Fit(logs, given, tell, files)
        summary = fitting.run()
        return fitting.model, summary

    with contextlib.ExitStack() as held:
        if saving.model:
            held.enter_context(store.writing(saving.model))
        if given.get("cluster"):
            from onlinectr.cluster.connection import scheduler, shared

            logs, given = shared(logs), {**given, "cluster": held.enter_context(scheduler(given["cluster"]))}
        if noise.denoise or noise.noise_out or Validation.pick(given).passes > 1:
            logs = [rereadable(one, held) for one in logs]
        model, summary = restarting(attempt, logs, given)
        if saving.model:
            store.save(model, saving.model)
    return model, summary | {"timing": timing(began, summary["rows"]["read"])}


def check(given: Given) -> None:
    """Refuse what makes no sense, before any reading."""
    saving = Saving.pick(given)
    check_options(given, saving.resume)
    if saving.model and os.path.exists(saving.model) and not (saving.overwrite or saving.resume):
        raise UsageError(f"{saving.model} exists; give --overwrite to replace it, or --resume to go on training it")
    if saving.resume and (Noise.pick(given).denoise or Validation.pick(given).passes > 1):
        raise UsageError("--denoise and --passes train a model from the start, so they can't be used with --resume")


class Searching(Callback):
    def __init__(self, search: NoiseDetector) -> None:
        self.search = search

    def trained(self, step: Step) -> None:
        self.search.add(step.rows, step.scores)


class Fit:
    """One attempt. `model` is whichever is best so far."""

    def __init__(self, logs: Sequence[Log], given: Given, tell: OnProgress, files: contextlib.ExitStack) -> None:
        self.validation, self.noise, saving = Validation.pick(given), Noise.pick(given), Saving.pick(given)
        resumed = resume(saving.model, given) if saving.model and saving.resume else None
        self.course = TrainingStream(logs, given, resumed, need_cells(given), tell)
        self.model = self.course.model
        self.files = files
        self.callbacks = callbacks_for(self.model, given, files)
        self.noise_file = NoiseFile(create(self.noise.noise_out, files)) if self.noise.noise_out else None

    def run(self) -> Summary:
        course, validation = self.course, self.validation
        borrowed = (self.noise.denoise or validation.passes > 1) and not validation.holds_out
        if borrowed:
            course.hold_out_last_tenth()
        learn_holdout = bool(validation.learn_holdout or borrowed)
        self.callbacks.append(Handover([Status.TRAINED, Status.HELD_OUT] if learn_holdout else [Status.TRAINED]))
        findings = self.first_pass()
        summary: Summary = {"rows": course.counts.summary(), "progressive": None, "holdout": None}
        base_rate = self.model.base_rate
        add_metrics(summary, "progressive", self.model.progressive, base_rate)
        summary["noise"] = self.second_pass(findings)

        def rows(doing: str) -> Iterator[Routed]:
            if summary["noise"]["kept"] == "first":
                return course.again(doing)
            return denoise.without_noise(denoise.flagged_rows(course, findings, doing))

        if validation.passes > 1:
            summary["passes"] = more_passes(self.model, course, rows, validation.passes)
        add_shares(summary, self.model)
        if course.held:
            add_metrics(
                summary,
                "holdout",
                assess(self.model, score(self.model.predict, course.held), self.callbacks),
                base_rate,
            )
            summary["holdout"] = course.holdout.describe() | summary["holdout"]
            chooses = ["--denoise"] * bool(summary["noise"]["dropped"] and not self.noise.keep)
            chooses += ["--passes"] * (validation.passes > 1)
            summary["holdout"] |= {"learned": learn_holdout, "chose": chooses}
        summary |= course.remarks() | {"columns": columns(self.model.schema)}
        for callback in self.callbacks:
            callback.finish(self.model, summary)
        if learn_holdout:
            held: Iterator[Batch] = (routed.batch for routed in course.held)
            if self.noise.denoise and self.noise.keep != "first":
                held = denoise.worth_learning(course, findings, self.model, summary["noise"]["kept"])
            for batch in held:
                self.model.learn(batch)
        return summary

    def first_pass(self) -> Findings:
        search = NoiseDetector(
            self.model.schema, self.noise.noise_threshold, bool(self.noise.denoise or self.noise.noise_out)
        )
        searching = BackgroundCallbacks([Searching(search), SortedLabelCheck()], self.files)
        for step in train(self.model, self.course.first(self.files)):
            for callback in (searching, *self.callbacks):
                callback.trained(step)
        searching.finish(self.model, {})
        require_clicks(self.model.schema, search.seen, self.model.progressive.whole.clicks)
        return Findings(search)

    def second_pass(self, findings: Findings) -> Summary:
        """Write out the flagged rows and train without them, as far as either was asked for."""
        file = self.noise_file
        first = second = self.model
        if self.noise.denoise and (findings.flagged or findings.sources):
            second = denoise.second_model(first, denoise.flagged_rows(self.course, findings, "second pass", file))
        elif file:
            for _ in denoise.flagged_rows(self.course, findings, "writing noise", file):
                pass
        if not self.noise.denoise:
            return findings.summary() | NOT_DENOISED
        one, two = denoise.compare(self.course, findings, first, second)
        verdict = denoise.choose(one, two, findings.flagged, self.noise.keep)
        self.model = second if verdict["kept"] == "second" else first
        return findings.summary() | verdict
