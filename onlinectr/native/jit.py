"""The decorators that compile functions, with all numba options in one place.

numba's runtime (NRT) is off: compiled code can't allocate or return arrays, but it counts no references, loads sooner
and costs less to call. The caller owns every array. Kernels must import from other modules as
`from onlinectr.module import name`, which is how the cache sees what they depend on.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numba
import numpy as np
from numba.core.registry import CPUDispatcher

from onlinectr.native.cache import KernelCache
from onlinectr.native.compiler import InlineCompiler, KernelCompiler

Compiled = Callable[..., Any]

# No reassociation, so sums don't depend on where a batch ends; and nothing that assumes away NaN or infinity.
POLICY = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(**POLICY, **options)(function)
    # numba would compile a callee anew for each constant that it is called with. LLVM folds those after inlining.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, keywords: template(tuple(map(numba.types.unliteral, types)), keywords)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    dispatcher = compiled(function, pipeline_class=KernelCompiler)
    dispatcher._cache = KernelCache(function)
    return dispatcher


class InlineFunction(CPUDispatcher):
    """A function that has no machine code of its own, and so can be called only from compiled code."""

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"{self.__name__} is @inline, so only a kernel can call it")


def inline(function: Callable[..., Any]) -> Compiled:
    """Compile a function into the kernels that call it."""
    dispatcher = compiled(function, pipeline_class=InlineCompiler, forceinline=True, no_cpython_wrapper=True)
    dispatcher.__class__ = InlineFunction
    return dispatcher


if TYPE_CHECKING:
    I64 = int
    U32 = int
    U64 = int
else:
    I64, U32, U64 = np.int64, np.uint32, np.uint64
