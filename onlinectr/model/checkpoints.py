"""`--keep-checkpoints`: copies of the last few model files, to roll back to. Their states stay in MODEL.state."""

import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

from onlinectr.logs.outputs.files import replacing
from onlinectr.model.tensor_file import Description, read_description

NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z-(\d+)rows\.model")


def folder_of(model: str | Path) -> Path:
    return Path(f"{Path(model).resolve()}.checkpoints")


def kept(model: str | Path) -> list[Path]:
    """The oldest first."""
    return sorted(path for path in folder_of(model).glob("*.model") if NAME.fullmatch(path.name))


def kept_descriptions(model: str | Path) -> list[Description]:
    """Read without loading the models. One that is damaged is of no use, and is left out."""
    return list(filter(None, map(read_description, kept(model))))


def keep(model: str, rows: int, count: int) -> None:
    """Add a copy of the model, unless it has read no row since the last. A hard link would change with a `cp`."""
    folder = folder_of(model)
    older = kept(model)
    ending = f"Z-{rows}rows.model"
    if not (older and older[-1].name.endswith(ending)):
        folder.mkdir(exist_ok=True)
        moment = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3]
        with replacing(folder / (moment + ending)) as draft:
            shutil.copyfile(model, draft)
    for path in kept(model)[:-count]:
        path.unlink()
    for path in folder.glob(".*.draft"):  # left by a killed run
        shutil.rmtree(path)
