"""Upgrades a model file of an earlier format as it is loaded. The rest of the code knows only the current format."""

from collections.abc import Callable
from typing import Any

from onlinectr.batch import Array

Step = Callable[[dict[str, Any], dict[str, Array]], None]  # changes a file's description and tensors in place

# For each released format but the current one, the steps that turn it into the next.
STEPS: dict[int, tuple[Step, ...]] = {}
FORMAT = len(STEPS) + 1


def upgrade(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    for version in range(description["format"], FORMAT):
        for step in STEPS[version]:
            step(description, tensors)
