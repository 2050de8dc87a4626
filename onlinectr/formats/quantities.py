"""Moves features such as `I1:382` out of their sparse column `i`, and into a column `i.I1` of their own."""

from onlinectr.batch import Array
from onlinectr.encoding.sparse import BAR, COLON, TAB
from onlinectr.encoding.values import MINUS, PLUS, POINT, SPACE, is_digit
from onlinectr.formats.keytable import ROOT, look_up
from onlinectr.formats.sparsewalk import hash_name
from onlinectr.native.bytes import byte_at
from onlinectr.native.jit import I64, U64, kernel
from onlinectr.native.scanning import find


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
