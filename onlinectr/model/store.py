"""Saving and loading a model, with the saved components of its learning loop. README.md has the layout.

In memory, a checkpoint is one description and one set of tensors. On disk, the tensors whose names begin with `STATE`
are in MODEL.state, and the rest are in the model file.
"""

import contextlib
import dataclasses
import io
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError

from onlinectr.batch import Array
from onlinectr.errors import ModelError
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.model import state_folder
from onlinectr.model.learners.contract import touched_slots
from onlinectr.model.migrations import FORMAT, upgrade, upgrade_folders
from onlinectr.model.model import STATE, Model
from onlinectr.model.restoring import TOUCHED, restored
from onlinectr.model.tensor_file import Description, TensorFile, id_of, os_errors, read_file
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.notes import from_json, restoring, to_json
from onlinectr.support.saved import FIXED, Saved, SavedComponents

COMPONENTS = "components."  # before a component's name and its array's


class ModelContents(NamedTuple):
    """All that a checkpoint holds. Its tensors may be the model's own arrays, and change when that learns."""

    description: Description
    tensors: dict[str, Array]

    def public(self) -> "ModelContents":
        """Without the training state."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if not name.startswith(STATE)}
        return ModelContents(self.description, tensors)

    def state(self) -> dict[str, Array]:
        return {name: tensor for name, tensor in self.tensors.items() if name.startswith(STATE)}

    def packed(self) -> "ModelContents":
        """As they are saved: each table is cut down to its touched slots, unless few of them are untouched."""
        tensors = {}
        for name, tensor in self.tensors.items():
            tensors[name] = tensor
            if is_table(name, tensor):
                touched = touched_slots(tensor)
                if np.count_nonzero(touched) < 0.75 * len(tensor):
                    tensors[name + TOUCHED] = np.packbits(touched)
                    tensors[name] = tensor.compress(touched, axis=0)
        return ModelContents(self.description, tensors)

    def to_bytes(self) -> bytes:
        """One file, for `checkpoint_from_bytes`."""
        return TensorFile.of(*self).to_bytes()


class Checkpoint(NamedTuple):
    model: Model
    components: SavedComponents
    id: str  # the model file's checksum
    saved: float  # the model file's modification time
    has_state: bool


def contents_of(model: Model, components: Mapping[str, Saved] | None = None) -> ModelContents:
    return unpacked_contents(model, components).packed()


def unpacked_contents(model: Model, components: Mapping[str, Saved] | None) -> ModelContents:
    if model.before_refit is not None:
        raise ModelError("an error has left the model half changed, so it can't be saved")
    model = model.before_change or model
    entries = {name: saved for name, saved in (components or {}).items() if saved}
    tensors = model.arrays() | model.state_arrays()
    for name, saved in entries.items():
        tensors |= component_tensors(f"{COMPONENTS}{name}.", saved.arrays)
        tensors |= component_tensors(f"{STATE}{COMPONENTS}{name}.", saved.private)
    description = {
        "format": FORMAT,
        "layout": model.layout.stated(),
        "schema": to_json(model.schema),
        "options": dataclasses.asdict(model.options),
        "components": {name: saved.values for name, saved in entries.items() if saved.values},
    }
    return ModelContents(description, tensors)


def component_tensors(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: np.ascontiguousarray(array) for name, array in arrays.items()}


def is_table(name: str, tensor: Array) -> bool:
    """Only its bits tell the length of a component's packed table, so that length must be a multiple of eight."""
    if tensor.ndim != 2 or (is_of_component(name) and len(tensor) % 8):
        return False
    return len(tensor) > 64 and tensor.size > 0 and tensor.itemsize >= 4


def unpacked(tensors: dict[str, Array], name: str) -> Array:
    rows = tensors[name]
    if name + TOUCHED not in tensors:
        return rows
    touched = np.unpackbits(tensors[name + TOUCHED]).view(bool)
    table = np.zeros((len(touched), *rows.shape[1:]), rows.dtype)
    table[touched] = rows
    return table


def save(model: Model, path: str | Path, components: Mapping[str, Saved] | None = None) -> None:
    write(contents_of(model, components), path)


def files_of(contents: ModelContents) -> tuple[TensorFile, TensorFile, dict[str, Array]]:
    """The model file, the state's file, and the state's tensors that have files of their own."""
    tensors = contents.state()
    fixed = {name: tensors.pop(name) for name in list(tensors) if FIXED in name}
    state = TensorFile.of({"format": FORMAT, "fixed": list(fixed)}, tensors)
    file = TensorFile.of(contents.description | {"state": state.checksum}, contents.public().tensors)
    return file, state, fixed


def id_for(contents: ModelContents) -> str:
    return id_of(files_of(contents)[0].checksum)


def write(contents: ModelContents, path: str | Path) -> None:
    """Replace the model and its state in one step, or leave both as they were. The caller holds `writing(path)`."""
    file, state, fixed = files_of(contents)
    try:
        state_folder.write_fixed(path, fixed)
        state_folder.write(path, id_of(file.checksum), state)
        file.write(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"can't write {path}, which is left as it was: {error}") from None
    finally:
        state_folder.prune(path)


def lock_of(path: str | Path) -> Path:
    target = Path(path).resolve()
    return target.with_name(f".{target.name}.lock")


@contextlib.contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Keep any other writer off a model, and find out before a long run whether it can be saved at all."""
    from filelock import FileLock, Timeout

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise ModelError(f"can't write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ModelError(f"can't write {path}: a model needs a regular file")
    lock = lock_of(path)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(FileLock(lock, timeout=0, mode=0o666))  # it stays, and the next user must open it too
        except Timeout:
            raise ModelError(f"{path} is locked: another onlinectr is writing it") from None
        except OSError as error:
            raise ModelError(f"can't write {path}: {error.strerror} for its lock, {lock}") from None
        state_folder.check_access(path)
        upgrade_folders(target, lambda: state_folder.make(path))
        yield


def load(path: str | Path) -> Model:
    """The model alone, to predict with."""
    return load_checkpoint(path).model


def load_checkpoint(path: str | Path, with_state: bool = False) -> Checkpoint:
    """Only a run that will learn needs to ask for the state."""
    with os_errors(path), open(path, "rb") as opened:
        modified = os.fstat(opened.fileno()).st_mtime
        file = read_file(opened, path)
    if with_state and "state" in file.description:
        state = state_folder.read(path, id_of(file.checksum), file.description["state"])
        if state is not None:
            file.tensors.update(state.tensors)
    return restore(file, str(path), modified, with_state)


def checkpoint_from_bytes(data: bytes) -> Checkpoint:
    name = "the pickled model"
    return restore(read_file(io.BytesIO(data), name), name, modified=0.0, with_state=True)


def restore(file: TensorFile, name: str, modified: float, with_state: bool) -> Checkpoint:
    with restoring(name):
        upgrade(file.description, file.tensors)
        contents = ModelContents(file.description, file.tensors)
        description, tensors = contents if with_state else contents.public()
        schema = from_json(Schema, description["schema"])
        TimeFormat.of(None, schema.time_style)  # which refuses an unknown style
        layout = Layout.pick(description["layout"])
        options = Learning.pick(description["options"])
        own = {key: tensor for key, tensor in tensors.items() if not is_of_component(key)}
        model = restored(layout, schema, options, own)
        components = components_of(description, tensors)
    has_state = any(key.startswith(STATE) for key in tensors)
    return Checkpoint(model, components, id_of(file.checksum), modified, has_state)


def is_of_component(tensor_name: str) -> bool:
    return tensor_name.removeprefix(STATE).startswith(COMPONENTS)


def components_of(description: Description, tensors: dict[str, Array]) -> SavedComponents:
    components: dict[str, Saved] = defaultdict(Saved)
    for name, values in from_json(dict[str, dict], description["components"]).items():
        components[name].values.update(values)
    for key in filter(is_of_component, tensors):
        if not key.endswith(TOUCHED):
            _, name, array_name = key.removeprefix(STATE).split(".", 2)
            arrays = components[name].private if key.startswith(STATE) else components[name].arrays
            arrays[array_name] = unpacked(tensors, key)
    return SavedComponents(components)


def dumps(model: Model) -> bytes:
    """A model with the head's training state, to send to another process. Those bytes hold rows."""
    return contents_of(model).to_bytes()


def public_bytes(model: Model) -> bytes:
    """A model without its training state, for a process that only predicts."""
    return unpacked_contents(model, None).public().packed().to_bytes()


def loads(data: bytes) -> Model:
    return checkpoint_from_bytes(data).model
