"""Rows as a model takes them, where its columns have changed or been masked since the rows were read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch, Lists
from onlinectr.logs.hashing import hash_of
from onlinectr.native.replay import Run, call
from onlinectr.schema import Schema


def rearranged(batch: Batch, schema: Schema) -> Batch:
    """The rows without the columns that the schema has lost, and with those that it has gained missing."""
    own, wanted = batch.arrangement, schema.arrangement
    if own is wanted or own is None or own == wanted:
        return batch
    missing = np.array([hash_of(name, b"") for name in wanted[0]], np.uint32)
    hashes = by_name(batch.hashes, own[0], wanted[0], missing)
    numbers = by_name(batch.numbers, own[1], wanted[1], np.full(len(wanted[1]), np.nan))
    lists = batch.lists[:] if batch.lists else Lists.empty(len(batch))
    places = np.array([wanted[2].index(name) if name in wanted[2] else -1 for name in own[2]], int)[lists.columns]
    lists = replace(lists, columns=places.astype(np.uint16)).where(places >= 0)
    return replace(batch, hashes=hashes, numbers=numbers, lists=lists if wanted[2] else None, arrangement=wanted)


def by_name(matrix: Array, names: Sequence[str], wanted: Sequence[str], defaults: Array) -> Array:
    """A matrix with the wanted columns, each filled with its default if `matrix` lacks it."""
    out = np.tile(defaults, (len(matrix), 1))
    out[:, np.isin(wanted, names)] = matrix[:, np.isin(names, wanted)]
    return out


def masked(batch: Batch, schema: Schema, run: Run = call) -> Batch:
    """The rows without the columns that the schema lacks, and with those of `schema.masked` missing."""
    batch = rearranged(batch, schema)
    if not schema.masked:
        return batch
    hashes, numbers, times = map(np.empty_like, (batch.hashes, batch.numbers, batch.times))
    lists = batch.lists and Lists.unfilled(len(batch), len(batch.lists.hashes))
    out = replace(batch, hashes=hashes, numbers=numbers, times=times, lists=lists)
    run(lambda: _with_missing(batch, schema, schema.masked).copy_to(out))
    return replace(out, lists=lists[:]) if lists and run is call else out


def _with_missing(batch: Batch, schema: Schema, columns: tuple[str, ...]) -> Batch:
    hashes, numbers, lists = batch.hashes.copy(), batch.numbers.copy(), batch.lists and batch.lists[:]
    for at, field in enumerate(schema.fields):
        if field.column in columns:
            hashes[:, at] = hash_of(field.name, b"")
    numbers[:, [name in columns for name in schema.numeric]] = np.nan
    if lists:
        lists = lists.where(np.array([name not in columns for name in schema.lists])[lists.columns])
    times = np.full(len(batch), np.nan) if schema.time in columns else batch.times
    return replace(batch, hashes=hashes, numbers=numbers, lists=lists, times=times)
