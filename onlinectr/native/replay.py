"""Recording the calls that process a batch, to repeat them on new rows in the same buffers.

Code that allocates arrays and passes them to kernels takes a `run` argument, and does through it all that depends on
the rows' contents. As a rule `run` just calls. A `Recording` also keeps each call with its arguments.
Kernels and small calls of `np.copyto` are the quickest to replay, since they need no Python (`chaining.py`).
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinectr.native.chaining import Call, chained, prepare, prepare_copy

Run = Callable[..., Any]  # run(function, *arguments)
call: Run = operator.call
SMALL_COPY = 256  # elements


def bound(function: Any, *arguments: Any) -> Callable[[], Any]:
    """A call without arguments. For a kernel it skips the dispatcher, which works out every array's type each time."""
    if hasattr(function, "typeof_pyval"):
        function = function.compile(tuple(map(function.typeof_pyval, arguments)))
    return functools.partial(function, *arguments)


class Recording:
    """A `run` that makes no call until `replay`."""

    def __init__(self) -> None:
        self.calls: list[Any] = []

    def __call__(self, function: Any, *arguments: Any) -> None:
        if hasattr(function, "typeof_pyval"):
            self.calls.append(prepare(function, arguments))
        elif function is np.copyto and is_small_copy(arguments[0], np.asarray(arguments[1])):
            self.calls.append(prepare_copy(arguments[0], np.asarray(arguments[1])))
        else:
            self.calls.append(functools.partial(function, *arguments))

    def result_of(self, function: Any, *arguments: Any) -> memoryview:
        """Record a kernel that returns integers. They are in this buffer after each replay."""
        self(function, *arguments)
        return self.calls[-1].result

    @functools.cached_property
    def steps(self) -> list[Callable[[], Any]]:
        """The calls, with adjacent native ones chained into one. No more can be recorded once this has been read."""
        steps: list[Callable[[], Any]] = []
        for kind, group in itertools.groupby(self.calls, type):
            calls = list(group)
            steps += [chained(calls)] if kind is Call else calls
        del self.calls
        return steps

    @functools.cached_property
    def replay(self) -> Callable[[], Any]:
        """Makes the calls."""
        return self.steps[0] if len(self.steps) == 1 else functools.partial(call_each, self.steps)


def is_native(step: Callable[[], Any]) -> bool:
    """Whether one of a recording's steps runs no Python. One that does must be safe to repeat after an interrupt."""
    return hasattr(step, "calls")


def is_small_copy(out: np.ndarray, source: np.ndarray) -> bool:
    return out.size <= SMALL_COPY and out.dtype == source.dtype and out.itemsize % 4 == 0


def call_each(steps: list[Callable[[], Any]]) -> None:
    for step in steps:
        step()
