"""Loads from raw addresses, for kernels whose data is in several arrays and too costly to copy into one."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from onlinectr.native.pairs import floats
from onlinectr.native.vectors import FLOATS, LANES, VECTOR, address, shuffle

HALF = LANES // 2


def read(builder: Any, start: Any, at: Any, count: int) -> Any:
    element = builder.gep(builder.inttoptr(start, FLOATS.element.as_pointer()), [at])
    return builder.load(builder.bitcast(element, floats(count).as_pointer()), align=4)


@intrinsic
def address_of(_: Any, array: Any, at: Any) -> Any:
    """The address of flat element `at` of a float32 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(address(context, builder, array, arguments[0], arguments[1], FLOATS), arguments[1].type)

    return (types.intp(array, types.intp), emit) if array.dtype == types.float32 else None


@intrinsic
def array_at(_: Any, start: Any, size: Any, dtype: Any) -> Any:
    """The read-only array of `size` elements at an address. The caller keeps that memory alive."""
    kind = types.Array(dtype.dtype, 1, "C", readonly=True, aligned=False)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item, array = context.get_data_type(kind.dtype), context.make_array(kind)(context, builder)
        width = arguments[1].type(context.get_abi_sizeof(item))
        data = builder.inttoptr(arguments[0], item.as_pointer())
        context.populate_array(array, data=data, shape=[arguments[1]], strides=[width], itemsize=width, meminfo=None)
        return array._getvalue()

    return kind(types.intp, types.intp, dtype), emit


@intrinsic
def load_from(_: Any, start: Any, at: Any) -> Any:
    """Eight elements, from `at` elements past an address."""
    return VECTOR(types.intp, types.intp), lambda context, builder, _, pair: read(builder, pair[0], pair[1], LANES)


@intrinsic
def halves(_: Any, first: Any, second: Any, at: Any) -> Any:
    """Four elements from `at` elements past one address, then four from as far past another."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (read(builder, start, arguments[2], HALF) for start in arguments[:2])
        return shuffle(builder, low, high, range(LANES))

    return VECTOR(types.intp, types.intp, types.intp), emit
