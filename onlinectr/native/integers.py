"""Several 32-bit integers as one value, whose arithmetic wraps around. numba would widen scalars to 64 bits.

They take + - * // & | ^ ~ << >> == > `min` and `max`, with their like or a scalar on the right. Shifts bring in zeros,
however far they go. Order is that of signed integers, and a comparison fills a lane with ones where it holds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from onlinectr.native.bytes import I32, I64, pointer_to
from onlinectr.native.jit import inline
from onlinectr.native.vectors import shuffle

GROUP = 16  # lanes: with AVX2 they take two registers, whose instructions overlap

# Loading words in this order lets AVX2 part their halves without crossing the middle of a register.
GATHERED = [first + lane for first in range(0, GROUP, 8) for lane in (0, 1, 4, 5, 2, 3, 6, 7)]

Integers = Any  # for annotations


class IntegerLanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"{count} x uint32")
        self.native = ir.VectorType(I32, count)


@register_model(IntegerLanes)
class IntegerLanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: IntegerLanes) -> None:
        super().__init__(manager, kind, kind.native)


ONE, MANY = IntegerLanes(1), IntegerLanes(GROUP)


def _lower(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that applies `emit` to the arguments, with scalars copied to every lane."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def widened(kind: Any, value: Any) -> Any:
            if isinstance(kind, IntegerLanes):
                return value
            native = signature.return_type.native
            first = builder.insert_element(native(None), context.cast(builder, value, kind, types.uint32), I32(0))
            return shuffle(builder, first, first, [0] * native.count)

        return emit(builder, *map(widened, signature.args, arguments))

    return write


def _binary(emit: Callable[..., Any], *functions: Any) -> None:
    for function in functions:
        type_callable(function)(lambda _: lambda a, b: a if isinstance(a, IntegerLanes) else None)
        for other in IntegerLanes, types.Integer:
            lower_builtin(function, IntegerLanes, other)(_lower(emit))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.sext(builder.icmp_signed(sign, a, b), a.type)


def _shift(emit: Callable[..., Any]) -> Callable[..., Any]:
    """LLVM leaves a shift by 32 or more undefined."""
    return lambda builder, a, by: builder.select(
        builder.icmp_unsigned("<", by, by.type(32)), emit(builder, a, by), a.type(None)
    )


_binary(ir.IRBuilder.add, operator.add)
_binary(ir.IRBuilder.sub, operator.sub)
_binary(ir.IRBuilder.mul, operator.mul)
_binary(ir.IRBuilder.udiv, operator.floordiv)
_binary(ir.IRBuilder.and_, operator.and_)
_binary(ir.IRBuilder.or_, operator.or_)
_binary(ir.IRBuilder.xor, operator.xor)
_binary(_shift(ir.IRBuilder.lshr), operator.rshift)
_binary(_shift(ir.IRBuilder.shl), operator.lshift)
_binary(_comparison("=="), operator.eq)
_binary(_comparison(">"), operator.gt)
_binary(lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b), min)
_binary(lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b), max)
type_callable(operator.invert)(lambda _: lambda a: a if isinstance(a, IntegerLanes) else None)
lower_builtin(operator.invert, IntegerLanes)(_lower(ir.IRBuilder.not_))


@intrinsic
def single(_: Any, value: Any) -> Any:
    """A scalar as one lane."""
    return ONE(value), _lower(lambda builder, lane: lane)


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """A scalar in each of a group's lanes."""
    return MANY(value), _lower(lambda builder, lanes: lanes)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, 2 and so on, in a group's lanes."""
    return MANY(), lambda *_: MANY.native(list(range(GROUP)))


@intrinsic
def scalar(_: Any, lanes: Any) -> Any:
    return types.uint32(ONE), lambda context, builder, _, arguments: builder.extract_element(arguments[0], I32(0))


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(I32, [MANY.native]), f"llvm.vector.reduce.smax.v{GROUP}i32"
        return builder.sext(builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments), I64)

    return types.int64(MANY), emit


@intrinsic
def choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    def emit(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.icmp_signed("<", condition, condition.type(None)), yes, no)

    return condition(condition, yes, no), _lower(emit)


@intrinsic
def lanes_set(_: Any, lanes: Any) -> Any:
    """A mask with a bit for each lane that isn't 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.icmp_unsigned("!=", arguments[0], MANY.native(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(GROUP)), I64)

    return types.uint64(MANY), emit


@inline
def lanes_of(mask: int) -> Integers:
    """Ones in each lane whose bit is set in a mask."""
    return repeated(mask) >> lane_numbers() & 1 == 1


@intrinsic
def load_group(_: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(pointer_to(context, builder, array, arguments, MANY.native, GROUP), align=4)

    return (MANY(array, types.intp), emit) if array.dtype.bitwidth == 32 else None


@intrinsic
def store_group(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], pointer_to(context, builder, array, arguments, MANY.native, GROUP), align=4)

    return (types.void(array, types.intp, MANY), emit) if array.dtype.bitwidth == 32 else None


@intrinsic
def gather_words(_: Any, data: Any, places: Any, at: Any) -> Any:
    """The eight bytes of `data` at each of a group of `places`: the first four of each, and the last four."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(I64, GROUP)(ir.Undefined)
        for slot, lane in enumerate(GATHERED):
            index = builder.add(arguments[2], I64(lane))
            place = builder.load(pointer_to(context, builder, places, (arguments[1], index), I32, 1))
            word = pointer_to(context, builder, data, (arguments[0], builder.zext(place, I64)), I64, 8)
            words = builder.insert_element(words, builder.load(word, align=1), I32(slot))
        both = builder.bitcast(words, ir.VectorType(I32, 2 * GROUP))
        halves = [shuffle(builder, both, both, (2 * slot + half for slot in GATHERED)) for half in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(MANY, 2)(data, places, types.intp), emit


@intrinsic
def store_words(_: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """Write eight bytes for each lane, one lane after another: four from `low` and then four from `high`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        order = (lane + half for lane in range(GROUP) for half in (0, GROUP))
        both = shuffle(builder, arguments[2], arguments[3], order)
        builder.store(both, pointer_to(context, builder, data, arguments, both.type, 8 * GROUP), align=1)

    return types.void(data, types.intp, MANY, MANY), emit
