"""Rows as a model takes them, where it has set columns aside since they were read."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch
from onlinectr.hashing import hash_of
from onlinectr.schema import Schema


def masked(batch: Batch, schema: Schema) -> Batch:
    """The rows without the columns that the schema lacks, and with those of `schema.masked` missing."""
    batch, columns = batch.narrowed(schema.arrangement), schema.masked
    if not columns:
        return batch
    hashes, numbers, lists = batch.hashes.copy(), batch.numbers.copy(), batch.lists
    for at, field in enumerate(schema.fields):
        if field.column in columns:
            hashes[:, at] = hash_of(field.name, b"")
    numbers[:, [name in columns for name in schema.numeric]] = np.nan
    if lists:
        lists = lists.where(np.array([name not in columns for name in schema.lists])[lists.columns])
    times = np.full(len(batch), np.nan) if schema.time in columns else batch.times
    return replace(batch, hashes=hashes, numbers=numbers, lists=lists, times=times)
