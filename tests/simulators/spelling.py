"""Simulated rows as text: a delimited log, or the same features in Vowpal Wabbit's format."""

import math
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel
from tests.simulators.shapes import Column, Shape
from tests.simulators.world import Rows, World, scramble

PLAN = np.dtype([(name, uint32) for name in ("first", "span", "mask", "blocks", "salt")])
TILE = 96  # lines
VW_SAFE = str.maketrans(" :|", "___")


class Piece(NamedTuple):
    """A stretch of a line, chosen by a number: one of `words`, separator included, then `hex` digits unless it is 0."""

    words: Sequence[str]
    hex: int = 0
    salt: int = 0


@inline
def hex_digits(bits: int) -> uint64:
    """Eight characters at once: spread the nibbles over the bytes, then lift those above 9 to letters."""
    x = uint64(bits)
    x = (x | x << uint64(16)) & uint64(0x0000FFFF0000FFFF)
    x = (x | x << uint64(8)) & uint64(0x00FF00FF00FF00FF)
    x = (x | x << uint64(4)) & uint64(0x0F0F0F0F0F0F0F0F)
    letters = (x + uint64(0x0606060606060606)) >> uint64(4) & uint64(0x0101010101010101)
    return x + uint64(0x3030303030303030) + letters * uint64(39)


@inline
def append_words(choices: Array, piece: np.void, words: Array, sizes: Array, lines: Array, ends: Array) -> None:
    first, mask, span = uint64(piece.first), piece.mask, uint64(piece.span)
    for eighth in range(span):
        for r in range(len(choices)):
            word = first + span * min(uint64(choices[r]), uint64(1) + (choices[r] & mask)) + eighth
            lines[ends[r]] = words[word]
            ends[r] += sizes[word]


@inline
def append_hex(choices: Array, salt: int, digits: Array, lines: Array, ends: Array) -> None:
    for r in range(len(choices)):
        digits[r] = hex_digits(scramble(choices[r] ^ uint32(salt)))
    for r in range(len(choices)):
        lines[ends[r]] = digits[r]
        ends[r] += uint64(8 * (choices[r] != 0))


@kernel
def spell(choices: Array, plan: Array, words: Array, sizes: Array, lines: Array, scratch: Array, out: Array) -> int:
    """Write a line for each column of `choices`. `lines` and `out` are `overlapping` views.

    A tile of lines grows piece by piece, each in a slot of its own, so that no loop branches; then they are closed up.
    """
    at, slot, ends = uint64(0), uint64(len(lines) // TILE), scratch[0]
    for first in range(0, choices.shape[1], TILE):
        for r in range(TILE):
            ends[r] = slot * uint64(r)
        for c in range(len(plan)):
            tile = choices[c][first : first + TILE]
            append_words(tile, plan[c], words, sizes, lines, ends)
            for block in range(plan[c].blocks):
                append_hex(tile, plan[c].salt * (2 * block + 1), scratch[1], lines, ends)
        for r in range(min(TILE, choices.shape[1] - first)):
            start = slot * uint64(r)
            for done in range(uint64(0), ends[r] - start, uint64(8)):
                out[at + done] = lines[start + done]
            at += ends[r] - start + uint64(1)
            out[at - uint64(1)] = ord("\n")
    return at


def overlapping(text: bytearray) -> Array:
    """Element i is the eight bytes from byte i on."""
    return np.ndarray(len(text) - 7, "<u8", text, strides=(1,))


class Speller:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        plan, text = [], bytearray()
        for piece in pieces:
            span = max(1, math.ceil(max(map(len, piece.words)) / 8))
            mask = len(piece.words) - 2 if piece.hex else 2**32 - 1
            plan.append((len(text) // 8, span, mask, piece.hex // 8, piece.salt))
            text += "".join(word.ljust(8 * span, "\0") for word in piece.words).encode()
        self.plan = np.array(plan, PLAN)
        self.words = np.frombuffer(text, "<u8")
        self.sizes = np.count_nonzero(np.frombuffer(text, np.uint8).reshape(-1, 8), axis=1).astype(np.uint8)
        self.longest = 1 + sum(max(map(len, piece.words)) + piece.hex for piece in pieces)
        self.room = overlapping(bytearray(TILE * (self.longest + 16))), np.empty((2, TILE), uint64)
        self.out = bytearray()

    def __call__(self, choices: Sequence[Array]) -> memoryview:
        """The lines, valid until the next call."""
        grid = np.concatenate([np.atleast_2d(choice) for choice in choices], dtype=uint32, casting="unsafe")
        if len(self.out) < (room := self.longest * grid.shape[1] + 16):
            self.out = bytearray(room)
        return memoryview(self.out)[: spell(grid, self.plan, self.words, self.sizes, *self.room, overlapping(self.out))]


def cell(world: World, column: Column, lead: str, words: Sequence[str]) -> Piece:
    return Piece([lead, *(lead + word for word in words)], column.hex, world.salt(f"spelling of {column.name}"))


def ticks(world: World, rows: Rows) -> Array:
    return rows.numbers * world.shape.ticks // world.rows


class Delimited:
    def __init__(self, world: World, labelled: bool) -> None:
        shape, gap = world.shape, world.shape.separator
        self.world = world
        pieces = [cell(world, column, gap, column.words) for column in shape.columns]
        names = [column.name for column in shape.columns]
        self.header = b""
        if shape.header:
            fours = Piece([f"{n:04}" for n in range(10**4)])
            times = Piece([gap + time.strftime(shape.time_format) for time in shape.times()])
            label = Piece([gap + "0", gap + "1"] if labelled else ["", ""])
            pieces = [Piece([str(n) for n in range(10**4)]), fours, fours, fours, fours, label, times, *pieces]
            self.header = gap.join(["id", *["click"] * labelled, shape.time_name, *names]).encode() + b"\n"
        elif labelled:
            pieces = [Piece("01"), *pieces]
        else:
            pieces[0] = cell(world, shape.columns[0], "", shape.columns[0].words)
            pieces = [Piece(["", ""]), *pieces]
        self.speller = Speller(pieces)

    def __call__(self, rows: Rows) -> memoryview:
        if not self.header:
            return self.speller([rows.labels, rows.values])
        ids = (rows.numbers + self.world.salt("id")).astype(uint64) * 0x9E3779B97F4A7C15 % 2**62 + 77 * 10**17
        heads = [ids // 10**digits for digits in (16, 12, 8, 4, 0)]
        fours = [head - above * 10**4 for above, head in zip([0, *heads], heads, strict=False)]
        return self.speller([*fours, rows.labels, ticks(self.world, rows), rows.values])


class Wabbit:
    """One namespace, with a short tag on each value for its column: the least that Vowpal Wabbit has to parse.

    Like onlinectr, it gets the hour of day for the time, a bin for a count, a feature for an empty cell, and no id.
    """

    header = b""

    def __init__(self, world: World) -> None:
        self.world = world
        hour_tag, *tags = self.tags(world.shape)
        pieces = [cell(world, c, tag, self.words(c)) for c, tag in zip(world.shape.columns, tags, strict=True)]
        hours = [Piece([f"{hour_tag}{time.hour}" for time in world.shape.times()])] * world.shape.header
        self.speller = Speller([Piece(["-1 |f", "1 |f"]), *hours, *pieces])

    @staticmethod
    def tags(shape: Shape) -> list[str]:
        letters, wanted = string.ascii_letters, len(shape.columns) + 1
        heads = [""] if wanted <= len(letters) else letters
        return [f" {head}{letter}" for head in heads for letter in letters][:wanted]

    @staticmethod
    def words(column: Column) -> list[str]:
        if column.slope is None:
            return [word.translate(VW_SAFE) for word in column.words]
        return [str(int(2 * math.log2(1 + int(word)))) for word in column.words]

    def __call__(self, rows: Rows) -> memoryview:
        return self.speller([rows.labels, *[ticks(self.world, rows)] * self.world.shape.header, rows.values])
