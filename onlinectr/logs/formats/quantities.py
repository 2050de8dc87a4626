"""Moves features such as `I1:382` out of their sparse column `i`, and into a column `i.I1` of their own."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.sparse_cells import BAR, COLON, TAB
from onlinectr.logs.encoding.values import MINUS, PLUS, POINT, SPACE, is_digit
from onlinectr.logs.formats.format import Located, absent_from
from onlinectr.logs.formats.keytable import ROOT, key_table, look_up
from onlinectr.logs.formats.sparsewalk import hash_name
from onlinectr.native.bytes import PADDING, byte_at
from onlinectr.native.jit import I64, U64, kernel
from onlinectr.native.scanning import find


def quantity_tables(titles: Sequence[str], sparse: Collection[int]) -> dict[int, Array]:
    """For each `sparse` column with features that are columns of their own, a table of their names."""
    owners = {titles[at]: at for at in sparse}
    found: dict[int, list[tuple[str, int, int]]] = {}
    for at, title in enumerate(titles):
        owner, _, name = title.rpartition(".")
        if owner in owners and at not in sparse:
            found.setdefault(owners[owner], []).append((name, at, 0))
    return {owner: key_table(keys, hash_name) for owner, keys in found.items()}


def with_quantities(located: Located, tables: dict[int, Array]) -> Located:
    if not tables:
        return located
    cells, owners = located.cells, list(tables)
    free = int(cells.ends.max(initial=0))
    data = np.empty(free + int((cells.ends[:, owners] - cells.starts[:, owners] + 1).sum()) + PADDING, np.uint8)
    data[:free] = cells.data[:free]
    for owner, keys in tables.items():
        free = move_quantities(data, cells.starts, cells.ends, owner, keys, free)
    absent = located.keys.absent & absent_from(cells)
    return replace(located, cells=replace(cells, data=data), keys=replace(located.keys, absent=absent))


@kernel
def move_quantities(data: Array, starts: Array, ends: Array, owner: int, keys: Array, free: int) -> int:
    """Make the value of each of `keys` its column's cell, and write the owner's other features anew from `free` on.

    A feature that is scaled, repeated or of another namespace stays with the owner. Returns the next `free`.
    """
    for row in range(len(starts)):
        at, end, first, plain = I64(starts[row, owner]), I64(ends[row, owner]), free, True
        while at < end:
            stop = find(data, at, end, (SPACE, TAB))
            colon = find(data, at, stop, (COLON,))
            plain = stop == at + 1 if byte_at(data, at) == BAR else plain
            column, lead = look_up(keys, hash_name(data, at, colon, ROOT))[0], byte_at(data, colon + 1)
            number = (colon + 1 < stop) & (is_digit(lead) | (lead == MINUS) | (lead == PLUS) | (lead == POINT))
            if plain and number and column >= 0 and not ends[row, column]:
                starts[row, column], ends[row, column] = colon + 1, stop
            elif at < stop:
                for index in range(stop - at):
                    data[U64(free + index)] = byte_at(data, at + index)
                data[U64(free + stop - at)], free = SPACE, free + stop - at + 1
            at = stop + 1
        if end:
            starts[row, owner], ends[row, owner] = first, free
    return free
