"""`--cross`: one feature for each combination of two or three fields' values."""

import itertools
from collections.abc import Container, Sequence

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.features.examples import Examples
from onlinectr.features.transform import Entry, ModelField, Transform, column_fields, find_field
from onlinectr.native.jit import kernel
from onlinectr.schema import Schema, normalise

MAX_CROSSES = 8128  # every pair of 128 columns
A, B, C = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


class Crosses(Transform):
    def prepare(self) -> list[ModelField]:
        crosses = resolve(self.options.cross, self.schema, self.earlier)
        self.pairs = np.array([parts for parts in crosses if len(parts) == 2], np.uint32).reshape(-1, 2)
        self.triples = np.array([parts for parts in crosses if len(parts) == 3], np.uint32).reshape(-1, 3)
        return [self.crossed(parts) for parts in crosses]

    def crossed(self, parts: tuple[int, ...]) -> ModelField:
        names, titles = zip(*((self.earlier[at].name, self.earlier[at].title) for at in parts), strict=True)
        return ModelField(":".join(names), ":".join(titles), "cross", parts=parts)

    def write(self, examples: Examples, offsets: int | Array, batch: Batch, hashes: Array, weights: Array) -> None:
        cross(hashes, self.pairs, self.triples, np.uint64(self.mask), examples.slots, examples.starts + offsets)

    def export(self, i: int) -> Entry:
        return {"parts": self.fields[i].parts}


def parts_of(cross: str, known: Container[str]) -> list[str]:
    """Split at the colons that leave distinct known names, since a name such as `ga:city` may hold one itself."""
    pieces = cross.split(":")
    for count in 2, 1:
        for cuts in itertools.combinations(range(1, len(pieces)), count):
            parts = [":".join(pieces[a:b]) for a, b in itertools.pairwise((0, *cuts, len(pieces)))]
            if len({name for name in map(normalise, parts) if name in known}) == len(parts):
                return parts
    return pieces


def resolve(crosses: Sequence[str], schema: Schema, earlier: Sequence[ModelField]) -> list[tuple[int, ...]]:
    """Each cross as rising positions in `earlier`, once, with pairs first. A part names a column or a field."""
    columns = column_fields(schema)
    known = {field.name: at for at, field in enumerate(earlier) if not field.real_valued} | columns
    found: set[tuple[int, ...]] = set()
    for cross in crosses:
        if cross == "all":
            found.update(itertools.islice(itertools.combinations(sorted(columns.values()), 2), MAX_CROSSES + 1))
            continue
        parts = sorted(find_field(name, known, schema, "--cross") for name in parts_of(cross, known))
        if len(parts) not in (2, 3) or len(set(parts)) < len(parts):
            raise UsageError(f"--cross: {cross!r} must name two or three different columns, as in site:ad, or be all")
        found.add(tuple(parts))
    if len(found) > MAX_CROSSES:
        raise UsageError(f"--cross: that is over {MAX_CROSSES:,} crosses; name the ones that you want")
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
