"""Crosses: one feature for each combination of two or three columns' values."""

import itertools
from collections.abc import Container, Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.native.jit import kernel
from onlinectr.schema import Schema, normalise

MOST = 8128  # every pair of 128 columns
A, B, C = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def own_fields(schema: Schema) -> dict[str, int]:
    """The field that stands for each column: its value if it has one, else its bin or hour."""
    return {field.column: at for at, field in enumerate(schema.fields)}  # "value" sorts last


def find(name: str, known: dict[str, int], schema: Schema, option: str) -> int:
    if normalise(name) in schema.multi:
        raise UsageError(f"{option}: {name!r} holds lists; only columns of single values can be used here")
    if normalise(name) not in known:
        raise UsageError(f"{option}: {name!r} is not a feature; the features are {', '.join(known)}")
    return known[normalise(name)]


def parts_of(cross: str, known: Container[str]) -> list[str]:
    """A name may hold colons itself, as `ga:city` does, so the cuts are sought that leave different known names."""
    pieces = cross.split(":")
    for count in 2, 1:
        for cuts in itertools.combinations(range(1, len(pieces)), count):
            parts = [":".join(pieces[a:b]) for a, b in itertools.pairwise((0, *cuts, len(pieces)))]
            if len({name for name in map(normalise, parts) if name in known}) == len(parts):
                return parts
    return pieces


def resolve(crosses: Sequence[str], schema: Schema, names: Sequence[str]) -> list[tuple[int, ...]]:
    """Each cross as rising positions in `names`, once, with pairs first. A part may be a column or a field's name."""
    columns = own_fields(schema)
    known = {name: at for at, name in enumerate(names)} | columns
    found: set[tuple[int, ...]] = set()
    for cross in crosses:
        if cross == "all":
            found.update(itertools.islice(itertools.combinations(sorted(columns.values()), 2), MOST + 1))
            continue
        parts = sorted(find(name, known, schema, "--cross") for name in parts_of(cross, known))
        if len(parts) not in (2, 3) or len(set(parts)) < len(parts):
            raise UsageError(f"--cross: {cross!r} must name two or three different columns, as in site:ad, or be all")
        found.add(tuple(parts))
    if len(found) > MOST:
        raise UsageError(f"--cross: that is over {MOST:,} crosses; name the ones that you want")
    return sorted(found, key=lambda parts: (len(parts), parts))


@kernel
def cross(hashes: Array, pairs: Array, triples: Array, mask: int, slots: Array, starts: Array) -> None:
    """Write each row's crosses from `slots[starts[r]]` on. A cross's hash is the top half of a A + b B + c C."""
    for r in range(len(hashes)):
        h, at = hashes[r], np.uint64(starts[r])
        for i in range(len(pairs)):
            slots[at + np.uint64(i)] = (h[pairs[i, 0]] * A + h[pairs[i, 1]] * B) >> 32 & mask
        at += np.uint64(len(pairs))
        for i in range(len(triples)):
            slots[at + np.uint64(i)] = (h[triples[i, 0]] * A + h[triples[i, 1]] * B + h[triples[i, 2]] * C) >> 32 & mask
