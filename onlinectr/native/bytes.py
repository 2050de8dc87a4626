"""Intrinsics that look at many bytes at once. The IR is portable: LLVM picks AVX-512, AVX2 or NEON.
Only `store_lowest_bits` names an instruction, where the processor has it.

Positions never wrap around, and are checked only under NUMBA_BOUNDSCHECK, like numba's own.
"""

import functools
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PADDING = 128  # readable bytes that every buffer has past its text
COPIES = 16  # that `store_copies` writes

I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))
# For each value of a byte, the indices of its set bits.
SET_BITS = b"".join(bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))
Typed = tuple[Any, Any]  # a signature, and the function that writes its IR


def pointer_to(context: Any, builder: Any, array_type: Any, args: Any, kind: Any, width: int) -> Any:
    """To `width` elements of an array, as one value. `args` are the array and the position."""
    array = context.make_array(array_type)(context, builder, args[0])
    if numba.config.BOUNDSCHECK:
        for at in (args[1], builder.add(args[1], I64(width - 1))):
            cgutils.do_boundscheck(context, builder, at, array.nitems)
    return builder.bitcast(builder.gep(array.data, [args[1]]), kind.as_pointer())


def _load(context: Any, builder: Any, signature: Any, args: Any, kind: Any, width: int) -> Any:
    return builder.load(pointer_to(context, builder, signature.args[0], args, kind, width), align=1)


@intrinsic
def byte_at(typing: Any, data: Any, at: Any) -> Typed:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(_load(context, builder, signature, args, I8, 1), I64)

    return types.int64(data, types.int64), write


@intrinsic
def word_at(typing: Any, data: Any, at: Any) -> Typed:
    """Eight bytes, as a little-endian integer."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, signature, args, I64, 8)

    return types.uint64(data, types.int64), write


@intrinsic
def matches(typing: Any, data: Any, at: Any, wanted: Any) -> Typed:
    """A mask of 64 bits, with bit i set where `data[at + i]` is among a tuple of bytes."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(I8, 64)
        text, found = _load(context, builder, signature, args, vector, 64), []
        for byte in cgutils.unpack_tuple(builder, args[2]):
            found.append(builder.icmp_unsigned("==", text, _spread(builder, builder.trunc(byte, I8), 64)))
        return _as_mask(builder, functools.reduce(builder.or_, found))

    return types.uint64(data, types.int64, types.UniTuple(types.int64, len(wanted))), write


@intrinsic
def digit_bytes(typing: Any, data: Any, at: Any) -> Typed:
    """A mask of 64 bits, with bit i set where `data[at + i]` is a digit."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(I8, 64)
        values = builder.sub(_load(context, builder, signature, args, vector, 64), vector(ord("0")))
        return _as_mask(builder, builder.icmp_unsigned("<", values, vector(10)))

    return types.uint64(data, types.int64), write


@intrinsic
def differences(typing: Any, data: Any, one: Any, other: Any) -> Typed:
    """A mask of 64 bits, with bit i set where `data[one + i]` isn't `data[other + i]`."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        texts = (_load(context, builder, signature, (args[0], at), ir.VectorType(I8, 64), 64) for at in args[1:])
        return _as_mask(builder, builder.icmp_unsigned("!=", *texts))

    return types.uint64(data, types.int64, types.int64), write


def _as_mask(builder: Any, flags: Any) -> Any:
    """Empty assembly hides where the mask came from. LLVM would carry it across branches as 64 separate bits."""
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [builder.bitcast(flags, I64)], side_effect=False)


@intrinsic
def store_lowest_bits(typing: Any, mask: Any, base: Any, out: Any, at: Any) -> Typed:
    """Write `base` plus the indices of a mask's lowest set bits to an int32 array, and junk for any that it lacks.

    Returns the rest of the mask, and how far to move on. AVX-512 finds 16 at once. Without it, each of the mask's bytes
    is looked up in a table, and nothing is left.
    """

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def call(name: str, *operands: Any) -> Any:
            kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), operands)

        def store(place: Any, indices: Any, first: int) -> None:
            kind = ir.VectorType(I32, indices.type.count)
            bases = builder.add(_spread(builder, base, kind.count), kind(first))
            pointer = pointer_to(context, builder, out, (args[2], place), kind, kind.count)
            builder.store(builder.add(builder.zext(indices, kind), bases), pointer, align=4)

        mask, base, place = args[0], builder.trunc(args[1], I32), args[3]
        if "+avx512vbmi2" in context.codegen().magic_tuple()[2]:
            count, every = 16, ir.VectorType(I8, 64)(list(range(64)))
            found = call("avx512.mask.compress.v64i8", every, every, builder.bitcast(mask, ir.VectorType(I1, 64)))
            store(place, builder.shuffle_vector(found, found, ir.VectorType(I32, count)(list(range(count)))), 0)
            rest = call("bmi.pdep.64", I64(-1 << count), mask)
        else:
            count, rest = 64, I64(0)
            table = context.insert_unique_const(builder.module, "set_bits", cgutils.make_bytearray(SET_BITS))
            table = builder.bitcast(table, ir.VectorType(I8, 8).as_pointer())
            for first in range(0, 64, 8):
                byte = builder.and_(builder.lshr(mask, I64(first)), I64(0xFF))
                store(place, builder.load(builder.gep(table, [byte]), align=1), first)
                place = builder.add(place, builder.ctpop(byte))
        return context.make_tuple(builder, signature.return_type, [rest, I64(count)])

    return types.Tuple([types.uint64, types.int64])(types.uint64, types.int64, out, types.int64), write


@intrinsic
def store_copies(typing: Any, value: Any, out: Any, at: Any) -> Typed:
    """`out[at:at + COPIES] = value`"""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        copies = _spread(builder, args[0], COPIES)
        builder.store(copies, pointer_to(context, builder, out, args[1:], copies.type, COPIES), align=1)

    return types.void(out.dtype, out, types.int64), write


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Typed:
    """The index of the lowest set bit, or 64."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_bits(typing: Any, mask: Any) -> Typed:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def float_bits(typing: Any, number: Any) -> Typed:
    return types.uint64(types.float64), lambda context, builder, _, args: builder.bitcast(args[0], I64)


@intrinsic
def float_of(typing: Any, bits: Any) -> Typed:
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def single_bits(typing: Any, number: Any) -> Typed:
    """The bits of a number as a float32."""
    return types.uint32(types.float32), lambda context, builder, _, args: builder.bitcast(args[0], I32)


@intrinsic(prefer_literal=True)
def scratch(typing: Any, size: Any, dtype: Any) -> Typed:
    """An uninitialised array of a constant size on the stack. It must not leave the function that made it."""
    kind = types.Array(dtype.dtype, 1, "C")

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.get_data_type(kind.dtype)
        width = I64(context.get_abi_sizeof(item))
        storage = cgutils.alloca_once(builder, ir.ArrayType(item, size.literal_value))
        storage.align = 64
        array = context.make_array(kind)(context, builder)
        data, shape = builder.bitcast(storage, item.as_pointer()), [I64(size.literal_value)]
        context.populate_array(array, data=data, shape=shape, strides=[width], itemsize=width, meminfo=None)
        return array._getvalue()

    return kind(size, dtype), write
