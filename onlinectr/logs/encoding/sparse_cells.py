"""Splits the cell of a sparse column into features, written as in Vowpal Wabbit's format.

Features are separated by spaces or tabs. One is a name, of value 1, or `name:value`. If the value is not a number, the
whole is a name. `|namespace:scale` sets a scale for the features after it, and hashes them as that column's.
"""

from collections.abc import Iterator

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.values import INVALID, LOWER, POINT, SPACE, ZERO, is_digit, parse_number
from onlinectr.logs.hashing import hash_of, hash_text
from onlinectr.native.bytes import PADDING, byte_at, matches, scratch
from onlinectr.native.jit import I64, U32, U64, inline, kernel
from onlinectr.native.scanning import fill, find, low_bits, write_positions

BAR, COLON, HASH, TAB = b"|:#\t"
MAX_VALUE = 1e12  # past it, a sum of squared gradients could overflow a float32
NAME_BYTES = 128  # of a namespace, that seed its hashes
NAME_BUFFER = NAME_BYTES + PADDING
SEEN = 4096  # slots in which a row's repeated features are noticed
NOT_A_NUMBER, TOO_LARGE = -1, -2  # in place of a count of items

Items = tuple[Array, Array, Array, Array]  # where each item's text starts and ends, its seed, and its value


def feature_names(cell: bytes, column: str) -> Iterator[tuple[str, int]]:
    """What each word of a cell could be as a feature, with its hash. One of another namespace is `namespace^name`."""
    namespace = ""
    for word in cell.split():
        name = word.partition(b":")[0]
        if word.startswith(b"|"):
            namespace = name[1:].decode(errors="replace")
        for text in () if word.startswith(b"|") else (name, word):
            shown = f"{namespace}^" * bool(namespace) + text.decode(errors="backslashreplace")
            yield shown, hash_of(namespace.lower() or column, text)


@inline
def value_at(data: Array, start: int, end: int) -> float:
    """As `parse_number`."""
    if end == start + 1 and is_digit(byte_at(data, start)):
        return float(byte_at(data, start) - ZERO)
    return parse_number(data, start, end, I64(POINT))


@inline
def split_features(data: Array, at: int, end: int, seed: U32, strict: bool, items: Items, first: int) -> int:
    """Add a cell's features to the items from `first` on, and return the new count, or an error.

    If `strict`, as for libsvm, each must have a value. Those of value 0 are left out.
    """
    starts, ends, seeds, values = items
    opened, closed, inside, marked = first, first, U64(0), U64(0)
    while at <= end:
        in_cell = low_bits(end - at)
        words = in_cell & ~matches(data, at, (SPACE, TAB))
        before, inside = words << U64(1) | inside, words >> U64(63)
        opened = write_positions(words & ~before, at, starts, opened)
        closed = write_positions(before & ~words, at, ends, closed)
        marked |= in_cell & matches(data, at, (COLON, BAR))
        at += 64
    fill(seeds, first, closed, seed)
    fill(values, first, closed, 1.0)
    return read_values(data, seed, strict, items, first, closed) if marked or strict else closed


@kernel
def read_values(data: Array, own_seed: U32, strict: bool, items: Items, first: int, last: int) -> int:
    """Turn the words from `first` to `last` into features, in place."""
    starts, ends, seeds, values = items
    count, seed, scale, unnamed = first, own_seed, 1.0, 0
    for index in range(first, last):
        start, end = I64(starts[U64(index)]), I64(ends[U64(index)])
        colon = find(data, start, end, (COLON,))
        value = value_at(data, colon + 1, end) if colon < end else INVALID
        if strict and (value == INVALID or colon + 1 == end):
            return NOT_A_NUMBER
        if byte_at(data, start) == BAR:
            seed = own_seed if colon == start + 1 else _seed_of(data, start + 1, colon)
            scale, unnamed = value if abs(value) < INVALID else 1.0, 0
            continue
        if value == INVALID:
            colon, value = end, scale if colon == end else 1.0
        else:
            value *= scale
        if abs(value) > MAX_VALUE:
            return TOO_LARGE
        unnamed += colon == start  # these are told apart by their order
        starts[U64(count)], ends[U64(count)] = start, colon
        seeds[U64(count)], values[U64(count)] = seed + unnamed * (colon == start), value
        count += abs(values[U64(count)]) > 0
    return count


@inline
def _seed_of(data: Array, start: int, end: int) -> U32:
    """As `seed_of` gives it for the column of this name, in ASCII."""
    name, size = scratch(NAME_BUFFER, np.uint8), min(end - start, NAME_BYTES)
    for index in range(size):
        byte = byte_at(data, start + index)
        name[index] = byte | LOWER * (ord("A") <= byte <= ord("Z"))
    return hash_text(name, I64(0), size, U32(0))


@kernel
def merge_repeats(sparse: Array, lists: tuple[Array, ...]) -> int:
    """Add up the values of a feature that a row repeats, as a learner updates a slot only once for each row.

    `lists` is the arrays of `Lists`, and `sparse` says which of its columns to merge. Returns the number of items.
    """
    (firsts, hashes, owners, values), seen, count, end = lists, scratch(SEEN, np.int32), 0, 0
    for slot in range(SEEN):
        seen[slot] = -1  # the last item with such a hash
    for row in range(len(firsts) - 1):
        first, start, end = count, end, firsts[row + 1]
        for index in range(U64(start), U64(end)):
            hashed = hashes[index]
            earlier = seen[hashed & U32(SEEN - 1)]
            if earlier >= first and hashes[earlier] == hashed and sparse[owners[earlier]] & sparse[owners[index]]:
                values[earlier] += values[index]
                continue
            if U64(count) != index:
                hashes[U64(count)], owners[U64(count)], values[U64(count)] = hashed, owners[index], values[index]
            seen[hashed & U32(SEEN - 1)], count = count, count + 1
        firsts[row + 1] = count
    return count
