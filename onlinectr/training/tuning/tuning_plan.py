"""Which models to try. The plan depends only on the options and on the log's first rows."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Batch
from onlinectr.model.learners.head.cross_search import CrossSearch, block_ends, min_gain
from onlinectr.model.learners.head.regression import TrainingRows
from onlinectr.model.learners.linear.ftrl import setting_of
from onlinectr.model.learners.members import only_for
from onlinectr.model.model import Model
from onlinectr.native.vectors import LANES
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.options.tuning import Tuning
from onlinectr.schema import Schema
from onlinectr.support.sampling import concatenated
from onlinectr.training.tuning.trials import Trial, run_trials

SAMPLE_ROWS = 200_000


class TuningPlan(NamedTuple):
    trials: list[Trial]
    baseline: Learning  # what `fit` would run with the same options
    selection: list[Learning]  # forward selection: the best model on the first rows, then one more cross at each step


def plan(learning: Learning, tuning: Tuning, schema: Schema, sample: Sequence[Batch]) -> TuningPlan:
    """`sample` is the first SAMPLE_ROWS training rows."""
    axes, plain = tuning.axes(learning), only_for("ftrl", learning)
    settings: list[dict[str, Any]] = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
    usual = {name: getattr(setting_of(plain), name) for name in axes}
    grid = [replace(plain, **setting) for setting in settings]
    trials = [tuple(grid[first : first + LANES]) for first in range(0, len(grid), LANES)]
    baseline = learning if learning != plain else replace(plain, **usual)
    if baseline not in grid:
        trials.append((baseline,))
    if schema.numeric and learning.numeric_as == "bins" and learning != plain:
        trials.append((replace(learning, numeric_as="scaled"),))
    if not tuning.crosses or "all" in learning.cross:
        return TuningPlan(trials, baseline, [])
    best = min(run_trials(trials, schema, sample, ()), key=lambda result: result.progressive).options
    selection = [replace(best, auto_crosses=0) if best.mixed else best]  # so that each cross shows what it is worth
    for cross in likely_crosses(selection[0], schema, sample, tuning.crosses):
        selection.append(replace(selection[-1], cross=(*selection[-1].cross, cross)))
    new = [step for step in selection if step != best and selection[1:]]
    return TuningPlan([*trials, *((step,) for step in new)], baseline, selection if selection[1:] else [])


def likely_crosses(options: Learning, schema: Schema, sample: Sequence[Batch], most: int) -> list[str]:
    """By the default model's own search, on the residuals that a model with these options leaves."""
    model, batch = Model(Layout(), schema, options), concatenated(sample)
    p, fields = model.learn(batch).probabilities, model.features.fields
    clicks = batch.weights * batch.labels
    no_inputs = np.empty((len(batch), 0), np.float32)
    rows = TrainingRows(no_inputs, np.zeros_like(clicks), clicks, batch.weights - clicks, np.ones_like(clicks))
    search = CrossSearch(model.features, batch, rows, np.log(p / (1 - p)), block_ends(np.arange(len(batch))))
    found = search.select([field.parts for field in fields if field.parts], min_gain(rows, search.logits))
    crosses = (":".join(fields[part].title for part in one.parts) for one in found)
    return list(itertools.islice((cross for cross in crosses if "," not in cross), most))  # --cross splits at ","
