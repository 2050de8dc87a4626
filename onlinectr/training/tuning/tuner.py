"""`tune`: many models in one read of the log, ranked by progressive loss and confirmed on the hold-out."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Sequence

import tomli_w

from onlinectr.analysis.summary import columns, timing
from onlinectr.batch import Batch
from onlinectr.logs.columns.masking import masked
from onlinectr.logs.outputs.files import create
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import restartable
from onlinectr.model.model import Model
from onlinectr.model.steps import OnProgress, Summary
from onlinectr.options.config import Config
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.routing import Status
from onlinectr.support.saved import SavedComponents
from onlinectr.training.loop import require_clicks
from onlinectr.training.stages.discovery import restarting
from onlinectr.training.stages.stream import TrainingStream
from onlinectr.training.tuning.trials import Result, Trial, run_trials
from onlinectr.training.tuning.tuning_plan import SAMPLE_ROWS, TuningPlan, plan


def tune(logs: Sequence[Log], config: Config, on_progress: OnProgress) -> Summary:
    began = time.perf_counter()
    tuning = config.tuning
    tuning.axes(config.learning)  # refuses too large a grid, before anything is read
    cluster = config.parallel.cluster
    config = config.updated(cluster=None)  # the workers share out the trials, not the parsing
    logs = restartable(logs)

    def attempt(config: Config, files: contextlib.ExitStack) -> Summary:
        stream = stream_for(logs, config, None, on_progress)
        schema = stream.model.schema
        sample, rest = split(training_rows(stream, files), SAMPLE_ROWS)
        chosen = plan(stream.model.options, tuning, schema, sample)
        if cluster:
            results = run_on_cluster(cluster, chosen.trials, stream, rest)
        else:
            results = run_trials(chosen.trials, schema, itertools.chain(sample, rest), stream.held)
        holdout = stream.holdout.describe() if stream.held else None
        summary: Summary = {"rows": stream.loop.counts.summary(), "holdout": holdout, **verdict(chosen, results)}
        text = {"text": tuple(map(schema.title, schema.text))} if schema.text else {}  # a single learner finds none
        summary["config"] = config.layout.stated() | config.roles.stated() | text | summary["best"]["options"]
        return summary | {"columns": columns(schema)}

    summary = restarting(attempt, config, logs)
    if tuning.out:
        with contextlib.ExitStack() as files:
            tomli_w.dump(summary["config"], create(tuning.out, files))
    return summary | {"timing": timing(began, summary["rows"]["read"])}


def stream_for(logs: Sequence[Log], config: Config, model: Model | None, on_progress: OnProgress) -> TrainingStream:
    """A leak always starts the run again, since trials can't drop a column in place."""
    return TrainingStream(logs, config, model, SavedComponents(), on_progress, can_restart=lambda: True)


def run_on_cluster(address: str, trials: list[Trial], stream: TrainingStream, rest: Iterator[Batch]) -> list[Result]:
    """Each worker reads the log for a share of the trials, while it is read here to be validated and counted."""
    from onlinectr.training.cluster.connection import connect, shared

    logs, model = shared(stream.logs), stream.model
    with connect(address) as client:
        workers = min(sum(client.nthreads().values()), len(trials))
        config = stream.config.updated(**model.layout.stated(), rejects=None)
        shares = [
            client.submit(run_share, trials[first::workers], logs, config, model.schema, pure=False)
            for first in range(workers)
        ]
        for _ in rest:
            pass
        by_options = {result.options: result for share in shares for result in share.result()}
    return [by_options[options] for trial in trials for options in trial]


def run_share(trials: list[Trial], logs: Sequence[Log], config: Config, schema: Schema) -> list[Result]:
    stream = stream_for(logs, config, Model(Layout(), schema, Learning(bits=4)), lambda _: None)
    logging.getLogger("onlinectr").handlers = [logging.NullHandler()]  # the client gives the same warnings
    return run_trials(trials, schema, training_rows(stream, contextlib.ExitStack()), stream.held)


def training_rows(stream: TrainingStream, files: contextlib.ExitStack) -> Iterator[Batch]:
    rows, clicked = 0, False
    for routed in stream.first(files):
        batch = routed.rows(Status.TRAINED)
        rows += len(batch)
        clicked = clicked or bool(batch.labels @ batch.weights)
        yield from (masked(part, stream.model.schema) for part in stream.loop.parts(batch))
    stream.loop.conclude()
    require_clicks(stream.model.schema, rows, clicked)


def split(batches: Iterator[Batch], rows: int) -> tuple[list[Batch], Iterator[Batch]]:
    """Exactly the first `rows` rows, if there are that many, and the rest."""
    first = []
    for batch in batches:
        first.append(batch[:rows])
        if rows < len(batch):
            return first, itertools.chain([batch[rows:]], batches)
        rows -= len(batch)
    return first, batches


def verdict(chosen: TuningPlan, results: list[Result]) -> Summary:
    """Rank the trials. The best has the lowest progressive loss of those no worse than the baseline when held out."""
    by_options = {result.options: result for result in results}
    baseline = by_options[chosen.baseline]
    ranked = sorted(results, key=lambda result: result.progressive)
    best = next(result for result in ranked if (result.holdout or 0) <= (baseline.holdout or 0))
    crosses = [
        {"cross": after.options.cross[-1], **gains(before, after)}
        for before, after in itertools.pairwise(by_options[step] for step in chosen.selection)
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
