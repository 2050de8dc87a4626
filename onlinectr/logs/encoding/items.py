"""Hashes the items of lists a tile at a time. Unlike a column's cells, neighbours differ in their seeds and sizes."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.encoder import TILE, hash_long, mask_of, padding
from onlinectr.logs.encoding.values import POINT, hash_value, may_need_normalising
from onlinectr.logs.hashing import absorb_word, hash_last_word
from onlinectr.native.bytes import count_bits, lowest_bit, scratch, word_at
from onlinectr.native.jit import I64, U32, U64, inline, kernel


@kernel
def hash_items(data: Array, starts: Array, ends: Array, version: int, hashes: Array) -> None:
    """Replace each seed in `hashes` by the `hash_value` of its text."""
    sizes, seeds, long_hashes = scratch(TILE, U32), scratch(TILE, U32), scratch(TILE, U32)
    for top in range(0, len(starts), TILE):
        firsts, lasts, own = starts[top : top + TILE], ends[top : top + TILE], hashes[top : top + TILE]
        for i in range(len(own)):
            sizes[i], seeds[i] = lasts[i] - firsts[i], own[i]
        pending = _hash_two_words(data, firsts, sizes, own)
        long = hash_long(data, firsts, sizes, seeds, POINT, long_hashes) if count_bits(pending) > TILE // 4 else U64(0)
        while pending:
            i, pending = U64(lowest_bit(pending)), pending & (pending - U64(1))
            if long >> i & U64(1):
                own[i] = long_hashes[i]
            else:
                own[i] = hash_value(data, I64(firsts[i]), I64(lasts[i]), seeds[i], I64(POINT), version)


@inline
def _hash_two_words(data: Array, starts: Array, sizes: Array, hashes: Array) -> U64:
    """Hash each item as if it had up to 16 bytes and were normalised. Returns a mask of those that may not be so."""
    heads, tails, pending = scratch(TILE, U64), scratch(TILE, U64), scratch(TILE, np.uint8)
    for i in range(len(starts)):
        heads[i], tails[i] = word_at(data, I64(starts[i])), word_at(data, I64(starts[i]) + 8)
    firsts, seconds = heads.view(U32), tails.view(U32)
    for i in range(len(starts)):
        a, b, c, d, long = firsts[2 * i], firsts[2 * i + 1], seconds[2 * i], seconds[2 * i + 1], sizes[i] > U32(8)
        rest = U32(sizes[i] - U32(8)) if long else sizes[i]
        low_pad, high_pad = padding(rest)
        low, high = U32((c if long else a) | low_pad), U32((d if long else b) | high_pad)
        state = absorb_word(hashes[i], a, b) if long else hashes[i]
        hashes[i] = hash_last_word(state, U32(low ^ low_pad), U32(high ^ high_pad), rest, sizes[i])
        # The test lets a word start with a minus, which a second one may not.
        marked = long & (may_need_normalising(a, b, U32(0)) | (U32(c & U32(0xFF)) == U32(ord("-"))))
        pending[i] = may_need_normalising(low, high, rest) | marked
    return mask_of(pending, len(starts))
