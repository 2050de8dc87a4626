"""A vector read from two places, which lets a kernel walk down the columns of a matrix of four-number blocks."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from onlinectr.native.pairs import floats
from onlinectr.native.vectors import LANES, VECTOR, address, shuffle

HALF = LANES // 2


@intrinsic
def halves(_: Any, array: Any, first: Any, second: Any) -> Any:
    """Four elements of a float32 array from flat position `first`, then four from `second`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = (address(context, builder, array, arguments[0], at, floats(HALF)) for at in arguments[1:])
        low, high = (builder.load(place, align=4) for place in places)
        return shuffle(builder, low, high, range(LANES))

    return (VECTOR(array, types.intp, types.intp), emit) if array.dtype == types.float32 else None
