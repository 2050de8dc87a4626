import numba
import pytest
from numba.core import types

from onlinectr.native import compiler
from onlinectr.native.jit import compiled


def test_other_numba_code_is_compiled_as_ever_even_after_a_kernel_has_failed():
    with pytest.raises(numba.TypingError):
        compiled(lambda x: x[0], pipeline_class=compiler.KernelCompiler)(1)
    assert types.Function.get_call_type is compiler.find_signature
