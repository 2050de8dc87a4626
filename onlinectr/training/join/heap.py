"""A binary min-heap of keys by value, in the first entries of an array. numba's own needs its runtime."""

import numpy as np

from onlinectr.batch import Array
from onlinectr.native.jit import U64, inline

ENTRY = np.dtype([("key", "u8"), ("value", "f8")])


@inline
def push(heap: Array, size: int, key: U64, value: float) -> None:
    at = size
    while at and heap[(at - 1) >> 1]["value"] > value:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at]["key"], heap[at]["value"] = key, value


@inline
def pop(heap: Array, size: int) -> None:
    """Remove the first entry. The gap sinks to a leaf, and the last entry is pushed from there."""
    at, last = 0, size - 1
    while 2 * at + 1 < last:
        child = 2 * at + 1
        child += child + 1 < last and heap[child + 1]["value"] < heap[child]["value"]
        heap[at] = heap[child]
        at = child
    push(heap, at, heap[last]["key"], heap[last]["value"])
