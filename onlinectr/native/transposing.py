"""Transposes matrices of 32-bit elements, 8 x 8 at a time in registers."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from onlinectr.native.jit import U64, kernel
from onlinectr.native.vectors import INTEGERS, LANES, address, shuffle


@kernel
def transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    """`target[:columns, :rows] = source[:rows, :columns].T`, for C-contiguous matrices."""
    if min(rows, columns) < LANES:
        for row in range(U64(rows)):
            for column in range(U64(columns)):
                target[column, row] = source[row, column]
        return
    stride, target_stride = source.shape[1], target.shape[1]
    for top in range(0, rows, LANES):
        for left in range(0, columns, LANES):
            row, column = min(top, rows - LANES), min(left, columns - LANES)  # the last squares overlap others
            _square(source, row * stride + column, stride, target, column * target_stride + row, target_stride)


@intrinsic
def _square(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Each side is an array, a flat position and the distance between its lines. Lines are written in order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def places(kind: Any, array: Any, start: Any, step: Any) -> list[Any]:
            offsets = (builder.add(start, builder.mul(step, step.type(line))) for line in range(LANES))
            return [address(context, builder, kind, array, offset, INTEGERS) for offset in offsets]

        lines = [builder.load(place, align=4) for place in places(source, *arguments[:3])]
        for bit in 1, 2, 4:  # each round exchanges one bit of an element's line with the same bit of its lane
            orders = ([i & ~bit | line & bit | LANES * bool(i & bit) for i in range(LANES)] for line in range(LANES))
            lines = [shuffle(builder, lines[n & ~bit], lines[n | bit], order) for n, order in enumerate(orders)]
        for line, place in zip(lines, places(target, *arguments[3:]), strict=True):
            builder.store(line, place, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit
