"""Hashes the items of lists a tile at a time. Unlike a column's cells, neighbours differ in their seeds."""

from onlinectr.batch import Array
from onlinectr.logs.encoding.tiled_texts import TILE, hash_texts, load_bounds
from onlinectr.logs.encoding.values import POINT, hash_value
from onlinectr.native.bytes import lowest_bit, scratch
from onlinectr.native.jit import I64, U32, U64, kernel
from onlinectr.native.vectors import window


@kernel
def hash_items(data: Array, starts: Array, ends: Array, version: int, hashes: Array) -> None:
    """Replace each seed in `hashes` by the `hash_value` of its text. A GROUP past the bounds' end can be read."""
    firsts, sizes, found = scratch(TILE, U32), scratch(TILE, U32), scratch(TILE, U32)
    for top in range(0, len(starts), TILE):
        count = min(TILE, len(starts) - top)
        for i in range(count):
            found[i] = hashes[U64(top + i)]
        load_bounds(window(starts, top, TILE), window(ends, top, TILE), count, firsts, sizes)
        pending = hash_texts(data, firsts, sizes, count, POINT, found)
        while pending:
            i, pending = lowest_bit(pending), pending & (pending - U64(1))
            item = U64(top + i)
            found[U64(i)] = hash_value(data, I64(starts[item]), I64(ends[item]), hashes[item], I64(POINT), version)
        for i in range(count):
            hashes[U64(top + i)] = found[i]
