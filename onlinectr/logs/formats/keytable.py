"""A hash table from the keys of a keyed format to their columns. Keys are told apart by a 64-bit hash alone."""

from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import U64, Compiled, inline

KEY = np.dtype([("hash", "u8"), ("column", "i4"), ("kind", "i4")])  # the column is -1 in an empty slot
ROOT = U64(0x243F6A8885A308D3)  # the state from which a key is hashed


def key_table(keys: Sequence[tuple[str, int, int]], hash_key: Compiled) -> Array:
    """Given each key with its column and kind, and the kernel that hashes the keys in a row."""
    entries = [(0, -1, 0)] * (4 << len(keys).bit_length())
    for key, column, kind in keys:
        text = key.encode(errors="surrogateescape")
        hashed = hash_key(np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8), 0, len(text), ROOT)
        slot = hashed % len(entries)
        while entries[slot][0] != hashed and entries[slot][1] >= 0:
            slot = (slot + 1) % len(entries)
        entries[slot] = hashed, column, kind
    return np.array(entries, KEY)


@inline
def look_up(table: Array, hashed: U64) -> tuple[int, int]:
    """A key's column, which is -1 if it has none, and its kind."""
    last = U64(len(table) - 1)
    slot = hashed & last
    while table[slot].hash != hashed and table[slot].column >= 0:
        slot = (slot + U64(1)) & last
    return table[slot].column, table[slot].kind


@inline
def mix(state: U64, word: U64) -> U64:
    state = (state ^ word) * U64(0x9E3779B97F4A7C15)
    return state ^ (state >> U64(32))
