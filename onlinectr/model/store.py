"""The model file: safetensors, with one JSON entry that describes the model and holds a checksum of everything."""

import contextlib
import copyreg
import dataclasses
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from safetensors import SafetensorError
from safetensors.numpy import save_file

from onlinectr.batch import Array
from onlinectr.errors import ModelError
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.outputs.files import replacing, sync
from onlinectr.model.learners.contract import touched_slots
from onlinectr.model.migrations import FORMAT, upgrade
from onlinectr.model.model import Model
from onlinectr.model.restoring import TOUCHED, restored
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.notes import Notes, from_json, restoring, to_json

ENTRY = "onlinectr"
EXTRAS = "extras."
MAX_HEADER = 100_000_000  # bytes, as in safetensors
DTYPES = {"BOOL": "?"} | {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)}


class SavedArrays(dict[str, Array]):
    """A loaded model's extras. One that takes the place of a new array must be like it, as kernels check no bounds."""

    def setdefault(self, name: str, new: Array) -> Array:
        saved = super().setdefault(name, new)
        if (saved.dtype, saved.shape) != (new.dtype, new.shape):
            raise ModelError(f"the model's array {name!r} is damaged (it has the wrong type or shape)")
        return saved


def packed(arrays: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """The arrays, with each table cut down to its touched slots unless the copy would cost more than it saves."""
    for name, array in arrays.items():
        is_table = array.ndim == 2 and len(array) > 64 and array.size and array.itemsize >= 4
        if is_table and np.count_nonzero(touched := touched_slots(array)) < 0.75 * len(array):
            yield name + TOUCHED, np.packbits(touched)
            array = array.compress(touched, axis=0)
        yield name, array


def unpacked(tensors: dict[str, Array], name: str) -> Array:
    if name + TOUCHED not in tensors:
        return tensors[name]
    touched, rows = np.unpackbits(tensors[name + TOUCHED]).view(bool), tensors[name]
    table = np.zeros((len(touched), *rows.shape[1:]), rows.dtype)
    table[touched] = rows
    return table


def checksum(description: dict[str, Any], tensors: Iterable[tuple[str, Array]]) -> int:
    total = zlib.crc32(orjson.dumps(description, option=orjson.OPT_SORT_KEYS))
    for name, tensor in tensors:
        total = zlib.crc32(f"{name}{tensor.dtype.str}{tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return total


def save(model: Model, path: str | Path) -> None:
    """Replace the file in one step, or leave it as it was. The caller holds `writing(path)`."""
    model = model.before_change or model  # which has the same notes and extras
    tensors = dict(packed(model.arrays()))
    for name, array in model.extras.items():  # only its bits tell a packed extra's length, and they come in eights
        extra = {EXTRAS + name: np.ascontiguousarray(array)}
        tensors |= extra if array.ndim != 2 or len(array) % 8 else dict(packed(extra))
    description = {
        "format": FORMAT,
        "layout": model.layout.stated(),
        "schema": to_json(model.schema),
        "options": dataclasses.asdict(model.options),
        "notes": model.notes,
    }
    description["checksum"] = checksum(description, sorted(tensors.items()))
    try:
        with replacing(path) as draft:
            save_file(tensors, draft, {ENTRY: orjson.dumps(description, option=orjson.OPT_SORT_KEYS).decode()})
        sync(Path(path).resolve().parent)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"can't write {path}, which is left as it was: {error}") from None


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
        yield


class Checkpoint(NamedTuple):
    model: Model
    id: str  # the file's checksum
    saved: float  # the file's modification time


def load(path: str | Path) -> Model:
    return load_checkpoint(path).model


def load_checkpoint(path: str | Path) -> Checkpoint:
    description, tensors, checksum, saved = read(path)
    with restoring(str(path)):
        upgrade(description, tensors)
        schema = from_json(Schema, description["schema"])
        TimeFormat.of(None, schema.time_style)  # which refuses an unknown style
        model = restored(Layout.pick(description["layout"]), schema, Learning.pick(description["options"]), tensors)
        model.notes = from_json(Notes, description["notes"])
        extras = [name for name in tensors if name.startswith(EXTRAS) and not name.endswith(TOUCHED)]
        model.extras = SavedArrays({name.removeprefix(EXTRAS): unpacked(tensors, name) for name in extras})
    return Checkpoint(model, f"{checksum:08x}", saved)


def read(path: str | Path) -> tuple[dict[str, Any], dict[str, Array], int, float]:
    """A file's description and tensors, checked, and its checksum and modification time.

    safetensors' own reader holds the GIL for a whole tensor, which would stall a server that loads in the background.
    """
    damaged = f"{path} is damaged, or is no onlinectr model"
    try:
        with open(path, "rb") as file:
            status, size = os.fstat(file.fileno()), int.from_bytes(file.read(8), "little")
            entries = orjson.loads(file.read(size if size < min(status.st_size, MAX_HEADER) else 0))
            description = orjson.loads(entries.pop("__metadata__")[ENTRY])
            if description["format"] > FORMAT:
                raise ModelError(
                    f"{path} has format {description['format']}, from a later version of onlinectr; "
                    f"this one reads up to {FORMAT}, so upgrade it"
                )
            tensors = dict(sorted(read_tensors(file, entries, status.st_size - 8 - size).items()))
        expected = description.pop("checksum")
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror or error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{damaged} ({error})") from None
    if checksum(description, tensors.items()) != expected:
        raise ModelError(f"{damaged} (its checksum is wrong)")
    return description, tensors, expected, status.st_mtime


def read_tensors(file: BufferedReader, entries: dict[str, Any], size: int) -> dict[str, Array]:
    """They must fill the `size` bytes that follow the header."""
    tensors, at = {}, 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        start, end = entry["data_offsets"]
        if not at == start <= end <= size or file.readinto((data := np.empty(end - start, np.uint8)).data) < len(data):
            raise ValueError("it is cut short")
        tensors[name], at = data.view(DTYPES[entry["dtype"]]).reshape(entry["shape"]), end
    if at != size:
        raise ValueError("it has bytes after its last tensor")
    return tensors


def dumps(model: Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        save(model, path := Path(folder, "model"))
        return path.read_bytes()


def loads(file: bytes) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(file)
        return load(path)


# A pickled model is its file, which has only the slots in use and gives back tables that are aligned.
copyreg.pickle(Model, lambda model: (loads, (dumps(model),)))
