"""Writes whole numbers as text, which Arrow is slow to do."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.bytes import lowest_bit
from onlinectr.native.integers import I64, U64
from onlinectr.native.jit import inline, kernel
from onlinectr.parsing.values import MINUS

WIDEST = 16  # bytes of a whole number below the limit, with its sign
LIMIT = 1e15  # below it, the encoder takes all spellings of a whole number for one


@kernel
def write_whole(numbers: Array, offsets: Array, text: Array) -> bool:
    """Write each number's digits, and nothing for NaN. Gives up at a number that isn't whole."""
    at = offsets[0] = 0
    for row, number in enumerate(numbers):
        if number == number:
            if not abs(number) < LIMIT or I64(number) != number:
                return False
            text[U64(at)] = MINUS
            at, rest = at + np.signbit(number), U64(I64(abs(number)))
            if rest < U64(10**8):
                at = _write_digits(text, at, rest, 1)
            else:
                at = _write_digits(text, _write_digits(text, at, rest // U64(10**8), 1), rest % U64(10**8), 8)
        offsets[row + 1] = at
    return True


@inline
def _write_digits(text: Array, at: int, number: U64, least: int) -> int:
    """Write up to eight digits, and say where they end. All are split off at once, so no branch depends on the size."""
    fours = number // U64(10000) | number % U64(10000) << U64(32)
    hundreds = fours * U64(10486) >> U64(20) & U64(0x0000007F0000007F)
    twos = hundreds | (fours - hundreds * U64(100)) << U64(16)
    tens = twos * U64(103) >> U64(10) & U64(0x000F000F000F000F)
    digits = tens | (twos - tens * U64(10)) << U64(8)
    zeros = min(lowest_bit(digits) >> 3, 8 - least)
    word = (digits | U64(0x3030303030303030)) >> U64(8 * zeros)
    for index in range(8):
        text[U64(at + index)] = word >> U64(8 * index)
    return at + 8 - zeros
