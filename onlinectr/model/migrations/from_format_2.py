"""From format 2 to 3, in which each component has its own entry, and what holds rows is training state."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from onlinectr.batch import Array
from onlinectr.errors import ModelError
from onlinectr.model.migrations import learners_of_format_2
from onlinectr.support.spool import unpacked

# The start of a tensor's name in format 2, and what replaces it. The first that fits applies.
RENAMED = {
    "training.sample.": "state.training.sample.",
    "training.snapshot.": "state.training.snapshot.",
    "extras.files": "components.files.positions",
    "extras.click_files": "components.click_files.positions",
    "extras.last_rows": "components.last_rows.hashes",
    "extras.leaks.": "state.components.leaks.",
    "extras.monitor.": "components.columns.",
    "extras.guard.waiting.": "state.components.guard.waiting.",
    "extras.guard.traffic": "state.components.guard.traffic",
    "extras.guard.samplers.": "state.components.guard.samplers.",
    "extras.guard.": "components.guard.",
    "extras.changes.traffic": "state.components.changes.traffic",
    "extras.changes.samplers.": "state.components.changes.samplers.",
    "extras.changes.": "components.changes.",
    "extras.flags": "components.noise.unlikely",
    "extras.counts": "components.live.counts",
    "extras.recent": "state.components.live.recent",
    "extras.join.": "state.components.join.",
}


def name_counts(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The notes become the components' values, and so do the guard's and the noise flags' arrays of counts."""
    components = description["components"] = description.pop("notes")
    if "ledger" in components:
        components["live"] = components.pop("ledger")
    if "extras.guard.counts" in tensors:
        pauses, skipped = tensors.pop("extras.guard.counts").tolist()
        components["guard"] = {"pauses": pauses, "skipped": skipped}
    if "extras.flagged" in tensors:
        unlikely, in_stretches = tensors.pop("extras.flagged").tolist()
        components["noise"] = {"unlikely": unlikely, "in_stretches": in_stretches}


def rename_tensors(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    for name in list(tensors):
        start = next(filter(name.startswith, RENAMED), None)
        if start:
            tensors[RENAMED[start] + name.removeprefix(start)] = tensors.pop(name)


def flag_waiting_rows(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The guard's waiting rows now come with the change detector's flags. None of these is flagged."""
    for name in list(tensors):
        if name.startswith("state.components.guard.waiting."):
            batch, _ = unpacked(tensors[name].tobytes())
            tensors[name.replace("waiting", "changed")] = np.zeros(len(batch), bool)


def hide_join_clock(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """It has the times of the last impressions."""
    join = description["components"].get("join")
    if join:
        tensors["state.components.join.clock"] = np.frombuffer(orjson.dumps(join.pop("clock")), np.uint8)


STEPS = name_counts, rename_tensors, flag_waiting_rows, hide_join_clock, *learners_of_format_2.STEPS


def upgrade_folders(model: Path, state_folder: Callable[[], Path]) -> None:
    """Move a join's waiting impressions from MODEL.waiting into the state. If that is cut short, it can be repeated."""
    old = Path(f"{model}.waiting")
    if not old.is_dir():
        return
    try:
        new = state_folder() / "waiting"
        new.mkdir(exist_ok=True)
        for segment in old.iterdir():
            if segment.name.isdecimal():
                shutil.move(segment, new / segment.name)
    except OSError as error:
        raise ModelError(f"can't move {old} into {model}.state: {error.strerror}") from None
    with contextlib.suppress(OSError):  # it may be a mount point, or have a user's files
        old.rmdir()
