"""Which models to try. The plan depends only on the options and on the log's first rows."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Batch
from onlinectr.features.crosses import parts_of
from onlinectr.learners.table import only_for
from onlinectr.model import Model
from onlinectr.native.vectors import LANES
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.options.tuning import Tuning
from onlinectr.schema import Schema, normalise
from onlinectr.tuning.crosses import likely_pairs
from onlinectr.tuning.trials import Trial, run_trials, setting_of

SAMPLE_ROWS = 200_000


class TuningPlan(NamedTuple):
    trials: list[Trial]
    baseline: Learning  # what `fit` would run with the same options
    ladder: list[Learning]  # the best model on the first rows, then the same with one more cross at each step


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
    ladder = [min(run_trials(trials, schema, sample, ()), key=lambda result: result.progressive).options]
    for cross in likely_crosses(ladder[0], schema, sample, tuning.crosses):
        ladder.append(replace(ladder[-1], cross=(*ladder[-1].cross, cross)))
    return TuningPlan([*trials, *((step,) for step in ladder[1:])], baseline, ladder)


def likely_crosses(options: Learning, schema: Schema, sample: Sequence[Batch], most: int) -> list[str]:
    model = Model(Layout(), schema, options)
    p = np.concatenate([model.learn(batch).probabilities for batch in sample], dtype=float)
    hashes, labels, weights = (
        np.concatenate([getattr(batch, name) for batch in sample]) for name in ("hashes", "labels", "weights")
    )
    columns = {field.column: hashes[:, at].copy() for at, field in enumerate(schema.fields) if crossable(field.column)}
    stated = [set(map(normalise, parts_of(cross, columns))) for cross in options.cross]
    pairs = likely_pairs(columns, weights * (labels - p), weights * p * (1 - p), most)
    return [":".join(map(schema.title, pair)) for pair in pairs if set(pair) not in stated]


def crossable(column: str) -> bool:
    """Whether --cross could name it."""
    return "," not in column
