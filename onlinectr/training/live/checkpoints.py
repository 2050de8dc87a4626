"""The last few checkpoints, each a whole model, to roll back to."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import orjson
from safetensors import SafetensorError, safe_open

from onlinectr.logs.outputs.files import replacing
from onlinectr.model import store
from onlinectr.support.notes import Notes

NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z-(\d+)rows\.model")


def folder_of(model: str) -> Path:
    return Path(f"{Path(model).resolve()}.checkpoints")


def kept(model: str) -> list[Path]:
    """The oldest first."""
    return sorted(path for path in folder_of(model).glob("*.model") if NAME.fullmatch(path.name))


def kept_notes(model: str) -> Iterator[Notes]:
    """Read without loading the models. One that is damaged is of no use anyway."""
    for path in kept(model):
        with contextlib.suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
            yield orjson.loads(file.metadata()[store.ENTRY])["notes"]


def keep(model: str, rows: int, count: int) -> None:
    """Add a copy of the model, unless it has read no row since the last. A hard link would change with a `cp`."""
    older, ending = kept(model), f"Z-{rows}rows.model"
    if not (older and older[-1].name.endswith(ending)):
        folder_of(model).mkdir(exist_ok=True)
        with replacing(folder_of(model) / (f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + ending)) as draft:
            shutil.copyfile(model, draft)
    for path in kept(model)[:-count]:
        path.unlink()
    for path in folder_of(model).glob(".*.draft"):  # left by a killed run
        shutil.rmtree(path)
