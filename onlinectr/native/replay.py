"""Recording the calls that process a batch, to repeat them on new rows in the same buffers.

Code that allocates arrays and passes them to kernels takes a `run` argument, and does through it all that depends on
the rows' contents. As a rule `run` just calls. A `Recording` also keeps each call with its arguments.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

Run = Callable[..., Any]  # run(function, *arguments)
call: Run = operator.call


def bound(function: Any, *arguments: Any) -> Callable[[], Any]:
    """A call without arguments. For a kernel it skips the dispatcher, which works out every array's type each time."""
    if hasattr(function, "typeof_pyval"):
        function = function.compile(tuple(map(function.typeof_pyval, arguments)))
    return functools.partial(function, *arguments)


class Recording:
    """A `run` that makes no call until `replay`."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], Any]] = []

    def __call__(self, function: Any, *arguments: Any) -> None:
        self.calls.append(bound(function, *arguments))

    def replay(self) -> None:
        for one in self.calls:
            one()
