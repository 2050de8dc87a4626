"""`tune`: many models in one read of the log, ranked by progressive loss and confirmed on the hold-out."""

import contextlib
import itertools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from onlinectr.batch import Batch
from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout, Roles
from onlinectr.options.tuning import Tuning
from onlinectr.outputs.files import create
from onlinectr.pipeline.discovery import require_clicks, restarting
from onlinectr.pipeline.stream import TrainingStream
from onlinectr.routing import Status
from onlinectr.schema import Schema
from onlinectr.sources.logs import Log
from onlinectr.summary import columns, timing
from onlinectr.training import OnProgress, Summary
from onlinectr.tuning.plan import SAMPLE_ROWS, TuningPlan, plan
from onlinectr.tuning.trials import Result, Trial, run_trials


def tune(logs: Sequence[Log], given: Given, tell: OnProgress) -> Summary:
    began, tuning = time.perf_counter(), Tuning.pick(given)
    tuning.axes(Learning.pick(given))  # refuse too many before any reading
    cluster, given = given.get("cluster"), {name: value for name, value in given.items() if name != "cluster"}

    def attempt(given: Given, files: contextlib.ExitStack) -> Summary:
        course = TrainingStream(logs, given, None, False, tell)
        schema = course.model.schema
        sample, rest = split(training_rows(course, files), SAMPLE_ROWS)
        chosen = plan(course.model.options, tuning, schema, sample)
        if cluster:
            results = race_apart(cluster, chosen.trials, course, rest)
        else:
            results = run_trials(chosen.trials, schema, itertools.chain(sample, rest), course.held)
        holdout = course.holdout.describe() if course.held else None
        summary: Summary = {"rows": course.counts.summary(), "holdout": holdout, **verdict(chosen, results)}
        summary["config"] = Layout.pick(given).stated() | Roles.pick(given).stated() | summary["best"]["options"]
        return summary | {"columns": columns(schema)}

    summary = restarting(attempt, logs, given)
    if tuning.out:
        with contextlib.ExitStack() as files:
            create(tuning.out, files).write(toml(summary["config"]).encode())
    return summary | {"timing": timing(began, summary["rows"]["read"])}


def race_apart(address: str, trials: list[Trial], course: TrainingStream, rest: Iterator[Batch]) -> list[Result]:
    """Each worker reads the log for a share of the trials, while it is read here to be screened and counted."""
    from onlinectr.cluster.connection import connect, shared

    logs, model = shared(course.logs), course.model
    with connect(address) as client:
        ways = min(sum(client.nthreads().values()), len(trials))
        given = {**course.given, **model.layout.stated(), "rejects": None}
        shares = [
            client.submit(race_share, trials[way::ways], logs, given, model.schema, pure=False) for way in range(ways)
        ]
        for _ in rest:
            pass
        of = {result.options: result for share in shares for result in share.result()}
    return [of[options] for trial in trials for options in trial]


def race_share(trials: list[Trial], logs: Sequence[Log], given: Given, schema: Schema) -> list[Result]:
    course = TrainingStream(logs, given, Model(Layout(), schema, Learning(bits=4)), False, lambda _: None)
    logging.getLogger("onlinectr").handlers = [logging.NullHandler()]  # the client gives the same warnings
    return run_trials(trials, schema, training_rows(course, contextlib.ExitStack()), course.held)


def training_rows(course: TrainingStream, files: contextlib.ExitStack) -> Iterator[Batch]:
    rows, clicked = 0, False
    for routed in course.first(files):
        batch = routed.rows(Status.TRAINED)
        rows, clicked = rows + len(batch), clicked or bool(batch.labels @ batch.weights)
        yield batch
    require_clicks(course.model.schema, rows, clicked)


def split(batches: Iterator[Batch], rows: int) -> tuple[list[Batch], Iterator[Batch]]:
    """Exactly the first `rows` rows, if there are that many, and the rest."""
    first = []
    for batch in batches:
        first.append(batch[:rows])
        if (rows := rows - len(batch)) < 0:
            return first, itertools.chain([batch[rows:]], batches)
    return first, batches


def verdict(chosen: TuningPlan, results: list[Result]) -> Summary:
    """The best is the first by progressive loss that does no worse on the hold-out than `fit` would have anyway."""
    of = {result.options: result for result in results}
    baseline = of[chosen.baseline]
    ranked = sorted(results, key=lambda result: result.progressive)
    best = next(result for result in ranked if (result.holdout or 0) <= (baseline.holdout or 0))
    crosses = [
        {"cross": after.options.cross[-1], **gains(before, after)}
        for before, after in itertools.pairwise(of[step] for step in chosen.ladder)
    ]
    return {
        "trials": [entry(result) for result in ranked],
        "baseline": entry(baseline),
        "best": entry(best) | gains(baseline, best),
        "crosses": crosses,
    }


def entry(result: Result) -> Summary:
    return {"options": result.options.stated(), "progressive": result.progressive, "holdout": result.holdout}


def gains(before: Result, after: Result) -> Summary:
    """The share of log loss that is saved."""
    holdout = 1 - after.holdout / before.holdout if after.holdout and before.holdout else None
    return {"progressive_gain": 1 - after.progressive / before.progressive, "holdout_gain": holdout}


def toml(options: dict[str, Any]) -> str:
    """JSON's strings, numbers, booleans and lists are TOML's too, except that JSON leaves DEL bare."""
    text = "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in options.items())
    return text.replace("\x7f", r"\u007f")
