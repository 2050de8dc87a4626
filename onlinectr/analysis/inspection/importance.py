"""Ablation importance: how much the log loss rises without each column, for any kind of learner.

The rows are scored with the column and with it ablated. Each time the intercept is refitted, so a column gets credit
only for telling rows apart, and none for acting as a second bias. To score the rows again for every column
would take time in the square of their number, so the lesser columns of a wide log just have their terms taken out.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.model import Model
from onlinectr.model.terms import has_terms, logits_of, terms_of
from onlinectr.schema import Schema

UNSEEN = 0x9E3779B9  # times a field's number, a hash that the model has almost surely not seen
NEWTON_STEPS = 16
MOST_RESCORED = 128  # columns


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


def column_terms(model: Model, rows: Batch) -> Iterator[tuple[str, Array]]:
    """Each column, with the sum in each row of the terms of the features that are made from it."""
    examples, fields = model.features.apply(rows), model.features.fields
    owners, _, own_fields = examples.expanded()
    places = own_fields.astype(np.int64) * len(rows) + owners
    by_field = np.bincount(places, terms_of(model, examples)[0], (1 + len(fields)) * len(rows)).reshape(-1, len(rows))
    users: dict[str, list[int]] = {column: [] for column in model.schema.features}
    for at, field in enumerate(fields, 1):
        for column in {fields[part].column for part in field.parts} or {field.column}:
            users[column].append(at)
    return ((column, by_field[own].sum(0)) for column, own in users.items())


def ablation_importance(model: Model, rows: Batch) -> dict[str, Any]:
    schema, logits = model.schema, logits_of(model, rows)
    whole = loss_of(recalibrated(logits, rows), rows)

    def rise(columns: Collection[str], *kinds: str) -> float:
        return loss_of(recalibrated(logits_of(model, ablated(schema, rows, columns, kinds)), rows), rows) - whole

    rises = dict.fromkeys(schema.features, math.inf)
    if len(rises) > MOST_RESCORED and has_terms(model):
        rises = {
            name: loss_of(recalibrated(logits - own, rows), rows) - whole for name, own in column_terms(model, rows)
        }
    for column in sorted(rises, key=lambda column: -rises[column])[: MOST_RESCORED if has_terms(model) else None]:
        rises[column] = rise([column], "value", "bin", "hour")
    columns = {schema.title(column): value for column, value in rises.items()}
    groups = {"numeric": (schema.numeric, "bin"), "categorical": (schema.categorical + schema.multi, "value")}
    return {
        "logloss": loss_of(logits, rows),
        "columns": dict(sorted(columns.items(), key=lambda item: -item[1])),
        "groups": {name: rise(*group) for name, group in groups.items() if group[0]},
    }
