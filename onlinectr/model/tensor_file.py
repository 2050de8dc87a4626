"""The container of a model and of its state: safetensors, with one JSON entry that holds a checksum of everything."""

import contextlib
import io
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
import safetensors.numpy

from onlinectr.batch import Array
from onlinectr.errors import ModelError
from onlinectr.logs.outputs.files import replacing, sync
from onlinectr.model.migrations import FORMAT

ENTRY = "onlinectr"
MAX_HEADER = 100_000_000  # bytes, as in safetensors
DTYPES = {"BOOL": "?"} | {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)}

Description = dict[str, Any]


class TensorFile(NamedTuple):
    description: Description
    tensors: dict[str, Array]
    checksum: int

    @classmethod
    def of(cls, description: Description, tensors: dict[str, Array]) -> "TensorFile":
        return cls(description, tensors, checksum_of(description, tensors))

    def metadata(self) -> dict[str, str]:
        entry = self.description | {"checksum": self.checksum}
        return {ENTRY: orjson.dumps(entry, option=orjson.OPT_SORT_KEYS).decode()}

    def write(self, path: str | Path) -> None:
        """Replace the file in one step, or leave it as it was."""
        with replacing(path) as draft:
            safetensors.numpy.save_file(self.tensors, draft, self.metadata())
        sync(Path(path).resolve().parent)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.tensors, self.metadata())


def checksum_of(description: Description, tensors: Mapping[str, Array]) -> int:
    total = zlib.crc32(orjson.dumps(description, option=orjson.OPT_SORT_KEYS))
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype.str}{tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return total


def id_of(checksum: int) -> str:
    """The id of the checkpoint whose model file has this checksum."""
    return f"{checksum:08x}"


@contextlib.contextmanager
def os_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def parse_errors(name: str | Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{name} is damaged, or is no onlinectr model ({error})") from None


def read_file(file: BinaryIO, name: str | Path) -> TensorFile:
    """safetensors' own reader holds the GIL for a whole tensor, which would stall a server that reloads a model."""
    with parse_errors(name):
        description, entries = read_header(file)
        if description["format"] > FORMAT:
            raise ModelError(
                f"{name} has format {description['format']}, from a later version of onlinectr; "
                f"this one reads up to {FORMAT}, so upgrade it"
            )
        tensors = read_tensors(file, entries)
        checksum = description.pop("checksum")
        if checksum != checksum_of(description, tensors):
            raise ValueError("its checksum is wrong")
    return TensorFile(description, tensors, checksum)


def read_description(path: Path) -> Description | None:
    """A file's description with its checksum, unverified. None if the file is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ModelError), path.open("rb") as file, parse_errors(path):
        description, _ = read_header(file)
        if isinstance(description["checksum"], int):
            return description
    return None


def read_header(file: BinaryIO) -> tuple[Description, dict[str, Any]]:
    """The description, and each tensor's type, shape and place."""
    size = int.from_bytes(file.read(8), "little")
    if size > min(bytes_left(file), MAX_HEADER):
        raise ValueError("it has no header")
    entries = orjson.loads(file.read(size))
    return orjson.loads(entries.pop("__metadata__")[ENTRY]), entries


def tensors_in(data: Array, entries: dict[str, Any]) -> dict[str, Array]:
    """Views of the bytes that follow a header. Raises a ValueError if those are too few."""
    return {name: as_tensor(data[slice(*entry["data_offsets"])], entry) for name, entry in entries.items()}


def as_tensor(data: Array, entry: dict[str, Any]) -> Array:
    return data.view(DTYPES[entry["dtype"]]).reshape(entry["shape"])


def read_tensors(file: Any, entries: dict[str, Any]) -> dict[str, Array]:
    """They must fill the rest of the file. Each has its own memory, so that it can be freed alone."""
    size = bytes_left(file)
    tensors = {}
    position = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        start, end = entry["data_offsets"]
        if not position == start <= end <= size:
            raise ValueError("it is cut short")
        data = np.empty(end - start, np.uint8)
        if file.readinto(data.data) < len(data):
            raise ValueError("it is cut short")
        tensors[name] = as_tensor(data, entry)
        position = end
    if position != size:
        raise ValueError("it has bytes after its last tensor")
    return dict(sorted(tensors.items()))


def bytes_left(file: BinaryIO) -> int:
    position = file.tell()
    end = file.seek(0, io.SEEK_END)
    file.seek(position)
    return end - position
