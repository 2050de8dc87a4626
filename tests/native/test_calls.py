import numpy as np
import pytest

from onlinectr.native import chaining
from onlinectr.native.jit import inline, kernel


@inline
def doubled(x):
    return 2 * x


@kernel
def double_first(values):
    values[0] = doubled(values[0])


def test_only_a_kernel_can_call_an_inline_function():
    values = np.array([21])
    double_first(values)
    assert values[0] == 42
    with pytest.raises(TypeError, match="doubled is @inline"):
        doubled(21)


def test_a_null_address_is_never_jumped_to(monkeypatch):
    monkeypatch.setattr(chaining, "native_address", lambda *_: 0)
    with pytest.raises(RuntimeError, match="double_first"):
        chaining.prepare(double_first, (np.array([21]),))
