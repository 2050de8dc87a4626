"""Matrix products and inverses whose sums have a fixed order. Those of BLAS depend on its number of threads."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import padded
from onlinectr.model.learners.contract import zeros
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import LANES, load, splat, store
from onlinectr.support.cores import each, pieces

BLOCK = 128  # rows, which stay in the cache
PARALLEL_SIZE = 2**18  # numbers, from which a second thread pays


def times(matrix: Array, vector: Array) -> Array:
    vector = vector.astype(matrix.dtype, copy=False)
    halves = pieces(len(matrix), 2 if matrix.size >= 4 * PARALLEL_SIZE else 1)
    return np.concatenate(each(lambda rows: np.einsum("ij,j->i", matrix[rows], vector), halves))


def gram(x: Array, weights: Array) -> Array:
    """x' diag(weights) x, for float32 x."""
    width, size = x.shape[1], padded(x.shape[1])

    def add_up(rows: slice) -> Array:
        roots, sums = np.sqrt(weights[rows], dtype=np.float32), np.zeros((size, size))
        add_gram(x[rows], roots, zeros(BLOCK, size), zeros(LANES, LANES), sums)
        return sums

    sums = np.add(*each(add_up, pieces(len(x), 2), at_once=x.size >= PARALLEL_SIZE))
    return (np.tril(sums) + np.tril(sums, -1).T)[:width, :width]


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix."""
    invert(result := matrix.copy(), np.empty(len(matrix)))
    return result


@kernel
def add_gram(x: Array, roots: Array, block: Array, tile: Array, sums: Array) -> None:
    """Fills the lower triangle, a tile of eight by eight at a time."""
    size = len(sums)
    for first in range(0, len(x), BLOCK):
        rows = min(BLOCK, len(x) - first)
        for r in range(rows):
            source, target, root = x[first + r], block[r], roots[first + r]
            for i in range(len(source)):
                target[i] = source[i] * root
        for i in range(0, size, LANES):
            for j in range(0, i + 1, LANES):
                a = b = c = d = e = f = g = h = splat(0)
                for r in range(rows):
                    own, at, v = block[r], np.uint64(i), load(block, r * size + j)
                    a, b = a + v * own[at], b + v * own[at + np.uint64(1)]
                    c, d = c + v * own[at + np.uint64(2)], d + v * own[at + np.uint64(3)]
                    e, f = e + v * own[at + np.uint64(4)], f + v * own[at + np.uint64(5)]
                    g, h = g + v * own[at + np.uint64(6)], h + v * own[at + np.uint64(7)]
                for k, vector in enumerate((a, b, c, d, e, f, g, h)):
                    store(tile, k * LANES, vector)
                for k in range(LANES):
                    for m in range(LANES):
                        sums[np.uint64(i + k), np.uint64(j + m)] += tile[k, m]


@kernel
def invert(matrix: Array, pivot_row: Array) -> None:
    """Gauss-Jordan elimination in place."""
    for k in range(len(matrix)):
        scale, matrix[k, k] = 1 / max(matrix[k, k], 1e-9), 1
        for j in range(len(matrix)):
            pivot_row[j] = matrix[k, j] = matrix[k, j] * scale
        for i in range(len(matrix)):
            if i != k:
                own = matrix[i]
                factor, own[k] = own[k], 0
                for j in range(len(own)):
                    own[j] -= factor * pivot_row[j]
