"""Ablation importance: how much the log loss rises without each column, for any kind of learner.

The rows are scored with the column and with it ablated. Each time the intercept is refitted, so a column gets credit
only for telling rows apart, and none for acting as a second bias.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.inspection.terms import logits_of
from onlinectr.model import Model
from onlinectr.schema import Schema

UNSEEN = 0x9E3779B9  # times a field's number, a hash that the model has almost surely not seen
NEWTON_STEPS = 16


def ablated(schema: Schema, rows: Batch, columns: Collection[str], kinds: Collection[str]) -> Batch:
    """The rows with one unseen value in each field of these columns and kinds."""
    hashes, numbers, times, lists = rows.hashes.copy(), rows.numbers.copy(), rows.times, rows.lists
    for at, field in enumerate(schema.fields):
        if field.column in columns and field.kind in kinds:
            hashes[:, at] = UNSEEN * (at + 1) % 2**32
            if field.kind == "bin":
                numbers[:, schema.numeric.index(field.column)] = np.nan
            elif field.kind == "hour":
                times = np.full(len(rows), np.nan)
    if lists and "value" in kinds:
        lists = lists.where(np.array([column not in columns for column in schema.lists])[lists.columns])
    return replace(rows, hashes=hashes, numbers=numbers, times=times, lists=lists)


def loss_of(logits: Array, rows: Batch) -> float:
    return float(np.average(np.logaddexp(0, logits) - rows.labels * logits, weights=rows.weights))


def recalibrated(logits: Array, rows: Batch) -> Array:
    """The logits, all shifted by Newton's method until they predict as many clicks as there were."""
    for _ in range(NEWTON_STEPS):
        p = 1 / (1 + np.exp(-logits))
        step = np.clip((rows.labels - p) @ rows.weights / (p * (1 - p) @ rows.weights), -1, 1)
        logits = logits + step
        if abs(step) < 1e-4:
            break
    return logits


def ablation_importance(model: Model, rows: Batch) -> dict[str, Any]:
    schema, logits = model.schema, logits_of(model, rows)
    whole = loss_of(recalibrated(logits, rows), rows)

    def rise(columns: Collection[str], *kinds: str) -> float:
        return loss_of(recalibrated(logits_of(model, ablated(schema, rows, columns, kinds)), rows), rows) - whole

    columns = {schema.title(column): rise([column], "value", "bin", "hour") for column in schema.features}
    groups = {"numeric": (schema.numeric, "bin"), "categorical": (schema.categorical + schema.multi, "value")}
    return {
        "logloss": loss_of(logits, rows),
        "columns": dict(sorted(columns.items(), key=lambda item: -item[1])),
        "groups": {name: rise(*group) for name, group in groups.items() if group[0]},
    }
