"""numba's compiler, less the work that kernels don't need, since a first run waits for it.

numba optimises each function three times, in order to prune reference counts, which kernels don't have. It also makes
machine code of each, even if it is only ever inlined, and works out the type of `int + int` anew wherever it occurs.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numba.core import codegen, compiler, typed_passes, types, untyped_passes

UNNEEDED_PASSES = (
    untyped_passes.IRProcessing,  # later passes analyse the variables again
    untyped_passes.InlineClosureLikes,  # kernels have no inner functions or comprehensions
    typed_passes.NopythonRewrites,  # it looks for array expressions, which would allocate
    typed_passes.IRLegalization,  # it marks the end of each variable's life, for the reference counts
)
find_signature = types.Function.get_call_type


@functools.cache
def resolved(function: Any, context: Any, arguments: tuple, keywords: tuple) -> tuple[Any, Any]:
    """The signature of a call of a built-in function or an operator, and the key of its implementation."""
    signature = find_signature(function, context, arguments, dict(keywords))
    return signature, function.get_impl_key(signature)


@contextlib.contextmanager
def reusing_signatures() -> Iterator[None]:
    """Only kernels do so: numba compiles one function at a time, and other code may add overloads as it goes."""

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        signature, key = resolved(function, context, tuple(arguments), tuple(dict(keywords).items()))
        function._impl_keys[signature.args] = key  # other code may have chosen one with other options since
        return signature

    previous = types.Function.get_call_type
    types.Function.get_call_type = get_call_type
    try:
        yield
    finally:
        types.Function.get_call_type = previous


class KernelLibrary(codegen.JITCodeLibrary):
    """Code that is optimised once, when all that it calls has been linked in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        made = self._codegen._module_pass_manager()
        passes, *builder = made if isinstance(made, tuple) else [made]  # numba 0.61 has no builder
        passes.run(self._final_module, *builder)


class InlineLibrary(codegen.JITCodeLibrary):
    """Code that is only simplified, to be linked into kernels."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.Compiler):
    library: Any = KernelLibrary

    def define_pipelines(self) -> list[Any]:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in UNNEEDED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with reusing_signatures():
            return super().compile_extra(function)


class InlineCompiler(KernelCompiler):
    library = InlineLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        key = object().__sizeof__  # callers look a function up by its entry point, which may be any built-in method
        result = super().compile_extra(function)._replace(entry_point=key)
        result.target_context.insert_user_function(key, result.fndesc, [result.library])
        return result
