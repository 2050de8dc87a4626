"""The simulated traffic: each row's values, its true click probability and its label.

Everything is a hash of the seed and the row's number, so any rows can be drawn alone, in any order. The logit is the
sum of a weight for each value, which drifts over the ten days; a weight for some pairs of values; and a daily cycle.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from onlinectr.batch import Array
from onlinectr.native.jit import inline, kernel
from tests.simulators.shapes import DAYS, Column, Shape

DRIFT = 0.6  # how far a weight moves in ten days, against its own size
CYCLE = 0.15  # the daily swing of the logit
POINT = 27  # bits after the binary point in a rank's logarithm


@inline
def scramble(x: int) -> uint32:
    """A bijection of 32 bits in which every bit moves every other."""
    x = uint32((uint32(x) ^ uint32(x) >> uint32(16)) * uint32(0x85EBCA6B))
    x = uint32((x ^ x >> uint32(13)) * uint32(0xC2B2AE35))
    return uint32(x ^ x >> uint32(16))


@inline
def noise(bits: int, byte: int) -> float32:
    """One byte of a hash as a number of mean 0 and variance 1."""
    return (float32(np.int32(bits >> uint32(8 * byte) & uint32(255))) - float32(127.5)) * float32(1 / 73.9)


@inline
def bell(bits: int) -> float32:
    return (noise(bits, 0) + noise(bits, 1)) * float32(0.5**0.5)


@kernel
def draw_ranks(keys: Array, seed: int, octaves: int, steep: bool, empty: int, top: int, ranks: Array) -> None:
    """Zipf's law, as two to the power of a uniform number. The shares `empty` and `top` are out of 2^32."""
    for r in range(len(keys)):
        u = scramble(keys[r] ^ uint32(seed))
        least = min(u, uint32(u * uint32(0x2C1B3C6D))) if steep else u
        x = uint32(uint64(least) * uint64(uint32(octaves)) >> uint64(32))
        rank = uint32(x & uint32(2**POINT - 1) | uint32(2**POINT)) >> uint32(uint32(POINT) - (x >> uint32(POINT)))
        gate = uint32(u * uint32(0x9E3779B1))
        ranks[r] = uint32(0) if gate < uint32(empty) else uint32(1) if uint32(~gate) < uint32(top) else uint32(rank)


@kernel
def retire(ranks: Array, when: Array, size: int, turns: int) -> None:
    """Hand each rank to a new value `turns` times, at moments of its own."""
    for r in range(len(ranks)):
        phase = float32(np.int32(scramble(ranks[r]) >> uint32(12))) * float32(2**-20)
        ranks[r] += uint32(size) * uint32(min(np.int32(when[r] * float32(turns) + phase), np.int32(turns)))


@kernel
def add_weights(values: Array, seed: int, effect: float, when: Array, logits: Array) -> None:
    for r in range(len(values)):
        bits = scramble(values[r] ^ uint32(seed))
        logits[r] += float32(effect) * (bell(bits) + float32(DRIFT) * (when[r] - float32(0.5)) * noise(bits, 2))


@kernel
def add_pair(left: Array, right: Array, seed: int, effect: float, logits: Array) -> None:
    """Two thirds of the variance is a product of tastes, of rank two; the rest belongs to the very pair."""
    for r in range(len(left)):
        a, b = scramble(left[r] ^ uint32(seed)), scramble(right[r] ^ uint32(~seed))
        tastes = noise(a, 0) * noise(b, 0) + noise(a, 1) * noise(b, 1)
        logits[r] += float32(effect * 3**-0.5) * (tastes + bell(scramble(a + b)))


@kernel
def scramble_all(keys: Array, seed: int, out: Array) -> None:
    for r in range(len(keys)):
        out[r] = scramble(keys[r] ^ uint32(seed))


def share(fraction: float) -> int:
    return int(fraction * 2**32)


def octaves(size: int) -> int:
    """The logarithm of size + 1, straight between powers of two as in `draw_ranks`."""
    whole = (size + 1).bit_length() - 1
    return int((whole - 1 + (size + 1) / 2**whole) * 2**POINT)


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))


class Rows(NamedTuple):
    numbers: Array  # int64 [rows], from 0
    values: Array  # uint32 [columns, rows]
    probabilities: Array  # float32 [rows]
    labels: Array  # bool [rows]


class World:
    def __init__(self, shape: Shape, rows: int, rate: float, seed: int) -> None:
        self.shape, self.rows, self.seed = shape, rows, seed
        self.at = {column.name: at for at, column in enumerate(shape.columns)}
        _, logits = self.features(np.linspace(0, max(rows - 1, 0), 2**16).astype(np.int64))
        self.bias = 0.0
        for _ in range(30):
            self.bias += math.log(rate / sigmoid(logits + self.bias).mean(dtype=float))

    def salt(self, purpose: str) -> int:
        return zlib.crc32(purpose.encode(), self.seed * 2654435761 % 2**32) * 0x9E3779B1 % 2**32

    def draw(self, numbers: Array) -> Rows:
        values, logits = self.features(numbers)
        probabilities = sigmoid(logits + self.bias)
        luck = self.keys(self.keys(numbers.astype(uint32), "luck"), "label")
        return Rows(numbers, values, probabilities, luck < probabilities * 2.0**32)

    def keys(self, numbers: Array, purpose: str) -> Array:
        keys = np.empty_like(numbers)
        scramble_all(numbers, self.salt(purpose), keys)
        return keys

    def features(self, numbers: Array) -> tuple[Array, Array]:
        keys = self.keys(numbers.astype(uint32), "row")
        when = (numbers / max(self.rows, 1)).astype(float32)
        logits = CYCLE * np.sin(2 * math.pi * DAYS * when)
        values = np.empty((len(self.shape.columns), len(numbers)), uint32)
        for column, ranks in zip(self.shape.columns, values, strict=True):
            self.fill(column, values[self.at[column.parent]] if column.parent else keys, when, ranks)
            if column.slope is None:
                add_weights(ranks, self.salt(f"weight of {column.name}"), column.effect, when, logits)
            else:
                logits += column.slope * np.log1p(ranks.astype(float32))
        for left, right, effect in self.shape.pairs:
            add_pair(values[self.at[left]], values[self.at[right]], self.salt(f"{left}:{right}"), effect, logits)
        return values, logits

    def fill(self, column: Column, keys: Array, when: Array, ranks: Array) -> None:
        spread = octaves(column.size), column.steep, share(column.empty), share(column.top)
        draw_ranks(keys, self.salt(column.name), *spread, ranks)
        if column.turns:
            retire(ranks, when, column.size, column.turns)
