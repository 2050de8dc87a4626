"""Eight float32 lanes as one value, so that a kernel reads like scalar maths and the order of its sums is fixed.

Vectors take + - * / and comparisons, among themselves or with scalars, and `min`, `max`, `abs` and `math.sqrt`.
A comparison gives a mask, which only `where` reads. The IR is portable: LLVM picks AVX or NEON. Nothing checks bounds.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(I32, LANES)

Vector = Any  # for annotations


class Lanes(types.Type):
    def __init__(self, element: ir.Type) -> None:
        super().__init__(f"{LANES} x {element}")
        self.native = ir.VectorType(element, LANES)


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.native)


VECTOR, MASK = Lanes(ir.FloatType()), Lanes(ir.IntType(1))


def shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    lanes = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any, target: ir.Type) -> Any:
    """A pointer to element `at` of a C-contiguous array, counted flat."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), target.as_pointer())


def widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, Lanes):
        return value
    one = builder.insert_element(FLOATS(None), context.cast(builder, value, kind, types.float32), I32(0))
    return shuffle(builder, one, one, [0] * LANES)


def call(builder: Any, name: str, vector: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(FLOATS, [FLOATS]), f"llvm.{name}.v8f32")
    return builder.call(function, [vector])


def lower(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that applies `emit` to the arguments, with scalars copied to every lane."""
    return lambda context, builder, signature, arguments: emit(
        builder, *(widen(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
    )


def unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: VECTOR if a == VECTOR else None)
    lower_builtin(function, VECTOR)(lower(emit))


def binary(function: Any, emit: Callable[..., Any], result: Lanes = VECTOR) -> None:
    type_callable(function)(lambda _: lambda a, b: result if VECTOR in (a, b) else None)
    for kinds in (VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR):
        lower_builtin(function, *kinds)(lower(emit))


def arithmetic(name: str, instruction: str) -> None:
    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        binary(function, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))


arithmetic("add", "fadd")
arithmetic("sub", "fsub")
arithmetic("mul", "fmul")
arithmetic("truediv", "fdiv")
binary(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), MASK)
binary(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), MASK)
binary(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
binary(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
unary(operator.neg, lambda builder, a: builder.fneg(a))
unary(abs, lambda builder, a: call(builder, "fabs", a))
unary(math.sqrt, lambda builder, a: call(builder, "sqrt", a))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return VECTOR(value), lower(lambda builder, vector: vector)


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    return VECTOR(MASK, yes, no), lower(lambda builder, *arguments: builder.select(*arguments))


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return types.float32(VECTOR, types.intp), lambda context, builder, _, arguments: builder.extract_element(*arguments)


def add_across(builder: Any, vector: Any, period: int) -> Any:
    """In each lane, the sum of the lanes that lie a multiple of `period` away."""
    for distance in 4, 2, 1:
        if distance >= period:
            vector = builder.fadd(vector, shuffle(builder, vector, vector, (i ^ distance for i in range(LANES))))
    return vector


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return types.float32(VECTOR), lower(lambda builder, a: builder.extract_element(add_across(builder, a, 1), I32(0)))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """Eight elements of a float32 array of any shape, from flat position `at`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, array, arguments[0], arguments[1], FLOATS), align=4)

    return (VECTOR(array, types.intp), emit) if array.dtype == types.float32 else None


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], address(context, builder, array, arguments[0], arguments[1], FLOATS), align=4)

    return (types.void(array, types.intp, VECTOR), emit) if array.dtype == types.float32 else None


def fetch(builder: Any, pointer: Any) -> None:
    bytes_pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [bytes_pointer, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, bytes_pointer), I32(0), I32(3), I32(1)])


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Prefetch flat element `at`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        fetch(builder, address(context, builder, array, arguments[0], arguments[1], I32))

    return types.void(array, types.intp), emit


@intrinsic
def window(_: Any, array: Any, start: Any, size: Any) -> Any:
    """`array[start:start + size]`, without the checks of a slice."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.data = builder.gep(view.data, [arguments[1]])
        view.nitems = arguments[2]
        view.shape = cgutils.pack_array(builder, [arguments[2]])
        return view._getvalue()

    return array(array, types.intp, types.intp), emit


@intrinsic
def nearest(_: Any, vector: Any) -> Any:
    """The nearest whole number."""
    return VECTOR(VECTOR), lower(lambda builder, a: call(builder, "rint", a))


@intrinsic
def power_of_two(_: Any, vector: Any) -> Any:
    """2^n, for whole n from -126 to 127."""

    def emit(builder: Any, n: Any) -> Any:
        biased = builder.add(builder.fptosi(n, INTEGERS), INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(biased, INTEGERS([23] * LANES)), FLOATS)

    return VECTOR(VECTOR), lower(emit)


@intrinsic
def exponent(_: Any, vector: Any) -> Any:
    """floor(log2(x)), for a normal x above 0."""

    def emit(builder: Any, x: Any) -> Any:
        biased = builder.lshr(builder.bitcast(x, INTEGERS), INTEGERS([23] * LANES))
        return builder.sitofp(builder.sub(biased, INTEGERS([127] * LANES)), FLOATS)

    return VECTOR(VECTOR), lower(emit)


@intrinsic
def significand(_: Any, vector: Any) -> Any:
    """x / 2^exponent(x), which is from 1 up to 2."""

    def emit(builder: Any, x: Any) -> Any:
        fraction = builder.and_(builder.bitcast(x, INTEGERS), INTEGERS([2**23 - 1] * LANES))
        return builder.bitcast(builder.or_(fraction, INTEGERS([127 << 23] * LANES)), FLOATS)

    return VECTOR(VECTOR), lower(emit)


@intrinsic
def copy_masked(_: Any, source: Any, start: Any, target: Any, at: Any, mask: Any) -> Any:
    """`target[at:at + 8] = source[start:start + 8] & mask`, for uint32 arrays."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words = builder.load(address(context, builder, source, arguments[0], arguments[1], INTEGERS), align=4)
        one = builder.insert_element(INTEGERS(None), arguments[4], I32(0))
        masked = builder.and_(words, shuffle(builder, one, one, [0] * LANES))
        builder.store(masked, address(context, builder, target, arguments[2], arguments[3], INTEGERS), align=4)

    return types.void(source, types.intp, target, types.intp, types.uint32), emit
