"""`inspect`: describes a model and, given a log, its strongest features and each column's importance."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from onlinectr.analysis.inspection.fill import fill
from onlinectr.analysis.inspection.importance import ablation_importance
from onlinectr.analysis.summary import add_metrics, add_shares, columns
from onlinectr.batch import cells_of
from onlinectr.checks.bad_rows import validator_for
from onlinectr.errors import DataError
from onlinectr.logs.columns.masking import rearranged
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import rereadable
from onlinectr.model.model import Model
from onlinectr.model.steps import OnProgress, Progress, Summary
from onlinectr.model.terms import explained, nonlinear, strongest
from onlinectr.options.config import Config
from onlinectr.support.routing import Status
from onlinectr.support.sampling import UniformSample
from onlinectr.training.stages.open_reader import open_reader

MOST_ROWS, FEWEST_ROWS = 100_000, 500
MOST_FEATURES = 2_500_000  # in the sample's rows, which bounds memory

Frozen = contextlib.AbstractContextManager[object]  # in which no other thread changes the model
UNSHARED = contextlib.nullcontext()


def describe(model: Model) -> Summary:
    summary: Summary = {
        "options": dataclasses.asdict(model.options) | {"learner": model.ensemble.names},
        "layout": model.layout.stated(),
        "positive": list(model.schema.positive),
        "negative_rate": model.schema.title(model.schema.rate_column or "") or model.schema.negative_rate,
        "columns": columns(model.schema),
        "rows": {"trained": model.progressive.whole.rows},
        "table": fill(model),
    }
    add_metrics(summary, "progressive", model.progressive, model.base_rate)
    add_shares(summary, model)
    return summary


def examine(
    model: Model, logs: Sequence[Log], config: Config, on_progress: OnProgress, frozen: Frozen = UNSHARED
) -> Summary:
    """The strongest features in a sample of the logs and, where they have labels, what each column saves."""
    schema, fields = model.schema, len(model.features.names)
    most = np.clip(MOST_FEATURES // fields, FEWEST_ROWS, MOST_ROWS)
    with contextlib.ExitStack() as files:
        logs = [rereadable(log, files) for log in logs]
        first = next(iter(open_reader(logs, config, model, labelled=False, keep_cells=True)), None)
        labelled = first is not None and schema.label in cells_of(first).names
        validator = validator_for(schema, config, files)
        sample = UniformSample(int(most), schema.features)
        for routed in validator.route(open_reader(logs, config, model, labelled=labelled, keep_cells=True)):
            on_progress(Progress("sampling", logs, validator.rows))
            sample.add(routed.rows(Status.TRAINED))
        validator.finish(labelled)
    if not sample.seen:
        raise DataError("there is no usable row to inspect")
    _, rows = sample.rows()
    both_classes = rows.labels @ rows.weights and (1 - rows.labels) @ rows.weights
    with frozen:
        rows = rearranged(rows, model.schema)
        return {
            "log": {"rows": validator.rows, "examined": len(rows)},
            "features": strongest(model, rows, config.inspecting.top),
            "nonlinear": nonlinear(model),
            "savings": ablation_importance(model, rows) if both_classes else None,
        }


def explain(model: Model, log: Log, line: int, config: Config, frozen: Frozen = UNSHARED) -> Summary:
    last = None
    for batch in open_reader([log], config, model, labelled=False, keep_cells=True):
        last = batch.lines[-1]
        if last < line:
            continue
        row = int(np.searchsorted(batch.lines, line))
        if batch.lines[row] != line:
            raise DataError(f"no row of {log.name} starts on line {line}; the next starts on line {batch.lines[row]}")
        if fault := batch.faults.get(row):
            raise DataError(f"{log.name}, line {line}: {fault.reason}")
        with frozen:
            return {"explanation": explained(model, rearranged(batch[row : row + 1], model.schema))}
    raise DataError(f"{log.name} has no line {line}" + (f"; its last row starts on line {last}" if last else ""))
