"""Which models to try. The plan depends only on the options and on the log's first rows.

To rank the pairs of columns worth crossing, a weight for each joint value is fitted online to a model's residuals:

    w = G / (H + PRECISION)       gain += w (y - p) - w^2 p (1 - p) / 2       G += y - p       H += p (1 - p)
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.crosses import parts_of
from onlinectr.learners.ensemble import only_for
from onlinectr.learners.linear.ftrl import setting_of
from onlinectr.model import Model
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.options.tuning import Tuning
from onlinectr.schema import Schema, normalise
from onlinectr.tuning.trials import Trial, run_trials

SAMPLE_ROWS = 200_000
PRECISION = 25.0  # a joint value's weight is expected to be about 0.2
BITS = 15
MAX_COLUMNS = 128
SHORTLIST = 64
MIN_GAIN = 2.0  # nats; chance gives less than this to most useless pairs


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
    selection = [min(run_trials(trials, schema, sample, ()), key=lambda result: result.progressive).options]
    for cross in likely_crosses(selection[0], schema, sample, tuning.crosses):
        selection.append(replace(selection[-1], cross=(*selection[-1].cross, cross)))
    return TuningPlan([*trials, *((step,) for step in selection[1:])], baseline, selection)


def likely_crosses(options: Learning, schema: Schema, sample: Sequence[Batch], most: int) -> list[str]:
    model = Model(Layout(), schema, options)
    p = np.concatenate([model.learn(batch).probabilities for batch in sample], dtype=float)
    hashes, labels, weights = (
        np.concatenate([getattr(batch, name) for batch in sample]) for name in ("hashes", "labels", "weights")
    )
    fields = enumerate(schema.fields)
    columns = {column: hashes[:, at].copy() for at, (column, _) in fields if "," not in column}  # --cross splits at ","
    stated = [set(map(normalise, parts_of(cross, columns))) for cross in options.cross]
    pairs = likely_pairs(columns, weights * (labels - p), weights * p * (1 - p), most)
    return [":".join(map(schema.title, pair)) for pair in pairs if set(pair) not in stated]


@kernel
def fit_pair(left: Array, right: Array, errors: Array, curvatures: Array, table: Array, weights: Array) -> float:
    """Write each row's weight from before it was seen, and return what those weights gain."""
    gain = 0.0
    for r in range(len(errors)):
        joint = (np.uint64(left[r]) << np.uint64(32) | right[r]) * np.uint64(0x9E3779B97F4A7C15)
        slot = joint >> np.uint64(64 - BITS)
        w = weights[r] = table[slot, 0] / (table[slot, 1] + PRECISION)
        gain += w * (errors[r] - w * curvatures[r] / 2)
        table[slot, 0] += errors[r]
        table[slot, 1] += curvatures[r]
    return gain


def likely_pairs(columns: Mapping[str, Array], errors: Array, curvatures: Array, most: int) -> list[tuple[str, str]]:
    """The best first. Each is fitted to the residuals of those before it, so that near duplicates aren't picked."""
    weights = np.empty(len(errors))

    def gain(pair: tuple[str, str]) -> float:
        return fit_pair(columns[pair[0]], columns[pair[1]], errors, curvatures, np.zeros((2**BITS, 2)), weights)

    varied = [name for name, hashes in columns.items() if hashes.min() < hashes.max()][:MAX_COLUMNS]
    shortlist = sorted(itertools.combinations(varied, 2), key=gain, reverse=True)[:SHORTLIST]
    picked: list[tuple[str, str]] = []
    while shortlist and len(picked) < most and gain(best := max(shortlist, key=gain)) > MIN_GAIN:
        errors = errors - curvatures * weights
        shortlist.remove(best)
        picked.append(best)
    return picked
