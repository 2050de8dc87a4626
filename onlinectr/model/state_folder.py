"""MODEL.state: the folder beside a model with what only training needs. Only its owner can read it.

It has a file for each checkpoint, under the checkpoint's id. That file is written first, so renaming the model into
place commits both, and a model can never be paired with another checkpoint's state. An array that never changes has a
file of its own, which the states list under "fixed".
"""

import contextlib
import os
import re
import shutil
from pathlib import Path

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import ModelError
from onlinectr.logs.outputs.files import sync, take_owner
from onlinectr.model.checkpoints import kept_descriptions
from onlinectr.model.tensor_file import Description, TensorFile, id_of, os_errors, read_description, read_file
from onlinectr.support.saved import FIXED, fixed_name

ID = re.compile("[0-9a-f]{8}")


def folder_of(model: str | Path) -> Path:
    return Path(f"{Path(model).resolve()}.state")


def check_access(model: str | Path) -> None:
    folder = folder_of(model)
    if folder.exists() and not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
        raise ModelError(
            f"can't write {model}: its training state, {folder}, is no folder that this user can use. "
            "Run as its owner, or move it away to go on without it"
        )


def make(model: str | Path) -> Path:
    """The folder, which is made if need be, and belongs to the model's owner."""
    folder = folder_of(model)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
        if os.path.exists(model):
            take_owner(folder, os.stat(model))
    return folder


def write(model: str | Path, checkpoint_id: str, state: TensorFile) -> None:
    folder = make(model)
    path = folder / checkpoint_id
    state.write(path)
    path.chmod(0o600)
    take_owner(path, folder.stat())


def write_fixed(model: str | Path, arrays: dict[str, Array]) -> None:
    """Write those that aren't there yet. They are synced together, which is quicker than one by one."""
    folder = make(model)
    drafts = {name: folder / f"{name}.new" for name in arrays if not (folder / name).exists()}
    for name, draft in drafts.items():
        draft.touch(0o600)
        draft.write_bytes(arrays[name].data)
        take_owner(draft, folder.stat())
    for name, draft in drafts.items():
        sync(draft)
        draft.replace(folder / name)


def has_fixed(model: str | Path, name: str) -> bool:
    return FIXED in name and (folder_of(model) / name).exists()


def _read_fixed(path: Path) -> Array:
    with os_errors(path):
        array = np.fromfile(path, np.uint64)
    if fixed_name(path.name.partition(FIXED)[0], array) != path.name:
        raise ModelError(f"{path} is damaged")
    return array


def read(model: str | Path, checkpoint_id: str, checksum: int) -> TensorFile | None:
    """None if this checkpoint has no state here. The model file gives the state's checksum."""
    path = folder_of(model) / checkpoint_id
    try:
        with os_errors(path), contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            state = read_file(file, path)
            if state.checksum != checksum:
                raise ModelError(f"{path} is the state of another model")
            state.tensors.update({name: _read_fixed(path.with_name(name)) for name in _fixed_in(state.description)})
            return state
    except ModelError as error:
        raise ModelError(f"{error}. Move {path.parent} away to go on without the training state") from None
    return None


def prune(model: str | Path) -> None:
    """Delete the states that neither the model nor a kept checkpoint needs. After an error, the next save does it."""
    folder = folder_of(model)
    with contextlib.suppress(OSError):
        descriptions = [read_description(Path(model)), *kept_descriptions(model)]
        needed = {id_of(description["checksum"]) for description in descriptions if description}
        needed |= {name for one in needed for name in _fixed_in(read_description(folder / one))}
        for path in folder.iterdir():
            if path.suffix == ".draft":  # left by a killed run
                shutil.rmtree(path)
            elif (ID.fullmatch(path.name) or FIXED in path.name) and path.name not in needed:
                path.unlink()
        folder.rmdir()  # if it is empty


def _fixed_in(state: Description | None) -> list[str]:
    return [os.path.basename(name) for name in (state or {}).get("fixed", ())]
