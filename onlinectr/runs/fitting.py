"""`fit`: a first pass, whatever further passes were asked for, the hold-out, and the model file."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

from onlinectr import store
from onlinectr.batch import Batch
from onlinectr.errors import UsageError
from onlinectr.model import Model
from onlinectr.noise.flags import Findings, Search
from onlinectr.options.declare import Given
from onlinectr.options.noise import Noise
from onlinectr.options.running import Saving, Validation
from onlinectr.outputs.files import create
from onlinectr.outputs.flagged import NoiseFile
from onlinectr.routing import Fate, Routed
from onlinectr.runs import denoising
from onlinectr.runs.aside import Aside
from onlinectr.runs.attempts import Order, require_clicks, restarting
from onlinectr.runs.bookmark import Bookmark
from onlinectr.runs.course import Course
from onlinectr.runs.passes import more_passes
from onlinectr.runs.resuming import check_options, resume
from onlinectr.runs.summary import NOT_DENOISED, add_figures, add_shares, columns, timing
from onlinectr.runs.watchers import need_cells, watchers_for
from onlinectr.sources.logs import Log
from onlinectr.sources.rereading import rereadable
from onlinectr.training import Step, Summary, Tell, Watcher, assess, score, train


def fit(logs: Sequence[Log], given: Given, tell: Tell) -> tuple[Model, Summary]:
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


class Searching(Watcher):
    def __init__(self, search: Search) -> None:
        self.search = search

    def trained(self, step: Step) -> None:
        self.search.add(step.rows, step.scores)


class Fit:
    """One attempt. `model` is whichever is best so far."""

    def __init__(self, logs: Sequence[Log], given: Given, tell: Tell, files: contextlib.ExitStack) -> None:
        self.validation, self.noise, saving = Validation.pick(given), Noise.pick(given), Saving.pick(given)
        resumed = resume(saving.model, given) if saving.model and saving.resume else None
        self.course = Course(logs, given, resumed, need_cells(given), tell)
        self.model = self.course.model
        self.files = files
        self.watchers = watchers_for(self.model, given, files)
        self.noise_file = NoiseFile(create(self.noise.noise_out, files)) if self.noise.noise_out else None

    def run(self) -> Summary:
        course, validation = self.course, self.validation
        borrowed = (self.noise.denoise or validation.passes > 1) and not validation.holds_out
        if borrowed:
            course.hold_out_last_tenth()
        learn_holdout = bool(validation.learn_holdout or borrowed)
        self.watchers.append(Bookmark([Fate.TRAINED, Fate.HELD_OUT] if learn_holdout else [Fate.TRAINED]))
        findings = self.first_pass()
        summary: Summary = {"rows": course.counts.summary(), "progressive": None, "holdout": None}
        base_rate = self.model.base_rate
        add_figures(summary, "progressive", self.model.progressive, base_rate)
        summary["noise"] = self.second_pass(findings)

        def rows(doing: str) -> Iterator[Routed]:
            if summary["noise"]["kept"] == "first":
                return course.again(doing)
            return denoising.without_noise(denoising.flagged_rows(course, findings, doing))

        if validation.passes > 1:
            summary["passes"] = more_passes(self.model, course, rows, validation.passes)
        add_shares(summary, self.model)
        if course.held:
            add_figures(
                summary, "holdout", assess(self.model, score(self.model.predict, course.held), self.watchers), base_rate
            )
            summary["holdout"] = course.holdout.describe() | summary["holdout"]
            chooses = ["--denoise"] * bool(summary["noise"]["dropped"] and not self.noise.keep)
            chooses += ["--passes"] * (validation.passes > 1)
            summary["holdout"] |= {"learned": learn_holdout, "chose": chooses}
        summary |= course.remarks() | {"columns": columns(self.model.schema)}
        for watcher in self.watchers:
            watcher.finish(self.model, summary)
        if learn_holdout:
            held: Iterator[Batch] = (routed.batch for routed in course.held)
            if self.noise.denoise and self.noise.keep != "first":
                held = denoising.worth_learning(course, findings, self.model, summary["noise"]["kept"])
            for batch in held:
                self.model.learn(batch)
        return summary

    def first_pass(self) -> Findings:
        search = Search(self.model.schema, self.noise.noise_threshold, bool(self.noise.denoise or self.noise.noise_out))
        searching = Aside([Searching(search), Order()], self.files)
        for step in train(self.model, self.course.first(self.files)):
            for watcher in (searching, *self.watchers):
                watcher.trained(step)
        searching.finish(self.model, {})
        require_clicks(self.model.schema, search.seen, self.model.progressive.whole.clicks)
        return Findings(search)

    def second_pass(self, findings: Findings) -> Summary:
        """Write out the flagged rows and train without them, as far as either was asked for."""
        file = self.noise_file
        first = second = self.model
        if self.noise.denoise and (findings.flagged or findings.sources):
            second = denoising.second_model(first, denoising.flagged_rows(self.course, findings, "second pass", file))
        elif file:
            for _ in denoising.flagged_rows(self.course, findings, "writing noise", file):
                pass
        if not self.noise.denoise:
            return findings.summary() | NOT_DENOISED
        one, two = denoising.compare(self.course, findings, first, second)
        verdict = denoising.choose(one, two, findings.flagged, self.noise.keep)
        self.model = second if verdict["kept"] == "second" else first
        return findings.summary() | verdict
