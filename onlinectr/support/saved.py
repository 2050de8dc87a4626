"""What the parts of the learning loop save in a checkpoint. Each part owns one entry, and no other part reads it."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from onlinectr.batch import Array
from onlinectr.support.notes import from_json

T = TypeVar("T")

FIXED = "-fixed-"


def fixed_name(name: str, array: Array) -> str:
    """For a private array of uint64 that will never change. Checkpoints share one file of it, written only once."""
    return f"{name}{FIXED}{int(array.sum()):016x}"


@dataclass(frozen=True)
class Saved:
    """One component's saved state. It is empty for a new model.

    `values` and `arrays` go in the model file, which people share. `private` goes in MODEL.state, and is for all that
    holds rows, or is large and needed only for training. It is empty if the model was copied without its state.
    """

    values: dict[str, Any] = field(default_factory=dict)  # a dataclass of `stored` fields, by `to_json`
    arrays: dict[str, Array] = field(default_factory=dict)
    private: dict[str, Array] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.values or self.arrays or self.private)

    def read(self, kind: type[T]) -> T:
        """The values as their dataclass. Raises a TypeError or a KeyError if they don't fit it."""
        return from_json(kind, self.values)

    def get(self, name: str) -> Array | None:
        """A private array takes precedence over a public one of the same name."""
        return self.private.get(name, self.arrays.get(name))

    def fill(self, name: str, array: Array) -> None:
        """Copy the saved array, if there is one, into a new one. Kernels check no bounds, so they must be alike."""
        saved = self.get(name)
        if saved is None:
            return
        if (saved.dtype, saved.shape) != (array.dtype, array.shape):
            raise ValueError(f"its array {name!r} has the wrong type or shape")
        array[...] = saved


class SavedComponents(dict[str, Saved]):
    """The components' entries, by name. An entry that no component of a run takes is saved again unchanged."""

    def __missing__(self, name: str) -> Saved:
        return Saved()

    def take(self, name: str) -> Saved:
        """Remove an entry, for the component that owns it from now on."""
        return self.pop(name, Saved())


class Component:
    """A part of the learning loop: a source of rows, a check or an observer."""

    def save(self) -> dict[str, Saved]:
        """Its entries for a checkpoint, which is made between two batches. The arrays need not be copies.

        One that is read-only and owns its memory is taken never to change, and is written while learning goes on.
        """
        return {}

    def committed(self, saved: SavedComponents) -> None:
        """Called once a checkpoint with these entries is safely on the disk. More rows may have come since."""

    def summary(self) -> dict[str, Any]:
        """What it adds to the run's summary."""
        return {}
