"""Flattens Arrow's structs, maps and lists of structs into dotted columns, as the JSON reader does with objects."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from onlinectr.batch import Array
from onlinectr.logs.formats.arrowtext import as_lists, as_text, is_list, sizes_of
from onlinectr.schema import normalise


class ArrowLeaf(NamedTuple):
    """The values at one dotted name."""

    title: str
    values: pa.Array
    rows: Array  # the row of each, rising
    in_list: bool = False

    def counts(self, rows: int) -> Array:
        """How many values that aren't null each row has."""
        return np.bincount(self.rows[self._valid()], minlength=rows)

    def firsts(self, rows: int) -> pa.Array:
        """Each row's first value that isn't null, or null."""
        counts = self.counts(rows)
        firsts = np.append(self._valid(), 0)[counts.cumsum() - counts]
        return as_text(self.values).take(pa.array(firsts, mask=counts == 0))

    def gathered(self, rows: int) -> pa.Array:
        """Each row's values as one list. A value that is itself a list gives its items."""
        items = _items(self) if is_list(self.values.type) else self
        return as_lists(items.values, np.bincount(items.rows, minlength=rows), pa.array(self.counts(rows) == 0))

    def _valid(self) -> Array:
        return np.flatnonzero(self.values.is_valid().to_numpy(zero_copy_only=False))


def has_keys(kind: pa.DataType) -> bool:
    """Whether a type is a struct or a map, or a list of them."""
    return has_keys(kind.value_type) if is_list(kind) else pa.types.is_struct(kind) or pa.types.is_map(kind)


def leaves(leaf: ArrowLeaf, whole: Collection[str], parents: set[str]) -> Iterator[ArrowLeaf]:
    """The leaves under a value. Lists and maps are added to `parents`, unless they are kept `whole`."""
    kind, name = leaf.values.type, normalise(leaf.title)
    if pa.types.is_struct(kind):
        fields = zip(kind, leaf.values.flatten(), strict=True)
        children = [
            leaf._replace(title=f"{leaf.title}.{field.name.strip()}", values=values) for field, values in fields
        ]
    elif has_keys(kind) and name not in whole:
        parents.add(name)
        children = [_items(leaf)._replace(in_list=True)] if is_list(kind) else list(_by_key(leaf))
    else:
        yield leaf
        return
    for child in children:
        yield from leaves(child, whole, parents)


def _items(leaf: ArrowLeaf) -> ArrowLeaf:
    return leaf._replace(values=leaf.values.flatten(), rows=np.repeat(leaf.rows, sizes_of(leaf.values)))


def _by_key(leaf: ArrowLeaf) -> Iterator[ArrowLeaf]:
    kind = leaf.values.type
    as_list = _without_views(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    pairs = _items(leaf._replace(values=leaf.values.cast(as_list)))
    keys, values = pairs.values.flatten()
    keys = as_text(keys).dictionary_encode()
    groups: dict[str, int] = {}  # keys that differ only in case are one
    titles = [key.decode(errors="replace").strip() for key in keys.dictionary.to_pylist()]
    firsts = np.array([groups.setdefault(normalise(title), at) for at, title in enumerate(titles)], np.int64)
    codes = firsts[keys.indices.to_numpy()]
    order = np.argsort(codes, kind="stable")
    ends = np.bincount(codes, minlength=len(titles)).cumsum()
    for at in groups.values():
        own = order[ends[at - 1] if at else 0 : ends[at]]
        yield ArrowLeaf(f"{leaf.title}.{titles[at]}", values.take(own), pairs.rows[own], leaf.in_list)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow can't take rows from views of strings, as polars has them, at any depth."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if is_list(kind):
        return pa.list_(_without_views(kind.value_type))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)
