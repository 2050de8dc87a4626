"""Upgrades a model of an earlier format as it is loaded. The rest of the code knows only the current format."""

from collections.abc import Callable
from typing import Any

from onlinectr.batch import Array
from onlinectr.model.migrations import from_format_1, from_format_2
from onlinectr.model.migrations.from_format_2 import upgrade_folders

__all__ = ["FORMAT", "journal_of", "upgrade", "upgrade_folders"]

Migration = Callable[[dict[str, Any], dict[str, Array]], None]  # changes a description and its tensors in place

# For each released format but the current one, the steps that turn it into the next.
STEPS: dict[int, tuple[Migration, ...]] = {1: from_format_1.STEPS, 2: from_format_2.STEPS}
FORMAT = len(STEPS) + 1


def upgrade(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    for version in range(description["format"], FORMAT):
        for step in STEPS[version]:
            step(description, tensors)


def journal_of(description: dict[str, Any]) -> dict[str, Any] | None:
    """Which of a join's waiting impressions a checkpoint needs, from the description of any format alone."""
    components = description.get("components") or description.get("notes", {})
    return components.get("join", {}).get("journal")
