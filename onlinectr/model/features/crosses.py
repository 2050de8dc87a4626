"""Crosses: one feature for each combination of two to four fields' values.

A cross's hash is its seed plus the top half of a A + b B + c C + d D, where a to d are its parts' hashes. A part that
holds a list gives one feature for each item, with the item's value.
"""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.lists import arrays_of
from onlinectr.model.features.transform import Draft, Entry, ModelField, Transform, column_fields, find_field
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema, normalise

if TYPE_CHECKING:
    from onlinectr.model.graph.builder import Tensor
    from onlinectr.model.graph.graph_features import GraphFeatures

MAX_CROSSES = 8128  # every pair of 128 columns
MAX_PARTS = 4
MAX_COMBINATIONS = 4096  # of list items, for one cross in one row; later ones are left out
A, B, C, D = MULTIPLIERS = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], np.uint64
)
SIGNED_MULTIPLIERS = MULTIPLIERS.view(np.int64)  # onnxruntime multiplies only those, and they wrap alike
BLOCK = 64  # rows, which stay in the cache while each cross is written in turn


class Cross(NamedTuple):
    parts: tuple[int, ...]  # rising positions among the model's fields
    seed: int = 0  # so that a cross that was dropped and is found again starts with new slots


class Crosses(Transform):
    """Some crosses of the earlier fields: either all have a list among their parts, or none has."""

    def __init__(self, schema: Schema, options: Learning, earlier: Sequence[ModelField], crosses: list[Cross]) -> None:
        self.crosses = crosses
        super().__init__(schema, options, earlier)

    def prepare(self) -> list[ModelField]:
        rows = [(*parts, *[-1] * (MAX_PARTS - len(parts)), seed) for parts, seed in self.crosses]
        self.table = np.array(rows, np.int64).reshape(-1, MAX_PARTS + 1)
        self.first_list = next((at for at, field in enumerate(self.earlier) if field.multi_valued), len(self.earlier))
        return [self.crossed([self.earlier[at] for at in parts], parts) for parts, _ in self.crosses]

    def crossed(self, fields: list[ModelField], parts: tuple[int, ...]) -> ModelField:
        name, title = ":".join(field.name for field in fields), ":".join(field.title for field in fields)
        return ModelField(name, title, "cross", parts=parts, multi_valued=fields[-1].multi_valued)

    def measure(self, batch: Batch, sizes: Array, run: Run) -> None:
        if self.fields[0].multi_valued:
            run(add_combinations, self.table, self.first_list, arrays_of(batch), sizes)

    def write(self, draft: Draft, run: Run) -> None:
        own = draft.examples, draft.cursors, draft.hashes, self.table, 1 + len(self.earlier), np.uint64(self.mask)
        if not self.fields[0].multi_valued:
            run(write_crosses, *own)
        elif draft.examples.step:
            run(write_combinations, *own, self.first_list, arrays_of(draft.batch))

    def export(self, i: int) -> Entry:
        return {"parts": self.fields[i].parts, "seed": self.crosses[i].seed}

    def add_to_graph(self, features: "GraphFeatures") -> None:
        if self.fields[0].multi_valued:
            for cross, field in zip(self.crosses, self.fields, strict=True):
                if len(set(cross.parts)) < len(cross.parts):
                    raise UsageError(f"an ONNX graph can't express {field.title}, a cross of a list with itself")
                add_combinations_to_graph(features, cross)
            return
        parts, seeds = self.table[:, :MAX_PARTS], self.table[:, MAX_PARTS:]
        multipliers = (parts >= 0) * SIGNED_MULTIPLIERS
        longest = max(len(cross.parts) for cross in self.crosses)
        terms = [features.hashes_of(parts[:, at].clip(0)) * multipliers[:, at, None] for at in range(longest)]
        features.add(len(self.crosses), top_half(sum(terms[1:], terms[0])) + seeds)


def add_combinations_to_graph(features: "GraphFeatures", cross: Cross) -> None:
    """As `write_combinations`. The matrices have a row for each combination, so each list multiplies their rows."""
    totals = features.graph.tensor([[0]], np.int64)
    values = features.graph.tensor([[1]], np.float32)
    for part, multiplier in zip(cross.parts, SIGNED_MULTIPLIERS, strict=False):
        if part in features.lists:
            items = features.lists[part]
            totals = ((items.hashes * multiplier).expand_dims(1) + totals).op("Flatten", axis=2)
            values = (items.values.expand_dims(1) * values).op("Flatten", axis=2)
        else:
            totals = totals + features.hashes_of(np.array([part])) * multiplier
    ranks = (values > 0).astype(np.int64).op("CumSum", 0)
    features.add_list(top_half(totals) + cross.seed, values.where(ranks <= MAX_COMBINATIONS, 0))


def top_half(totals: "Tensor") -> "Tensor":
    return totals.astype(np.uint64).op("BitShift", np.uint64(32), direction="RIGHT").astype(np.int64)


def stated_crosses(schema: Schema, options: Learning, earlier: Sequence[ModelField], with_lists: bool) -> Crosses:
    """The crosses of `--cross` that have lists, which come after the lists themselves, or those that have none."""
    single = [field for field in earlier if not field.parts and not field.multi_valued]
    names = [*schema.multi, *(f"{column}#token" for column in schema.text)]
    first_list = len(earlier) - len(names) * with_lists
    known = column_fields(schema) | {field.name: at for at, field in enumerate(single) if not field.real_valued}
    found = resolve(options.cross, known | {name: first_list + at for at, name in enumerate(names)}, schema)
    return Crosses(schema, options, earlier, [Cross(one) for one in found if (one[-1] >= first_list) == with_lists])


def without_columns(options: Learning, fields: Sequence[ModelField], columns: set[str]) -> Learning:
    """The options without the counts and crosses that use these columns."""
    owners = {field.name: field.column for field in fields} | {field.column: field.column for field in fields}

    def stays(names: Sequence[str]) -> bool:
        return columns.isdisjoint(owners.get(normalise(name)) for name in names)

    crosses = tuple(cross for cross in options.cross if cross == "all" or stays(parts_of(cross, owners)))
    return replace(options, cross=crosses, count=tuple(name for name in options.count if stays([name])))


def parts_of(cross: str, known: Container[str]) -> list[str]:
    """Split at the colons that leave distinct known names, since a name such as `ga:city` may hold one itself."""
    pieces = cross.split(":")
    for count in 2, 1, 3:  # in the order that saved models depend on
        for cuts in itertools.combinations(range(1, len(pieces)), count):
            parts = [":".join(pieces[a:b]) for a, b in itertools.pairwise((0, *cuts, len(pieces)))]
            if len({name for name in map(normalise, parts) if name in known}) == len(parts):
                return parts
    return pieces


def resolve(crosses: Sequence[str], known: dict[str, int], schema: Schema) -> list[tuple[int, ...]]:
    """Each cross as rising positions, once, with pairs first. A part names a column or a field."""
    found: set[tuple[int, ...]] = set()
    for cross in crosses:
        if cross == "all":
            found.update(itertools.islice(every_pair(known, schema), MAX_CROSSES + 1))
            continue
        parts = sorted(find_field(name, known, "--cross") for name in parts_of(cross, known))
        single = [part for part in parts if part not in map(known.get, schema.multi)]
        if not 2 <= len(parts) <= MAX_PARTS or len(set(single)) < len(single):
            raise UsageError(f"--cross: {cross!r} must name two to four different columns, as in site:ad, or be all")
        found.add(tuple(parts))
    if len(found) > MAX_CROSSES:
        raise UsageError(f"--cross: that is over {MAX_CROSSES:,} crosses; name the ones that you want")
    return sorted(found, key=lambda parts: (len(parts), parts))


def every_pair(known: dict[str, int], schema: Schema) -> Iterator[tuple[int, ...]]:
    """Of the columns. As with Vowpal Wabbit's `-q ::`, a namespace of several features is paired with itself too."""
    lists = schema.multi if schema.crosses_lists else ()
    yield from itertools.combinations(sorted([*column_fields(schema).values(), *map(known.__getitem__, lists)]), 2)
    yield from ((known[name], known[name]) for name in lists if name in schema.sparse)


@kernel
def write_crosses(out: Examples, cursors: Array, hashes: Array, table: Array, field: int, mask: int) -> None:
    slots = out.slots
    for first in range(0, len(hashes), BLOCK):
        last = min(first + BLOCK, len(hashes))
        for i in range(len(table)):
            a, b, seed = np.uint64(table[i, 0]), np.uint64(table[i, 1]), np.uint64(table[i, MAX_PARTS])
            c, d = np.uint64(max(table[i, 2], 0)), np.uint64(max(table[i, 3], 0))
            longer, times_d = table[i, 2] >= 0, D * np.uint64(table[i, 3] >= 0)
            for r in range(np.uint64(first), np.uint64(last)):
                total = hashes[r, a] * A + hashes[r, b] * B
                if longer:
                    total += hashes[r, c] * C + hashes[r, d] * times_d
                slots[np.uint64(cursors[r] + i)] = (total >> np.uint64(32)) + seed & mask
    for r in range(len(hashes)):
        for i in range(len(table) * out.step):
            out.values[np.uint64(cursors[r] + i)], out.fields[np.uint64(cursors[r] + i)] = 1, field + i
        cursors[r] += len(table)


@inline
def find_items(cross: Array, first_list: int, items: tuple, r: int, firsts: Array, counts: Array) -> int:
    """Where each part's items start in a row, and how many there are. Returns the number of their combinations."""
    starts, _, columns, _ = items
    combinations = 1
    for part in range(MAX_PARTS):
        firsts[part], counts[part] = starts[r], cross[part] < first_list
        if cross[part] >= first_list:
            for i in range(starts[r], starts[r + 1]):
                firsts[part] += columns[i] < cross[part] - first_list
                counts[part] += columns[i] == cross[part] - first_list
        combinations = min(combinations * counts[part], MAX_COMBINATIONS)
    return combinations


@kernel
def add_combinations(table: Array, first_list: int, items: tuple, sizes: Array) -> None:
    firsts, counts = scratch(MAX_PARTS, np.int64), scratch(MAX_PARTS, np.int64)
    for r in range(len(sizes)):
        for i in range(len(table)):
            sizes[r] += find_items(table[i], first_list, items, r, firsts, counts)


@kernel
def write_combinations(
    out: Examples, cursors: Array, hashes: Array, table: Array, field: int, mask: int, first_list: int, items: tuple
) -> None:
    """The items' own features have been written, and give their values. The first list's items vary fastest.

    A list that is crossed with itself gives each combination in every order. All but that of rising hashes get 0.
    """
    firsts, counts = scratch(MAX_PARTS, np.int64), scratch(MAX_PARTS, np.int64)
    for r in range(len(hashes)):
        shift = out.starts[r] + 1 + first_list - items[0][r]  # from an item to its feature
        for i in range(len(table)):
            for combination in range(find_items(table[i], first_list, items, r, firsts, counts)):
                total, value, rest = np.uint64(0), np.float32(1), combination
                previous = np.uint32(0)
                for part in range(MAX_PARTS):
                    if table[i, part] >= first_list:
                        item, rest = firsts[part] + rest % counts[part], rest // counts[part]
                        total, value = total + items[1][item] * MULTIPLIERS[part], value * out.values[shift + item]
                        if part and table[i, part] == table[i, part - 1] and items[1][item] < previous:
                            value = np.float32(0)
                        previous = items[1][item]
                    elif table[i, part] >= 0:
                        total += hashes[r, table[i, part]] * MULTIPLIERS[part]
                slot, at = (total >> np.uint64(32)) + np.uint64(table[i, MAX_PARTS]) & mask, cursors[r]
                out.slots[at], out.values[at], out.fields[at] = slot, value, field + i
                cursors[r] += 1
