"""numba's compiler, less the work that kernels don't need, since a first run waits for it.

numba optimises each function three times, in order to prune reference counts, which kernels don't have. It also makes
machine code of each, even if it is only ever inlined.
"""

from typing import Any

from numba.core import codegen, compiler, typed_passes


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
        # That pass looks for array expressions, which would allocate.
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] is not typed_passes.NopythonRewrites]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class InlineCompiler(KernelCompiler):
    library = InlineLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        key = object().__sizeof__  # callers look a function up by its entry point, which may be any built-in method
        result = super().compile_extra(function)._replace(entry_point=key)
        result.target_context.insert_user_function(key, result.fndesc, [result.library])
        return result
