"""Vector access to a table in which each slot holds two numbers for each of K = 1, 2, 4 or 8 hyperparameter settings.

A vector covers 8 / K features: lane i is setting i % K of feature i // K. So no lane idles, whatever K is. K is part of
the table's type (see `as_pairs`), and a kernel written once is compiled for each K that it meets.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from onlinectr.native.vectors import FLOATS, I32, INTEGERS, LANES, VECTOR, add_across, address, fetch, shuffle, widen


def as_pairs(table: np.ndarray) -> np.ndarray:
    """The view that kernels take of a float32 table [slots, 2 K]: K first numbers, then K second ones."""
    half = np.float32, table.shape[1] // 2
    return table.view([("first", *half), ("second", *half)])[:, 0]


def settings_of(table: Any) -> int:
    return table.dtype.size // 8


def floats(count: int) -> ir.Type:
    return ir.VectorType(ir.FloatType(), count)


def join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def places(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[Any]:
    """Pointers to `table[slots[at + i]]` for i below `count`, where the arguments begin with table, slots and at."""
    (table, slots, at), (table_type, slots_type) = arguments[:3], signature.args[:2]
    first = address(context, builder, slots_type, slots, at, context.get_data_type(slots_type.dtype))
    indices = [builder.zext(builder.load(builder.gep(first, [I32(i)])), at.type) for i in range(count)]
    slot = floats(2 * settings_of(table_type))
    return [address(context, builder, table_type, table, index, slot) for index in indices]


@intrinsic
def stride(_: Any, table: Any) -> Any:
    """How many features a vector covers."""
    return types.intp(table), lambda context, *_: context.get_constant(types.intp, LANES // settings_of(table))


@intrinsic
def gather(_: Any, table: Any, slots: Any, at: Any) -> Any:
    """The first numbers and the second numbers of the slots from `slots[at]` on."""
    k = settings_of(table)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = places(context, builder, signature, arguments, LANES // k)
        # In this order no number need cross between a vector's halves, which is slow on x86.
        features = sorted(range(len(pointers)), key=lambda feature: feature * k % 4 // 2)
        both = join(builder, [builder.load(pointers[feature], align=4) for feature in features])
        halves = [[features.index(i // k) * 2 * k + half + i % k for i in range(LANES)] for half in (0, k)]
        vectors = [shuffle(builder, both, both, order) for order in halves]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(VECTOR, 2)(table, slots, types.intp), emit


@intrinsic
def scatter(_: Any, table: Any, slots: Any, at: Any, first: Any, second: Any) -> Any:
    """The reverse of `gather`. Where two features share a slot, the later one's numbers stay."""
    k = settings_of(table)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for i, place in enumerate(places(context, builder, signature, arguments, LANES // k)):
            order = [half + i * k + setting for half in (0, LANES) for setting in range(k)]
            builder.store(shuffle(builder, arguments[3], arguments[4], order), place, align=4)

    return types.void(table, slots, types.intp, VECTOR, VECTOR), emit


@intrinsic
def prefetch_slots(_: Any, table: Any, slots: Any, at: Any) -> Any:
    """Prefetch what `gather` would read."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for place in places(context, builder, signature, arguments, LANES // settings_of(table)):
            fetch(builder, place)

    return types.void(table, slots, types.intp), emit


@intrinsic
def spread(_: Any, table: Any, values: Any, at: Any) -> Any:
    """The float32 values from `values[at]` on, each in all its feature's lanes."""
    k = settings_of(table)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = builder.load(address(context, builder, values, arguments[1], arguments[2], floats(LANES // k)), align=4)
        return shuffle(builder, run, run, (i // k for i in range(LANES)))

    return VECTOR(table, values, types.intp), emit


@intrinsic
def fold(_: Any, table: Any, vector: Any) -> Any:
    """Each setting's sum over the features, in all that setting's lanes."""
    k = settings_of(table)
    return VECTOR(table, VECTOR), lambda context, builder, _, arguments: add_across(builder, arguments[1], k)


@intrinsic
def look_up(_: Any, table: Any, knots: Any, index: Any) -> Any:
    """The four columns of `knots` (float32 [n, 4]) for each setting. The low 16 bits of its lane say which row."""
    k = settings_of(table)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = address(context, builder, knots, arguments[1], I32(0), ir.ArrayType(ir.FloatType(), 4))
        bits, columns = builder.bitcast(arguments[2], INTEGERS), [FLOATS(None)] * 4
        for setting in range(k):
            at = builder.and_(builder.extract_element(bits, I32(setting)), I32(0xFFFF))
            blend = [i + LANES * (i % k == setting) for i in range(LANES)]
            for column in range(4):
                number = widen(context, builder, types.float32, builder.load(builder.gep(first, [at, I32(column)])))
                columns[column] = shuffle(builder, columns[column], number, blend)
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(VECTOR, 4)(table, knots, VECTOR), emit
