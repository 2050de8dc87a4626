"""Transposes 8 x 8 elements of 32 bits in registers."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from onlinectr.native.vectors import INTEGERS, LANES, address, shuffle


@intrinsic
def transpose(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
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
