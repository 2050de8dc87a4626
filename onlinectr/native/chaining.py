"""Calling several kernels with fixed arguments, without returning to Python in between.

For one row, unpacking a kernel's arguments takes about as long as its work. So they are unpacked once, into a frame:
an int64 array with the address of a stub that makes the call, the kernel's address, its result, and its arguments.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from onlinectr.native.jit import kernel

STUB, TARGET, EXCEPTION, RESULT, ARGUMENTS = 0, 1, 2, 3, 11  # a result is at most eight words
FRAME_WORDS = 512
WORD, STATUS = ir.IntType(64), ir.IntType(32)
FRAME = WORD.as_pointer()
STUB_TYPE = ir.FunctionType(STATUS, [FRAME])
RETURNED, RETURNED_NONE = 0, -2  # numba's statuses for a call that raised nothing


class Call(NamedTuple):
    frame: np.ndarray
    arguments: tuple[Any, ...]  # the frame points into these

    @property
    def result(self) -> memoryview:
        """The integers that the kernel last returned."""
        return self.frame[RESULT:ARGUMENTS].data


def prepare(function: Any, arguments: tuple[Any, ...]) -> Call:
    """Unpack a kernel's arguments into a frame, for `chained` to call."""
    frame = np.zeros(FRAME_WORDS, np.int64)
    fill_frame(arguments, frame)
    # Working out the arguments' types in Python is slow. Each combination of types has its own stub, so the stub's
    # address serves as their key.
    stub = checked(frame[STUB], function)
    targets = vars(function).setdefault("targets", {})
    if stub not in targets:
        targets[stub] = checked(native_address(function, arguments), function)
    frame[TARGET] = targets[stub]
    return Call(frame, arguments)


def native_address(function: Any, arguments: tuple[Any, ...]) -> int:
    """Where a kernel's machine code for such arguments starts. It is 0 if numba can't find the code."""
    argument_types = tuple(function.typeof_pyval(arguments))
    function.compile(argument_types)
    compiled = function.overloads[argument_types]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def checked(address: int, function: Any) -> int:
    """An address that will be jumped to. A null one would crash the process."""
    if not address:
        raise RuntimeError(f"numba gave no machine code for the kernel {function.__name__}")
    return address


def prepare_copy(out: np.ndarray, source: np.ndarray) -> Call:
    """As `np.copyto`, for small arrays of one type, whose size is a multiple of four bytes."""
    sides = out, np.broadcast_to(source, out.shape)
    places = np.indices((*out.shape, out.itemsize // 4)).reshape(out.ndim + 1, -1)
    addresses = np.array([side.ctypes.data + np.array([*side.strides, 4]) @ places for side in sides])
    return Call(prepare(copy_words, (addresses,)).frame, (addresses, sides))


def chained(calls: Sequence[Call]) -> Callable[[], None]:
    """A function that makes the calls in order."""
    frames = np.array([one.frame.ctypes.data for one in calls], np.int64)
    chain = functools.partial(call_all.compile((types.int64[::1],)), frames)  # type: ignore[attr-defined]
    vars(chain)["calls"] = calls  # keeps their memory alive
    return chain


def _word(builder: Any, frame: Any, at: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(frame, [WORD(at)]), kind.as_pointer())


@intrinsic
def _fill(_: Any, arguments: Any, frame: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        values = [builder.extract_value(given[0], at) for at in range(len(arguments))]
        words = context.get_arg_packer(arguments).as_arguments(builder, values)
        assert ARGUMENTS + len(words) <= FRAME_WORDS
        stub = _stub(builder.module, [word.type for word in words])
        start = context.make_array(frame)(context, builder, given[1]).data
        for at, word in [(STUB, stub), *enumerate(words, ARGUMENTS)]:
            builder.store(word, _word(builder, start, at, word.type))
        return context.get_dummy_value()

    return types.none(arguments, frame), emit


def _stub(module: Any, kinds: list[Any]) -> Any:
    """Follows numba's convention: pointers for the result and for an exception, and then the flattened arguments."""
    stub = ir.Function(module, STUB_TYPE, module.get_unique_name("stub"))
    stub.linkage, (frame,), builder = "internal", stub.args, ir.IRBuilder(stub.append_basic_block())
    target = builder.load(_word(builder, frame, TARGET, ir.FunctionType(STATUS, [FRAME, FRAME, *kinds]).as_pointer()))
    words = [builder.load(_word(builder, frame, at, kind)) for at, kind in enumerate(kinds, ARGUMENTS)]
    builder.ret(builder.call(target, [*(_word(builder, frame, at, WORD) for at in (RESULT, EXCEPTION)), *words]))
    return stub


@intrinsic
def _call(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        frame = builder.inttoptr(given[0], FRAME)
        return builder.call(builder.load(_word(builder, frame, STUB, STUB_TYPE.as_pointer())), [frame])

    return types.int32(types.int64), emit


@intrinsic
def _copy_word(_: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        to, origin = (builder.inttoptr(address, ir.IntType(32).as_pointer()) for address in given)
        builder.store(builder.load(origin), to)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


@kernel
def fill_frame(arguments: tuple, frame: np.ndarray) -> None:
    _fill(arguments, frame)


@kernel
def call_all(frames: np.ndarray) -> None:
    for address in frames:
        if _call(address) not in (RETURNED, RETURNED_NONE):
            raise IndexError("a kernel went out of bounds")  # only under NUMBA_BOUNDSCHECK


@kernel
def copy_words(addresses: np.ndarray) -> None:
    for at in range(addresses.shape[1]):
        _copy_word(addresses[0, at], addresses[1, at])
